"""System calls by name, on x86-64 and 64-bit ARM."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

# Each name is followed by its numbers on x86-64 and on ARM, which lacks the oldest calls.
_TABLE = """
open 2 -  creat 85 -  openat 257 56  openat2 437 437  truncate 76 45
mkdir 83 -  mkdirat 258 34  mknod 133 -  mknodat 259 33  rmdir 84 -  unlink 87 -  unlinkat 263 35
rename 82 -  renameat 264 38  renameat2 316 276  link 86 -  linkat 265 37  symlink 88 -  symlinkat 266 36
chmod 90 -  fchmod 91 52  fchmodat 268 53  chown 92 -  lchown 94 -  fchown 93 55  fchownat 260 54
utime 132 -  utimes 235 -  futimesat 261 -  utimensat 280 88
setxattr 188 5  lsetxattr 189 6  fsetxattr 190 7  removexattr 197 14  lremovexattr 198 15  fremovexattr 199 16
kill 62 129  tkill 200 130  tgkill 234 131  rt_sigqueueinfo 129 138  rt_tgsigqueueinfo 297 240
pidfd_send_signal 424 424  prlimit64 302 261  setpriority 141 140  ioprio_set 251 30
sched_setparam 142 118  sched_setscheduler 144 119  sched_setaffinity 203 122  sched_setattr 314 274
socket 41 198  socketpair 53 199  ioctl 16 29  fcntl 72 25  clone 56 220  clone3 435 435  unshare 272 97  setns 308 268
shmget 29 194  shmat 30 196  shmctl 31 195  semget 64 190  semop 65 193  semctl 66 191  semtimedop 220 192
msgget 68 186  msgsnd 69 189  msgrcv 70 188  msgctl 71 187  mq_open 240 180  mq_unlink 241 181
add_key 248 217  request_key 249 218  keyctl 250 219  inotify_add_watch 254 27  fanotify_mark 301 263
io_uring_setup 425 425  bpf 321 280  perf_event_open 298 241  userfaultfd 323 282  syslog 103 116
prctl 157 167  capget 125 90  capset 126 91  seccomp 317 277  landlock_restrict_self 446 446
landlock_add_rule 445 445  mount 165 40  fallocate 285 47
"""
_MACHINES = {"x86_64": (1, 0xC000003E), "aarch64": (2, 0xC00000B7)}

if os.uname().machine not in _MACHINES or ctypes.sizeof(ctypes.c_long) != 8:
    raise SystemExit("the sandbox needs a 64-bit Python on x86-64 or ARM")

_column, ARCHITECTURE = _MACHINES[os.uname().machine]
_words = _TABLE.split()
NUMBERS = {name: int(number) for name, number in zip(_words[::3], _words[_column::3], strict=True) if number != "-"}
FIRST_UNKNOWN = 452
"""Calls from here on are newer than Linux 6.5. Some change files in new ways, and programs do without them."""

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def syscall(name: str, *arguments: object) -> int:
    widened = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result = _libc.syscall(ctypes.c_long(NUMBERS[name]), *widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


@contextlib.contextmanager
def open_verified(path: str) -> Iterator[str]:
    """Open a real path, and yield a `/proc` path that keeps naming that file.

    Raises `FileNotFoundError` if a part of the path has been replaced by a link since it was resolved.
    """
    descriptor = os.open(path, os.O_PATH)
    try:
        if os.readlink(f"/proc/self/fd/{descriptor}") != path:
            raise FileNotFoundError(path)
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)
