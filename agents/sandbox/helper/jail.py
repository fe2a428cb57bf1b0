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
from .limits import Limits, give_way
from .namespaces import TMP, OwnTmp, separate
from .protection import Protection
from .seccomp import SIGNALS, install_filter
from .syscalls import pinned, syscall

PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_VERSION = 0x20080522
# Root keeps this one, to use a workspace that another user owns. Landlock holds regardless.
_DAC_OVERRIDE = 1 << 1
_PATH_RULE, _READ_AND_RUN = 1, 0b1101


class Jail:
    """Made before the fork. The child then calls `enter`, and the warden `serve`."""

    def __init__(self, text: str) -> None:
        policy = self._policy = json.loads(text)
        self._warden_end, self._command_end = socket.socketpair()
        # Opened first, since a new /tmp may cover it.
        self._scratch_parent = os.open(os.path.dirname(policy["scratch"]), os.O_PATH)

    def build(self) -> None:
        policy = self._policy
        workspace, scratch = os.path.realpath(policy["workspace"]), policy["scratch"]
        protection = Protection(policy["workspace"], policy["protect"])
        own_tmp = self._separate([workspace, scratch, *policy["shared"]]) if policy["namespaces"] else None
        self._broker = Broker(workspace, scratch, own_tmp, protection)
        self.limits = Limits([workspace, scratch], **policy["limits"])
        _drop_privileges()

    def _separate(self, kept: list[str]) -> OwnTmp | None:
        separate(network=self._policy["network"])
        if TMP in kept or os.path.islink(TMP):  # The owner has shared the real one, or it stands for another folder.
            return None
        own_tmp = OwnTmp(kept)
        with pinned(TMP) as folder:
            rule = struct.pack("=Qi", _READ_AND_RUN, int(os.path.basename(folder)))
            syscall("landlock_add_rule", self._policy["ruleset"], _PATH_RULE, rule, 0)
        return own_tmp

    def enter(self) -> dict[str, str]:
        """Returns the command's environment."""
        policy = self._policy
        give_way()
        os.chdir(policy["cwd"])
        syscall("landlock_restrict_self", policy["ruleset"], 0)
        os.close(policy["ruleset"])
        asked = [*METADATA, *WRITES, *(SIGNALS if policy["vet_signals"] else ())]
        # In a network of its own, there is nothing to reach but itself.
        families = [socket.AF_INET, socket.AF_INET6] if policy["network"] or policy["namespaces"] else []
        listener = install_filter(asked, [*families, *([socket.AF_UNIX] if policy["own_sockets"] else [])])
        socket.send_fds(self._command_end, [b"."], [listener])
        os.close(listener)
        return policy["env"]

    def serve(self) -> None:
        self._command_end.close()
        for listener in socket.recv_fds(self._warden_end, 1, 1)[1]:  # None if the child could not enter.
            threading.Thread(target=self._broker.serve, args=(listener,), daemon=True).start()

    def clean_up(self) -> None:
        scratch = os.path.basename(self._policy["scratch"])
        with contextlib.suppress(OSError, RecursionError):
            os.fchdir(self._scratch_parent)
            os.chmod(scratch, 0o700)
            for folder, folders, _ in os.walk(scratch):  # Some tools leave read-only folders.
                for path in (os.path.join(folder, name) for name in folders):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
            shutil.rmtree(scratch)


def _drop_privileges() -> None:
    """The warden's too, so that it can do no more for the command than the command's user."""
    syscall("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header, held = struct.pack("Ii", _CAPABILITIES_VERSION, 0), ctypes.create_string_buffer(24)
    syscall("capget", header, held)
    if any(held.raw):  # A hardened service has none, and may not make the call.
        kept = 0 if os.geteuid() else struct.unpack("6I", held.raw)[0] & _DAC_OVERRIDE
        syscall("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
