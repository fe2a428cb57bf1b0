"""The helper's entry point.

It runs one program, and ends the whole process tree when the program exits, on a signal, or when the daemon dies.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time
from collections.abc import Callable

from .launch import POLICY_VARIABLE
from .limits import CHECK_INTERVAL
from .processes import descendants

PR_SET_CHILD_SUBREAPER = 36
CANNOT_START = 126
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main(daemon_pid: str, *program: str) -> None:
    signal_reader, signal_writer = os.pipe()
    os.set_blocking(signal_writer, False)
    signal.set_wakeup_fd(signal_writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *STOP_SIGNALS):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        # Orphans then become our children, however they detach.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    jail, child, code = None, None, CANNOT_START
    try:
        if policy := os.environ.get(POLICY_VARIABLE):
            from .jail import Jail

            jail = Jail(policy)
            jail.build()
        child = _start(program, jail.enter if jail else os.environ.copy)
        if jail:
            jail.serve()
        code = _wait(child, int(daemon_pid), signal_reader, jail.limits.violation if jail else None)
    except OSError as error:
        _print_error(f"cannot start {program[0]}: {error}")
    finally:
        if child:
            _end_tree(child)
        if jail:
            jail.clean_up()
    os._exit(code)


def _print_error(text: str) -> None:
    os.set_blocking(2, False)  # The command may have filled the pipe.
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="replace"))


def _start(program: tuple[str, ...], prepare: Callable[[], dict[str, str]]) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited.
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(program[0], program, prepare())
    except BaseException as error:
        _print_error(f"cannot start {program[0]}: {error}")
    os._exit(CANNOT_START)


def _wait(child: int, daemon_pid: int, signal_reader: int, violation: Callable[[], str | None] | None) -> int:
    """Return the child's exit code, or that of a killed process if the command has to be ended first."""
    watched, timeout = [signal_reader], CHECK_INTERVAL if violation else None
    try:
        watched.append(os.pidfd_open(daemon_pid))
    except (AttributeError, OSError):
        timeout = timeout or 0.5
    while os.getppid() == daemon_pid:
        if cause := violation and violation():
            _print_error(f"\nThe command was ended, as {cause}.")
            break
        ready = select.select(watched, [], [], timeout)[0]
        if signal_reader not in ready:
            if ready:
                break
            continue
        if any(number in STOP_SIGNALS for number in os.read(signal_reader, 4096)):
            break
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return 128 + signal.SIGKILL


def _end_tree(child: int) -> None:
    _kill(-child)
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            # Kill whole groups too, which catches processes that fork faster than they can be listed.
            remaining = descendants(os.getpid())
            killed = [_kill(each.pid) | (each.group != os.getpgrp() and _kill(-each.group)) for each in remaining]
            if remaining and not any(killed):  # They now belong to another user, through sudo.
                return
            time.sleep(0.001)
    except ChildProcessError:
        return


def _kill(target: int) -> bool:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:
        return False
    return True
