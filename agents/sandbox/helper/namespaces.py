"""Gives a command a private `/tmp` and a private loopback network, where the machine allows namespaces.

Namespaces only make more programs work. The command is confined just as much without them.
"""

import contextlib
import fcntl
import os
import socket
import struct

from .syscalls import open_verified, syscall

TMP = "/tmp"
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_NO_SET_ID, _NO_DEVICES, _BIND, _RECURSIVE, _PRIVATE = 2, 4, 0x1000, 0x4000, 0x40000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def enter_namespaces(*, network: bool) -> None:
    """Enter a new mount namespace, and a new network namespace unless the command may use the `network`."""
    user, group = os.geteuid(), os.getegid()
    syscall("unshare", _NEW_MOUNTS | (_NEW_USERS if user else 0) | (0 if network else _NEW_NETWORK))
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    syscall("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    if not network:
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


class PrivateTmp:
    """An empty `/tmp` in memory. Any `kept` real paths that lay in the old `/tmp` are mounted into it."""

    def __init__(self, kept: list[str]) -> None:
        with contextlib.ExitStack() as opened:
            sources: dict[str, str] = {}
            for path in sorted(path for path in kept if path.startswith(TMP + "/")):
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    sources[path] = opened.enter_context(open_verified(path))
            syscall("mount", b"tmpfs", TMP.encode(), b"tmpfs", _NO_SET_ID | _NO_DEVICES, b"size=20%")
            for path, source in sources.items():
                if not os.path.lexists(path):  # Otherwise it was mounted along with a folder above it.
                    _bind(source, path)
        self._device = os.stat(TMP).st_dev
        self._shared_prefixes = tuple(f"{TMP}/{name}/" for name in os.listdir(TMP))

    def contains(self, real: str, device: int) -> bool:
        """Whether the path belongs to the private `/tmp`. The device rules out another `/tmp` reached via `/proc`."""
        return device == self._device and not (real + "/").startswith(self._shared_prefixes)


def _bind(source: str, path: str) -> None:
    os.makedirs(path if os.path.isdir(source) else os.path.dirname(path), exist_ok=True)
    if not os.path.isdir(source):
        os.mknod(path)
    syscall("mount", source.encode(), os.fsencode(path), None, _BIND | _RECURSIVE, None)
