"""Puts a command in its sandbox: no privileges, the daemon's Landlock rules, and the system call filter."""

import contextlib
import ctypes
import json
import os
import shutil
import socket
import struct
import threading

from .broker import METADATA_CALLS, WRITE_CALLS, Broker
from .limits import Limits, lower_priority
from .namespaces import TMP, PrivateTmp, enter_namespaces
from .protection import Protection
from .seccomp import SIGNAL_CALLS, install_filter
from .syscalls import open_verified, syscall

PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_VERSION = 0x20080522
# Root keeps this capability, to use a workspace that another user owns. Landlock holds regardless.
_DAC_OVERRIDE = 1 << 1
_PATH_RULE, _READ_AND_RUN = 1, 0b1101


class Jail:
    """One command's sandbox. The helper calls `build` and forks; the child then calls `enter`, the helper `serve`."""

    def __init__(self, policy_json: str) -> None:
        policy = self._policy = json.loads(policy_json)
        self._helper_end, self._command_end = socket.socketpair()
        # This is opened first, since the private /tmp may hide the folder.
        self._scratch_parent = os.open(os.path.dirname(policy["scratch"]), os.O_PATH)

    def build(self) -> None:
        policy = self._policy
        workspace, scratch = os.path.realpath(policy["workspace"]), policy["scratch"]
        protection = Protection(policy["workspace"], policy["protect"])
        private_tmp = self._enter_namespaces([workspace, scratch, *policy["shared"]]) if policy["namespaces"] else None
        self._broker = Broker(workspace, scratch, private_tmp, protection)
        self.limits = Limits([workspace, scratch], **policy["limits"])
        _drop_privileges()

    def _enter_namespaces(self, kept: list[str]) -> PrivateTmp | None:
        enter_namespaces(network=self._policy["network"])
        if TMP in kept or os.path.islink(TMP):  # The owner has shared the real /tmp, or it links to another folder.
            return None
        private_tmp = PrivateTmp(kept)
        with open_verified(TMP) as folder:
            rule = struct.pack("=Qi", _READ_AND_RUN, int(os.path.basename(folder)))
            syscall("landlock_add_rule", self._policy["ruleset"], _PATH_RULE, rule, 0)
        return private_tmp

    def enter(self) -> dict[str, str]:
        """Confine the calling process, and return the environment for the command."""
        policy = self._policy
        lower_priority()
        os.chdir(policy["cwd"])
        syscall("landlock_restrict_self", policy["ruleset"], 0)
        os.close(policy["ruleset"])
        brokered = [*METADATA_CALLS, *WRITE_CALLS, *(SIGNAL_CALLS if policy["broker_signals"] else ())]
        # In its own network namespace, the command can reach nothing but itself.
        families = [socket.AF_INET, socket.AF_INET6] if policy["network"] or policy["namespaces"] else []
        listener = install_filter(brokered, [*families, *([socket.AF_UNIX] if policy["unix_sockets"] else [])])
        socket.send_fds(self._command_end, [b"."], [listener])
        os.close(listener)
        return policy["env"]

    def serve(self) -> None:
        """Receive the seccomp listener from the child, and start the broker on it."""
        self._command_end.close()
        for listener in socket.recv_fds(self._helper_end, 1, 1)[1]:  # Empty if the child failed to enter the jail.
            threading.Thread(target=self._broker.serve, args=(listener,), daemon=True).start()

    def clean_up(self) -> None:
        """Remove the command's scratch folder."""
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
    """Drop the privileges of the helper itself, so that the broker can do no more than the command's user could."""
    syscall("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header, capabilities = struct.pack("Ii", _CAPABILITIES_VERSION, 0), ctypes.create_string_buffer(24)
    syscall("capget", header, capabilities)
    if any(capabilities.raw):  # A hardened service has none, and is not allowed to call capset.
        kept = 0 if os.geteuid() else struct.unpack("6I", capabilities.raw)[0] & _DAC_OVERRIDE
        syscall("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
