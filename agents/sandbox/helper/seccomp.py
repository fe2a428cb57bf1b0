"""The system call filter: it closes what Landlock leaves open, and hands some calls to the broker."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable

from .syscalls import ARCHITECTURE, FIRST_UNKNOWN, NUMBERS, syscall

Instructions = list[tuple[int, int, int, int]]

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_REFUSE = _FAIL | errno.EPERM
_NOT_IMPLEMENTED = _FAIL | errno.ENOSYS  # Programs then fall back to an older call, which is checked.
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5

_STREAM, _SEQPACKET = 1, 5
_SET_ID = 0o6000
_NEW_USER_NAMESPACE = 0x10000000
_SET_SIGNAL_OWNER = (8, 15)  # F_SETOWN and F_SETOWN_EX direct SIGIO at any process.
_SET_LEASE = 1024  # A lease on a file makes others wait to open it.
# These type into a terminal, direct SIGIO, or set a file's flags, version, encryption or verity.
_REFUSED_IOCTLS = (0x5412, 0x541C, 0x8901, 0x8902, 0x40086602, 0x401C5820, 0x40087602, 0x800C6613, 0x40806685)

_REFUSED_CALLS = """unshare setns shmget shmat shmctl semget semop semctl semtimedop msgget msgsnd msgrcv msgctl mq_open
mq_unlink add_key request_key keyctl inotify_add_watch fanotify_mark bpf perf_event_open userfaultfd syslog"""
# Programs do without these. With `fallocate`, one call could fill the disk.
_UNSUPPORTED_CALLS = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr fallocate"
_OPAQUE_CALLS = "io_uring_setup openat2 clone3"  # A filter cannot see their arguments.
SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
SCHEDULING_CALLS = ("prlimit64", "sched_setparam", "sched_setscheduler", "sched_setaffinity", "sched_setattr")


def install_filter(brokered: Iterable[str], socket_families: Iterable[int]) -> int:
    """Filter this process and all that it starts. Return the descriptor on which the `brokered` calls arrive."""
    rules = {name: _return(_REFUSE) for name in _REFUSED_CALLS.split()}
    rules |= {name: _return(_FAIL | errno.EOPNOTSUPP) for name in _UNSUPPORTED_CALLS.split()}
    rules |= {name: _return(_NOT_IMPLEMENTED) for name in _OPAQUE_CALLS.split()}
    rules |= {name: _return(_NOTIFY) for name in brokered}
    rules |= {name: _one_of(0, [0], _ALLOW, _NOTIFY) for name in SCHEDULING_CALLS}
    for name, mode in (("creat", 1), ("mknod", 1), ("mknodat", 2), ("open", 2), ("openat", 3)):
        rules[name] = _any_bit(mode, _SET_ID, _return(_REFUSE), rules.get(name))
    for name, flags in (("open", 1), ("openat", 2)):
        rules[name] = _any_bit(flags, os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC, rules[name])
    if "kill" in rules:
        rules["pidfd_send_signal"] = _return(_NOT_IMPLEMENTED)
    rules |= {
        "socket": _one_of(0, socket_families, _ALLOW, _FAIL | errno.EACCES),
        # A datagram pair could still send to any socket by its path.
        "socketpair": _one_of(1, [_STREAM, _SEQPACKET], _ALLOW, _REFUSE, mask=0xF),
        "clone": _any_bit(0, _NEW_USER_NAMESPACE, _return(_REFUSE)),
        "fcntl": _one_of(1, [*_SET_SIGNAL_OWNER, _SET_LEASE], _REFUSE, _ALLOW),
        "ioctl": _one_of(1, _REFUSED_IOCTLS, _REFUSE, _ALLOW),
        "setpriority": _only_on_itself(0),
        "ioprio_set": _only_on_itself(1),
    }
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, ARCHITECTURE), *_return(_NOT_IMPLEMENTED)]
    code += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, FIRST_UNKNOWN), *_return(_NOT_IMPLEMENTED)]
    for name, rule in rules.items():
        if name in NUMBERS:
            code += [(_IF_EQUAL, 0, len(rule), NUMBERS[name]), *rule]
    code += _return(_ALLOW)
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
    program = struct.pack("HP", len(code), ctypes.addressof(instructions))
    try:
        return syscall("seccomp", _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return syscall("seccomp", _SET_FILTER, _NEW_LISTENER, program)  # Before Linux 5.19.


def _return(verdict: int) -> Instructions:
    return [(_RETURN, 0, 0, verdict)]


def _load_argument(index: int) -> Instructions:
    return [(_LOAD, 0, 0, 16 + 8 * index)]


def _one_of(index: int, values: Iterable[int], then: int, otherwise: int, mask: int = 0xFFFFFFFF) -> Instructions:
    """Give the verdict `then` if the argument at `index`, masked, is one of the values."""
    tests = [line for value in values for line in [(_IF_EQUAL, 0, 1, value), *_return(then)]]
    return [*_load_argument(index), (_AND, 0, 0, mask), *tests, *_return(otherwise)]


def _any_bit(index: int, bits: int, then: Instructions, otherwise: Instructions | None = None) -> Instructions:
    """Run `then` if the argument at `index` has any of the bits set. By default, other calls are allowed."""
    return [*_load_argument(index), (_IF_ANY_BIT, 0, len(then), bits), *then, *(otherwise or _return(_ALLOW))]


def _only_on_itself(process_kind: int) -> Instructions:
    """Allow a priority call only if its first argument is `process_kind` and its second is 0, the caller itself."""
    return [*_load_argument(0), (_IF_EQUAL, 1, 0, process_kind), *_return(_REFUSE), *_one_of(1, [0], _ALLOW, _REFUSE)]
