"""Makes, for a sandboxed process, the calls that Landlock cannot judge.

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

from .git_guard import in_repository, is_link_trial, is_settings, replace_settings, steers_git
from .namespaces import OwnTmp
from .notification import AT_CWD, Syscall, as_int
from .processes import descendants, descends_from
from .protection import Protection
from .seccomp import SIGNALS, TUNING
from .syscalls import syscall

_NO_FOLLOW, _REMOVE_FOLDER, _FOLLOW, _EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_EXCHANGE = 2

# Each call as its most general relative, with that one's arguments.
_General = dict[str, Callable[..., tuple[str | int, ...]]]
METADATA: _General = {
    "chmod": lambda path, mode, *_: ("chmod", AT_CWD, path, mode),
    "fchmod": lambda file, mode, *_: ("chmod", file, 0, mode),
    "fchmodat": lambda folder, path, mode, *_: ("chmod", folder, path, mode),
    "chown": lambda path, user, group, *_: ("chown", AT_CWD, path, user, group, 0),
    "lchown": lambda path, user, group, *_: ("chown", AT_CWD, path, user, group, _NO_FOLLOW),
    "fchown": lambda file, user, group, *_: ("chown", file, 0, user, group, 0),
    "fchownat": lambda *given: ("chown", *given[:5]),
    "utimensat": lambda *given: ("set_times", *given[:4]),
    **dict.fromkeys(("utime", "utimes", "futimesat"), lambda *_: ("obsolete",)),
}
WRITES: _General = {
    "open": lambda *given: ("open", AT_CWD, *given[:3]),
    "creat": lambda path, mode, *_: ("open", AT_CWD, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode),
    "openat": lambda *given: ("open", *given[:4]),
    "truncate": lambda *given: ("truncate", *given[:2]),
    "mkdir": lambda *given: ("mkdir", AT_CWD, *given[:2]),
    "mkdirat": lambda *given: ("mkdir", *given[:3]),
    "mknod": lambda *given: ("mknod", AT_CWD, *given[:2]),
    "mknodat": lambda *given: ("mknod", *given[:3]),
    "rmdir": lambda path, *_: ("remove", AT_CWD, path, _REMOVE_FOLDER),
    "unlink": lambda path, *_: ("remove", AT_CWD, path, 0),
    "unlinkat": lambda *given: ("remove", *given[:3]),
    "rename": lambda old, new, *_: ("rename", AT_CWD, old, AT_CWD, new, 0),
    "renameat": lambda *given: ("rename", *given[:4], 0),
    "renameat2": lambda *given: ("rename", *given[:5]),
    "link": lambda old, new, *_: ("link", AT_CWD, old, AT_CWD, new, 0),
    "linkat": lambda *given: ("link", *given[:5]),
    "symlink": lambda target, path, *_: ("symlink", target, AT_CWD, path),
    "symlinkat": lambda *given: ("symlink", *given[:3]),
}
_GENERAL = METADATA | WRITES | dict.fromkeys((*SIGNALS, *TUNING), lambda pid, *_: ("reach", pid))


class _LeftToLandlockError(Exception):
    pass


class Broker:
    def __init__(self, workspace: str, scratch: str, own_tmp: OwnTmp | None, protection: Protection) -> None:
        self._writable = (workspace + "/", scratch + "/")
        self._scratch, self._own_tmp, self._protection = scratch, own_tmp, protection
        self._one_at_a_time = threading.Lock()
        self._opened = contextlib.ExitStack()

    def serve(self, listener: int) -> None:
        os.umask(0)
        arrivals = select.poll()
        arrivals.register(listener, select.POLLIN)
        while not arrivals.poll()[0][1] & select.POLLHUP:
            with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller, or this, was interrupted.
                self._answer(Syscall(listener))

    def _answer(self, call: Syscall) -> None:
        operation, *arguments = _GENERAL[call.name](*call.arguments)
        with self._one_at_a_time, self._opened:
            try:
                getattr(self, f"_{operation}")(call, *arguments)
            except _LeftToLandlockError:
                call.proceed()
            except OSError as error:
                call.fail(error.errno or errno.EPERM)
            except Exception:  # Arguments that make no sense.
                call.fail(errno.EINVAL)

    def _pin(self, path: str, flags: int) -> tuple[int, str]:
        """A descriptor for it, and where it really is."""
        descriptor = os.open(path, os.O_PATH | flags)
        self._opened.callback(os.close, descriptor)
        return descriptor, os.readlink(f"/proc/self/fd/{descriptor}")

    def _may_change(self, real: str, descriptor: int) -> bool:
        """The descriptor is its own or its folder's."""
        if (real + "/").startswith(self._writable):
            return not self._protection.covers(real)
        return self._own_tmp is not None and self._own_tmp.holds(real, os.fstat(descriptor).st_dev)

    def _relative(self, real: str) -> str:
        """Empty outside the workspace, where git's files need no guarding."""
        return self._protection.relative(real) or ""

    def _keep_from_git(self, real: str, *, is_plain_file: bool = True) -> None:
        relative = self._relative(real)
        if steers_git(relative) or (in_repository(relative) and not is_plain_file):
            raise OSError(errno.EACCES, "")

    def _existing(self, call: Syscall, folder: int, address: int, flags: int = 0) -> str:
        """A path to the file that stays true whatever is renamed."""
        itself = call.descriptor(folder)
        path = self._path(call, folder, address, may_be_empty=bool(flags & _EMPTY_PATH)) if address else itself
        descriptor, real = self._pin(path, os.O_NOFOLLOW if flags & _NO_FOLLOW and path != itself else 0)
        if not self._may_change(real, descriptor):
            raise OSError(errno.EACCES, "")
        return f"/proc/self/fd/{descriptor}"

    def _path(self, call: Syscall, folder: int, address: int, *, may_be_empty: bool = False) -> str:
        path = call.path(folder, address, may_be_empty=may_be_empty)
        # Semaphores and shared memory are files in a folder that all users share. The command gets its own.
        above, name = os.path.split(path)
        return os.path.join(self._scratch, f".shm-{name}") if above == "/dev/shm" and name else path

    def _entry(self, path: str, *, may_lead_to_protected: bool = True) -> tuple[int, str, str]:
        """A name in a folder: the folder's descriptor, the name, and the whole real path."""
        folder, name = os.path.split(path.rstrip("/") or "/")
        descriptor, real_folder = self._pin(folder, os.O_DIRECTORY)
        real = os.path.join(real_folder, name)
        if name in ("", ".", "..") or not all(self._may_change(each, descriptor) for each in (real_folder, real)):
            raise _LeftToLandlockError
        if not may_lead_to_protected and self._protection.must_stay(real):
            raise _LeftToLandlockError
        return descriptor, name, real

    def _chmod(self, call: Syscall, folder: int, address: int, mode: int) -> None:
        file = self._existing(call, folder, address)
        os.chmod(file, mode & (0o3777 if os.path.isdir(file) else 0o777))  # Never a set-user-id program.
        call.succeed()

    def _chown(self, call: Syscall, folder: int, address: int, user: int, group: int, flags: int) -> None:
        os.chown(self._existing(call, folder, address, flags), as_int(user), as_int(group))
        call.succeed()

    def _set_times(self, call: Syscall, folder: int, address: int, times: int, flags: int) -> None:
        file = self._existing(call, folder, address, flags)
        syscall("utimensat", AT_CWD, os.fsencode(file), struct.pack("32s", call.read(times, 32)) if times else 0, 0)
        call.succeed()

    def _obsolete(self, call: Syscall) -> None:
        call.fail(errno.ENOSYS)

    def _truncate(self, call: Syscall, address: int, length: int) -> None:
        file = self._existing(call, AT_CWD, address)
        self._keep_from_git(os.readlink(file))
        os.truncate(file, length)
        call.succeed()

    def _open(self, call: Syscall, folder: int, address: int, flags: int, mode: int) -> None:
        flags = as_int(flags)
        if flags & os.O_TRUNC and flags & os.O_ACCMODE not in (os.O_WRONLY, os.O_RDWR):
            raise OSError(errno.EACCES, "")  # Older Landlock would take this for reading.
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "")
        try:
            path = self._path(call, folder, address)
        except PermissionError:  # A program that hides its memory, as ssh-agent does, can still write to /dev/null.
            raise _LeftToLandlockError from None
        if not flags & (os.O_NOFOLLOW | os.O_EXCL) and os.path.islink(path):
            link, path = path, os.path.realpath(path)
            if os.path.exists(link) and not os.path.exists(path):  # /dev/stdout, when its file has no name.
                raise _LeftToLandlockError
        parent, name, real = self._entry(path)
        self._keep_from_git(real)
        mode = call.masked(mode) if flags & os.O_CREAT else 0
        try:
            descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=parent)
        except OSError as error:
            if error.errno != errno.ENXIO or flags & os.O_NONBLOCK or not stat.S_ISFIFO(os.stat(path).st_mode):
                raise
            threading.Timer(0.01, self._answer, [call]).start()  # A named pipe that has no reader yet.
            return
        if not flags & os.O_NONBLOCK:
            os.set_blocking(descriptor, True)
        call.hand_over(descriptor, flags)

    def _mkdir(self, call: Syscall, folder: int, address: int, mode: int) -> None:
        parent, name, _ = self._entry(call.path(folder, address))
        os.mkdir(name, call.masked(mode), dir_fd=parent)
        call.succeed()

    def _mknod(self, call: Syscall, folder: int, address: int, mode: int) -> None:
        parent, name, real = self._entry(call.path(folder, address))
        if not stat.S_ISFIFO(mode & 0xFFFF):
            raise _LeftToLandlockError
        self._keep_from_git(real, is_plain_file=False)
        os.mkfifo(name, call.masked(mode), dir_fd=parent)
        call.succeed()

    def _remove(self, call: Syscall, folder: int, address: int, flags: int) -> None:
        parent, name, _ = self._entry(self._path(call, folder, address), may_lead_to_protected=False)
        (os.rmdir if flags & _REMOVE_FOLDER else os.unlink)(name, dir_fd=parent)
        call.succeed()

    def _rename(self, call: Syscall, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> None:
        old_parent, old_name, source = self._entry(call.path(old_folder, old))
        new_parent, new_name, target = self._entry(call.path(new_folder, new))
        moves = [(source, target), (target, source)] if flags & _EXCHANGE else [(source, target)]
        if any(self._protection.forbids_move(*move) for move in moves):
            raise OSError(errno.EACCES, "")
        if is_settings(self._relative(target)) and not flags:
            replace_settings(f"/proc/self/fd/{old_parent}/{old_name}", f"/proc/self/fd/{new_parent}/{new_name}")
        else:
            for start, end in moves:
                self._check_move(start, end)
            syscall("renameat2", old_parent, os.fsencode(old_name), new_parent, os.fsencode(new_name), as_int(flags))
        call.succeed()

    def _check_move(self, source: str, target: str) -> None:
        # What comes from outside the workspace was made under no rules. Told this, programs copy it instead.
        if self._relative(target) and not self._relative(source):
            raise OSError(errno.EXDEV, "")
        mode = os.lstat(source).st_mode
        self._keep_from_git(target, is_plain_file=stat.S_ISREG(mode))
        if stat.S_ISDIR(mode):
            self._keep_from_git(source, is_plain_file=False)

    def _link(self, call: Syscall, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> None:
        source = self._existing(call, old_folder, old, flags & _EMPTY_PATH | (0 if flags & _FOLLOW else _NO_FOLLOW))
        parent, name, real = self._entry(self._path(call, new_folder, new), may_lead_to_protected=False)
        self._keep_from_git(os.readlink(source))
        self._keep_from_git(real, is_plain_file=os.path.isfile(source))
        syscall("linkat", AT_CWD, os.fsencode(source), parent, os.fsencode(name), _FOLLOW)
        call.succeed()

    def _symlink(self, call: Syscall, target: int, folder: int, address: int) -> None:
        parent, name, real = self._entry(call.path(folder, address), may_lead_to_protected=False)
        leads_to = call.text(target)
        self._keep_from_git(real, is_plain_file=is_link_trial(self._relative(real), leads_to))
        os.symlink(leads_to, name, dir_fd=parent)
        call.succeed()

    def _reach(self, call: Syscall, pid: int) -> None:
        """A signal or a change of limits may go only to the command's own processes."""
        pid, warden = as_int(pid), os.getpid()
        if pid < 0:
            allowed = pid != -1 and any(process.group == -pid for process in descendants(warden))
        else:
            allowed = pid == 0 or descends_from(warden, pid)
        if allowed:
            call.proceed()
        else:
            call.fail(errno.EPERM if os.path.exists(f"/proc/{abs(pid)}") else errno.ESRCH)
