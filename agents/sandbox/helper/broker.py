"""Performs, on behalf of a sandboxed process, the system calls that Landlock cannot check.

Landlock ignores a file's mode, owner and times, and cannot keep one part of a writable folder read-only. The broker
reads such a call's path once, opens what it names, judges where that really is, and acts on the open descriptor, so
the caller gains nothing by changing the path or a link meanwhile. A write that it does not make goes to the kernel,
where Landlock refuses it.
"""

import contextlib
import errno
import os
import select
import stat
import struct
import threading
from collections.abc import Callable

from .git_guard import controls_git, in_repository, is_git_config, is_symlink_probe, replace_git_config
from .namespaces import PrivateTmp
from .notification import AT_CWD, Syscall, as_int
from .processes import descendants, descends_from
from .protection import Protection
from .seccomp import SCHEDULING_CALLS, SIGNAL_CALLS
from .syscalls import syscall

_NO_FOLLOW, _REMOVE_FOLDER, _FOLLOW, _EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_EXCHANGE = 2

# Each entry turns a system call's arguments into the name and the arguments of the `Broker` method that handles it.
_Normalizers = dict[str, Callable[..., tuple[str | int, ...]]]
METADATA_CALLS: _Normalizers = {
    "chmod": lambda path, mode, *_: ("chmod", AT_CWD, path, mode),
    "fchmod": lambda file, mode, *_: ("chmod", file, 0, mode),
    "fchmodat": lambda folder, path, mode, *_: ("chmod", folder, path, mode),
    "chown": lambda path, user, group, *_: ("chown", AT_CWD, path, user, group, 0),
    "lchown": lambda path, user, group, *_: ("chown", AT_CWD, path, user, group, _NO_FOLLOW),
    "fchown": lambda file, user, group, *_: ("chown", file, 0, user, group, 0),
    "fchownat": lambda *args: ("chown", *args[:5]),
    "utimensat": lambda *args: ("set_times", *args[:4]),
    **dict.fromkeys(("utime", "utimes", "futimesat"), lambda *_: ("obsolete",)),
}
WRITE_CALLS: _Normalizers = {
    "open": lambda *args: ("open", AT_CWD, *args[:3]),
    "creat": lambda path, mode, *_: ("open", AT_CWD, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode),
    "openat": lambda *args: ("open", *args[:4]),
    "truncate": lambda *args: ("truncate", *args[:2]),
    "mkdir": lambda *args: ("mkdir", AT_CWD, *args[:2]),
    "mkdirat": lambda *args: ("mkdir", *args[:3]),
    "mknod": lambda *args: ("mknod", AT_CWD, *args[:2]),
    "mknodat": lambda *args: ("mknod", *args[:3]),
    "rmdir": lambda path, *_: ("remove", AT_CWD, path, _REMOVE_FOLDER),
    "unlink": lambda path, *_: ("remove", AT_CWD, path, 0),
    "unlinkat": lambda *args: ("remove", *args[:3]),
    "rename": lambda old, new, *_: ("rename", AT_CWD, old, AT_CWD, new, 0),
    "renameat": lambda *args: ("rename", *args[:4], 0),
    "renameat2": lambda *args: ("rename", *args[:5]),
    "link": lambda old, new, *_: ("link", AT_CWD, old, AT_CWD, new, 0),
    "linkat": lambda *args: ("link", *args[:5]),
    "symlink": lambda target, path, *_: ("symlink", target, AT_CWD, path),
    "symlinkat": lambda *args: ("symlink", *args[:3]),
}
_NORMALIZERS = (
    METADATA_CALLS
    | WRITE_CALLS
    | dict.fromkeys((*SIGNAL_CALLS, *SCHEDULING_CALLS), lambda pid, *_: ("affect_process", pid))
)


class _LeftToLandlockError(Exception):
    """Raised to pass the call on to the kernel, where Landlock allows or refuses it."""


