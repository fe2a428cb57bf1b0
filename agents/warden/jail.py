"""Puts a command in its sandbox: no privileges, the daemon's Landlock rules, and the system call filter."""

import contextlib
import ctypes
import json
import os
import shutil
import socket
import struct
import threading

from .broker import METADATA, WRITES, Broker
from .kernel import syscall
from .protection import Protection
from .seccomp import SIGNALS, install_filter

PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_VERSION = 0x20080522
# Root keeps this one, to use a workspace that another user owns. Landlock holds regardless.
_DAC_OVERRIDE = 1 << 1


class Jail:
    """Made before the fork. The child then calls `enter`, and the warden `serve`."""

    def __init__(self, policy: str) -> None:
        self._policy = json.loads(policy)
        self._warden_end, self._command_end = socket.socketpair()
        # The warden gives up its privileges too, so that it can do no more for the command than the command's user.
        syscall("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        header, held = struct.pack("Ii", _CAPABILITIES_VERSION, 0), ctypes.create_string_buffer(24)
        syscall("capget", header, held)
        if any(held.raw):  # A hardened service has none, and may not make the call.
            kept = struct.unpack("6I", held.raw)[0] & _DAC_OVERRIDE
            syscall("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))

    def enter(self) -> dict[str, str]:
        """Returns the command's environment."""
        policy = self._policy
        os.chdir(policy["cwd"])
        syscall("landlock_restrict_self", policy["ruleset"], 0)
        os.close(policy["ruleset"])
        asked = [*METADATA, *(WRITES if policy["brokered"] else ()), *(SIGNALS if policy["vet_signals"] else ())]
        listener = install_filter(asked, network=policy["network"])
        socket.send_fds(self._command_end, [b"."], [listener])
        os.close(listener)
        return policy["env"]

    def serve(self) -> None:
        policy = self._policy
        self._command_end.close()
        broker = Broker([policy["workspace"], policy["scratch"]], Protection(policy["workspace"], policy["protect"]))
        for listener in socket.recv_fds(self._warden_end, 1, 1)[1]:  # None if the child could not enter.
            threading.Thread(target=broker.serve, args=(listener,), daemon=True).start()

    def clean_up(self) -> None:
        scratch = self._policy["scratch"]
        with contextlib.suppress(OSError, RecursionError):
            os.chmod(scratch, 0o700)
            for folder, folders, _ in os.walk(scratch):  # Some tools leave read-only folders.
                for path in (os.path.join(folder, name) for name in folders):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
            shutil.rmtree(scratch)
