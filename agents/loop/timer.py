"""How long a run has been awake, held against the time in its budget."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Iterator

from ...state.common.formatting import spell_duration
from ...state.queue.entries import AllowanceEntry
from ...state.types import EndReason, RunStatus
from .waits import EndRun


class Timer:
    def __init__(self, seconds_so_far: float) -> None:
        self._origin = time.monotonic() - seconds_so_far
        self._allowed = self._deadline = math.inf

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def allow(self, allowance: AllowanceEntry) -> None:
        self._allowed = allowance.budget.seconds
        self._deadline = allowance.seconds_used + self._allowed

    def check(self) -> float:
        """Return the seconds that are left, or stop the run if there are none."""
        left = self._deadline - self.seconds
        if left <= 0:
            raise self._out_of_time()
        return left

    @contextlib.asynccontextmanager
    async def enforced(self) -> AsyncIterator[None]:
        """Cancel what runs inside, and stop the run, when its time is up."""
        limit = asyncio.timeout(self.check())
        try:
            async with limit:
                yield
        except TimeoutError:
            if limit.expired():
                raise self._out_of_time() from None
            raise

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.refund(time.monotonic() - began)

    def refund(self, seconds: float) -> None:
        """Give back time that was lost to a provider or to the database."""
        self._origin += seconds

    def _out_of_time(self) -> EndRun:
        detail = f"it reached its limit of {spell_duration(self._allowed)} awake; raise budget.time in its file"
        return EndRun(RunStatus.STOPPED, EndReason.TIME, detail)
