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
# Opened by the broker, these would name its own descriptors. So each is mapped to a path under the caller's /proc/PID.
_PER_PROCESS_PATHS = {
    "/proc/self": "",
    "/proc/thread-self": "",
    "/dev/fd": "/fd",
    "/dev/stdin": "/fd/0",
    "/dev/stdout": "/fd/1",
    "/dev/stderr": "/fd/2",
}


def as_int(register: int) -> int:
    """Return the signed 32-bit integer that a register holds."""
    return ctypes.c_int(register).value


class Syscall:
    def __init__(self, listener: int) -> None:
        """Wait for the next call on the seccomp listener."""
        self._listener = listener
        notification = bytearray(80)
        fcntl.ioctl(listener, _RECEIVE, notification)
        self._id, self.pid, _, number, _, _, *self.arguments = struct.unpack("QIIiIQ6q", notification)
        self.name = _NAMES[number]

    def read(self, address: int, size: int) -> bytes:
        """Read from the caller's memory."""
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            # Check that the caller still waits. If it died, its pid may now belong to another process.
            fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("Q", self._id))
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def read_string(self, address: int) -> str:
        text, terminator, _ = self.read(address, _MAX_PATH).partition(b"\0")
        if not terminator:
            raise OSError(errno.ENAMETOOLONG, "")
        return os.fsdecode(text)

    def descriptor_path(self, number: int) -> str:
        return f"/proc/{self.pid}/cwd" if as_int(number) == AT_CWD else f"/proc/{self.pid}/fd/{as_int(number)}"

    def read_path(self, folder: int, address: int, *, may_be_empty: bool = False) -> str:
        """Read a path argument, and return a path that names the same file when the broker opens it."""
        path = self.read_string(address)
        if not path:
            if may_be_empty:
                return self.descriptor_path(folder)
            raise OSError(errno.ENOENT, "")
        for prefix, suffix in _PER_PROCESS_PATHS.items():
            if (path + "/").startswith(prefix + "/"):
                return f"/proc/{self.pid}{suffix}{path[len(prefix) :]}"
        return os.path.join(self.descriptor_path(folder), path)

    def apply_umask(self, mode: int) -> int:
        with open(f"/proc/{self.pid}/status", "rb") as status:
            return mode & 0o1777 & ~int(status.read().partition(b"\nUmask:")[2].split()[0], 8)

    def succeed(self) -> None:
        self._respond(0, 0, 0)

    def fail(self, number: int) -> None:
        self._respond(0, -number, 0)

    def proceed(self) -> None:
        """Let the kernel make the call, under Landlock's rules."""
        self._respond(0, 0, _PROCEED)

    def return_descriptor(self, descriptor: int, flags: int) -> None:
        """Give the caller a copy of the descriptor as the call's result, and close the original."""
        request = bytearray(struct.pack("QIIII", self._id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        try:
            callers_descriptor = fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request)
        finally:
            # Close it before the caller resumes, because a file that is open for writing cannot be executed.
            os.close(descriptor)
        self._respond(callers_descriptor, 0, 0)

    def _respond(self, value: int, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # The caller has died.
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, value, error, flags))
