"""A system call that a sandboxed process is waiting in, and the ways to answer it."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct

from .syscalls import NUMBERS

AT_CWD = -100
_RECEIVE, _SEND, _IS_WAITING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_PROCEED = 1
_MAX_PATH = 4096
_NAMES = {number: name for name, number in NUMBERS.items()}
# These mean the caller's own descriptors, and would mean the broker's.
_OWN = {
    "/proc/self": "",
    "/proc/thread-self": "",
    "/dev/fd": "/fd",
    "/dev/stdin": "/fd/0",
    "/dev/stdout": "/fd/1",
    "/dev/stderr": "/fd/2",
}


def as_int(register: int) -> int:
    return ctypes.c_int(register).value


class Syscall:
    def __init__(self, listener: int) -> None:
        """Waits for the next one."""
        self._listener = listener
        notice = bytearray(80)
        fcntl.ioctl(listener, _RECEIVE, notice)
        self._id, self.pid, _, number, _, _, *self.arguments = struct.unpack("QIIiIQ6q", notice)
        self.name = _NAMES[number]

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            # Had the caller died, its id might by now be another process's.
            fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("Q", self._id))
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def text(self, address: int) -> str:
        text, ended, _ = self.read(address, _MAX_PATH).partition(b"\0")
        if not ended:
            raise OSError(errno.ENAMETOOLONG, "")
        return os.fsdecode(text)

    def descriptor(self, number: int) -> str:
        return f"/proc/{self.pid}/cwd" if as_int(number) == AT_CWD else f"/proc/{self.pid}/fd/{as_int(number)}"

    def path(self, folder: int, address: int, *, may_be_empty: bool = False) -> str:
        """A path that means to the broker what the caller's means to the caller."""
        path = self.text(address)
        if not path:
            if may_be_empty:
                return self.descriptor(folder)
            raise OSError(errno.ENOENT, "")
        for prefix, meaning in _OWN.items():
            if (path + "/").startswith(prefix + "/"):
                return f"/proc/{self.pid}{meaning}{path[len(prefix) :]}"
        return os.path.join(self.descriptor(folder), path)

    def masked(self, mode: int) -> int:
        with open(f"/proc/{self.pid}/status", "rb") as status:
            return mode & 0o1777 & ~int(status.read().partition(b"\nUmask:")[2].split()[0], 8)

    def succeed(self) -> None:
        self._answer(0, 0, 0)

    def fail(self, number: int) -> None:
        self._answer(0, -number, 0)

    def proceed(self) -> None:
        """Let the kernel make the call, under Landlock's rules."""
        self._answer(0, 0, _PROCEED)

    def hand_over(self, descriptor: int, flags: int) -> None:
        request = bytearray(struct.pack("QIIII", self._id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        try:
            theirs = fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request)
        finally:
            # Before the caller goes on: a file that is open for writing cannot be run.
            os.close(descriptor)
        self._answer(theirs, 0, 0)

    def _answer(self, value: int, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # The caller has died.
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, value, error, flags))