class Broker:
    def __init__(self, workspace: str, scratch: str, private_tmp: PrivateTmp | None, protection: Protection) -> None:
        self._writable = (workspace + "/", scratch + "/")
        self._scratch, self._private_tmp, self._protection = scratch, private_tmp, protection
        self._lock = threading.Lock()
        self._open_descriptors = contextlib.ExitStack()

    def serve(self, listener: int) -> None:
        """Answer the calls that arrive on the seccomp listener, until the last sandboxed process has ended."""
        os.umask(0)
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        while not poller.poll()[0][1] & select.POLLHUP:
            with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller or the broker was interrupted.
                self._handle(Syscall(listener))

    def _handle(self, call: Syscall) -> None:
        operation, *arguments = _NORMALIZERS[call.name](*call.arguments)
        with self._lock, self._open_descriptors:
            try:
                getattr(self, f"_{operation}")(call, *arguments)
            except _LeftToLandlockError:
                call.proceed()
            except OSError as error:
                call.fail(error.errno or errno.EPERM)
            except Exception:  # The arguments make no sense.
                call.fail(errno.EINVAL)

    def _open_path(self, path: str, flags: int) -> tuple[int, str]:
        """Return an `O_PATH` descriptor, which stays open until the call is answered, and the file's real path."""
        descriptor = os.open(path, os.O_PATH | flags)
        self._open_descriptors.callback(os.close, descriptor)
        return descriptor, os.readlink(f"/proc/self/fd/{descriptor}")

    def _may_change(self, real: str, descriptor: int) -> bool:
        """Whether the command may change the real path. `descriptor` refers to that path or to its folder."""
        if (real + "/").startswith(self._writable):
            return not self._protection.covers(real)
        return self._private_tmp is not None and self._private_tmp.contains(real, os.fstat(descriptor).st_dev)

    def _relative(self, real: str) -> str:
        """Return the path relative to the workspace, or "" outside it, where git's files need no guarding."""
        return self._protection.relative(real) or ""

    def _guard_git(self, real: str, *, is_plain_file: bool = True) -> None:
        """Refuse a file that controls what git runs, and anything but a plain file inside `.git`."""
        relative = self._relative(real)
        if controls_git(relative) or (in_repository(relative) and not is_plain_file):
            raise OSError(errno.EACCES, "")

    def _changeable_file(self, call: Syscall, folder: int, address: int, flags: int = 0) -> str:
        """Check that an existing file may be changed, and return a path to it that no rename can redirect."""
        fd_path = call.descriptor_path(folder)
        path = self._read_path(call, folder, address, may_be_empty=bool(flags & _EMPTY_PATH)) if address else fd_path
        descriptor, real = self._open_path(path, os.O_NOFOLLOW if flags & _NO_FOLLOW and path != fd_path else 0)
        if not self._may_change(real, descriptor):
            raise OSError(errno.EACCES, "")
        return f"/proc/self/fd/{descriptor}"

    def _read_path(self, call: Syscall, folder: int, address: int, *, may_be_empty: bool = False) -> str:
        path = call.read_path(folder, address, may_be_empty=may_be_empty)
        # Semaphores and shared memory are files in a folder that all users share. The command gets its own.
        parent, name = os.path.split(path)
        return os.path.join(self._scratch, f".shm-{name}") if parent == "/dev/shm" and name else path

    def _changeable_entry(self, path: str, *, may_lead_to_protected: bool = True) -> tuple[int, str, str]:
        """Check that a name in a folder may be changed. Return the folder's descriptor, the name and the real path."""
        folder, name = os.path.split(path.rstrip("/") or "/")
        descriptor, real_folder = self._open_path(folder, os.O_DIRECTORY)
        real = os.path.join(real_folder, name)
        if name in ("", ".", "..") or not all(self._may_change(each, descriptor) for each in (real_folder, real)):
            raise _LeftToLandlockError
        if not may_lead_to_protected and self._protection.must_stay(real):
            raise _LeftToLandlockError
        return descriptor, name, real

    def _chmod(self, call: Syscall, folder: int, address: int, mode: int) -> None:
        file = self._changeable_file(call, folder, address)
        os.chmod(file, mode & (0o3777 if os.path.isdir(file) else 0o777))  # Never make a program set-user-id.
        call.succeed()

    def _chown(self, call: Syscall, folder: int, address: int, user: int, group: int, flags: int) -> None:
        os.chown(self._changeable_file(call, folder, address, flags), as_int(user), as_int(group))
        call.succeed()

    def _set_times(self, call: Syscall, folder: int, address: int, times: int, flags: int) -> None:
        file = self._changeable_file(call, folder, address, flags)
        syscall("utimensat", AT_CWD, os.fsencode(file), struct.pack("32s", call.read(times, 32)) if times else 0, 0)
        call.succeed()

    def _obsolete(self, call: Syscall) -> None:
        call.fail(errno.ENOSYS)

    def _truncate(self, call: Syscall, address: int, length: int) -> None:
        file = self._changeable_file(call, AT_CWD, address)
        self._guard_git(os.readlink(file))
        os.truncate(file, length)
        call.succeed()

    def _open(self, call: Syscall, folder: int, address: int, flags: int, mode: int) -> None:
        flags = as_int(flags)
        if flags & os.O_TRUNC and flags & os.O_ACCMODE not in (os.O_WRONLY, os.O_RDWR):
            raise OSError(errno.EACCES, "")  # Older Landlock would take this for reading.
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "")
        try:
            path = self._read_path(call, folder, address)
        except PermissionError:  # A program that hides its memory, as ssh-agent does, can still write to /dev/null.
            raise _LeftToLandlockError from None
        if not flags & (os.O_NOFOLLOW | os.O_EXCL) and os.path.islink(path):
            link, path = path, os.path.realpath(path)
            if os.path.exists(link) and not os.path.exists(path):  # /dev/stdout may lead to a file with no name.
                raise _LeftToLandlockError
        parent, name, real = self._changeable_entry(path)
        self._guard_git(real)
        mode = call.apply_umask(mode) if flags & os.O_CREAT else 0
        try:
            descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=parent)
        except OSError as error:
            if error.errno != errno.ENXIO or flags & os.O_NONBLOCK or not stat.S_ISFIFO(os.stat(path).st_mode):
                raise
            threading.Timer(0.01, self._handle, [call]).start()  # The named pipe has no reader yet.
            return
        if not flags & os.O_NONBLOCK:
            os.set_blocking(descriptor, True)
        call.return_descriptor(descriptor, flags)

    def _mkdir(self, call: Syscall, folder: int, address: int, mode: int) -> None:
        parent, name, _ = self._changeable_entry(call.read_path(folder, address))
        os.mkdir(name, call.apply_umask(mode), dir_fd=parent)
        call.succeed()

    def _mknod(self, call: Syscall, folder: int, address: int, mode: int) -> None:
        parent, name, real = self._changeable_entry(call.read_path(folder, address))
        if not stat.S_ISFIFO(mode & 0xFFFF):
            raise _LeftToLandlockError
        self._guard_git(real, is_plain_file=False)
        os.mkfifo(name, call.apply_umask(mode), dir_fd=parent)
        call.succeed()

    def _remove(self, call: Syscall, folder: int, address: int, flags: int) -> None:
        parent, name, _ = self._changeable_entry(self._read_path(call, folder, address), may_lead_to_protected=False)
        (os.rmdir if flags & _REMOVE_FOLDER else os.unlink)(name, dir_fd=parent)
        call.succeed()

    def _rename(self, call: Syscall, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> None:
        old_parent, old_name, source = self._changeable_entry(call.read_path(old_folder, old))
        new_parent, new_name, target = self._changeable_entry(call.read_path(new_folder, new))
        moves = [(source, target), (target, source)] if flags & _EXCHANGE else [(source, target)]
        if any(self._protection.forbids_move(*move) for move in moves):
            raise OSError(errno.EACCES, "")
        if is_git_config(self._relative(target)) and not flags:
            replace_git_config(f"/proc/self/fd/{old_parent}/{old_name}", f"/proc/self/fd/{new_parent}/{new_name}")
        else:
            for start, end in moves:
                self._check_move(start, end)
            syscall("renameat2", old_parent, os.fsencode(old_name), new_parent, os.fsencode(new_name), as_int(flags))
        call.succeed()

    def _check_move(self, source: str, target: str) -> None:
        # Files outside the workspace were made unchecked. EXDEV makes programs copy them in, which is checked.
        if self._relative(target) and not self._relative(source):
            raise OSError(errno.EXDEV, "")
        mode = os.lstat(source).st_mode
        self._guard_git(target, is_plain_file=stat.S_ISREG(mode))
        if stat.S_ISDIR(mode):
            self._guard_git(source, is_plain_file=False)

    def _link(self, call: Syscall, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> None:
        source = self._changeable_file(
            call, old_folder, old, flags & _EMPTY_PATH | (0 if flags & _FOLLOW else _NO_FOLLOW)
        )
        parent, name, real = self._changeable_entry(self._read_path(call, new_folder, new), may_lead_to_protected=False)
        self._guard_git(os.readlink(source))
        self._guard_git(real, is_plain_file=os.path.isfile(source))
        syscall("linkat", AT_CWD, os.fsencode(source), parent, os.fsencode(name), _FOLLOW)
        call.succeed()

    def _symlink(self, call: Syscall, target: int, folder: int, address: int) -> None:
        parent, name, real = self._changeable_entry(call.read_path(folder, address), may_lead_to_protected=False)
        link_target = call.read_string(target)
        self._guard_git(real, is_plain_file=is_symlink_probe(self._relative(real), link_target))
        os.symlink(link_target, name, dir_fd=parent)
        call.succeed()

    def _affect_process(self, call: Syscall, pid: int) -> None:
        """Allow a signal, or a change of limits or scheduling, only if its target is one of the command's processes."""
        pid, helper = as_int(pid), os.getpid()
        if pid < 0:
            allowed = pid != -1 and any(process.group == -pid for process in descendants(helper))
        else:
            allowed = pid == 0 or descends_from(helper, pid)
        if allowed:
            call.proceed()
        else:
            call.fail(errno.EPERM if os.path.exists(f"/proc/{abs(pid)}") else errno.ESRCH)
