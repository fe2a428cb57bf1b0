"""Runs one program, and ends all that it started when it exits, when told to, or when the daemon dies."""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time
from collections.abc import Callable

from .launch import POLICY_VARIABLE
from .limits import CHECK_EVERY
from .processes import descendants

PR_SET_CHILD_SUBREAPER = 36
CANNOT_START = 126
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main(daemon: str, *program: str) -> None:
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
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
        code = _wait(child, int(daemon), woken, jail.limits.broken if jail else None)
    except OSError as error:
        _complain(f"cannot start {program[0]}: {error}")
    finally:
        if child:
            _end_tree(child)
        if jail:
            jail.clean_up()
    os._exit(code)


def _complain(text: str) -> None:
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
        _complain(f"cannot start {program[0]}: {error}")
    os._exit(CANNOT_START)


def _wait(child: int, daemon: int, woken: int, broken: Callable[[], str | None] | None) -> int:
    watched, patience = [woken], CHECK_EVERY if broken else None
    try:
        watched.append(os.pidfd_open(daemon))
    except (AttributeError, OSError):
        patience = patience or 0.5
    while os.getppid() == daemon:
        if cause := broken and broken():
            _complain(f"\nThe command was ended, as {cause}.")
            break
        ready = select.select(watched, [], [], patience)[0]
        if woken not in ready:
            if ready:
                break
            continue
        if any(number in STOP_SIGNALS for number in os.read(woken, 4096)):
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
            # Whole groups too, as that also catches what forks faster than it can be listed.
            left = descendants(os.getpid())
            killed = [_kill(each.pid) | (each.group != os.getpgrp() and _kill(-each.group)) for each in left]
            if left and not any(killed):  # They became another user's, through sudo.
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
