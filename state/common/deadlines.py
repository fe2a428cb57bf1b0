"""Limits the processor time of work whose cost is up to a model, a sender or a schema."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from .blocking import in_thread

T = TypeVar("T")

ON_LOOP, IN_THREAD = 0.02, 2.0
"""The seconds that work may take on the event loop, and then in a thread."""


@dataclass(slots=True)
class _Deadline:
    seconds: float
    at: float | None = None
    """It is set when the work first asks. Most work never does, and reading a thread's time is a system call."""


_deadline: ContextVar[_Deadline | None] = ContextVar("deadline", default=None)


class DeadlineError(Exception):
    """The work has used up its processor time."""


def seconds_left() -> float:
    """Return the processor time that the work has left, or raise `DeadlineError`."""
    if (deadline := _deadline.get()) is None:
        return IN_THREAD
    now = time.thread_time()
    if deadline.at is None:
        deadline.at = now + deadline.seconds
    if (left := deadline.at - now) <= 0:
        raise DeadlineError
    return left


def with_deadline(seconds: float, function: Callable[..., T], /, *args: object) -> T:
    """Call a function that keeps asking `seconds_left`. Time that the thread spends waiting does not count."""
    token = _deadline.set(_Deadline(seconds))
    try:
        return function(*args)
    finally:
        _deadline.reset(token)


async def without_stalling(function: Callable[..., T], /, *args: object) -> T:
    """Call a function that has no effects: on the event loop, or again in a thread if it proves slow."""
    try:
        return with_deadline(ON_LOOP, function, *args)
    except DeadlineError:
        pass
    return await in_thread(with_deadline, IN_THREAD, function, *args)
