"""The one source of time. Times are seconds since the epoch."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo

# Timers stand still during a suspend and miss clock changes, so no wait trusts one for longer than this.
MAX_NAP = 30.0
MIN_JUMP = 5.0
"""A smaller change of the system's time is followed at once, and is not reported."""
HOLD = 20.0
"""How long a jump must last before it is believed."""
# Nothing undoes what a leap this far ahead would fire and expire, so its owner gets time to mend the clock.
FAR_AHEAD, FAR_AHEAD_HOLD = 30 * 86400, 600.0
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    """Return a time that nobody can set, and that counts a suspend."""
    return time.clock_gettime(_UPTIME)


class Clock:
    """It follows the system's time, or the database's. If that jumps, it runs on steadily until the jump has lasted."""

    def __init__(self, system_time: Callable[[], float] = time.time, elapsed: Callable[[], float] = uptime) -> None:
        self.held_jump = 0.0
        """How far the time that it follows is ahead of its own, while that is not yet believed."""
        self.on_step: Callable[[float], object] = lambda seconds: None
        """It is called, in any thread, when the clock itself has stepped."""
        self._system_time, self._elapsed = system_time, elapsed
        self._lock = threading.Lock()
        self._read_at = elapsed()
        self._offset = system_time() - self._read_at
        self._database_offset: float | None = None
        self._held_since = 0.0
        self._stepped_at = -math.inf

    def now(self) -> float:
        with self._lock:
            elapsed = self._elapsed()
            if elapsed < self._read_at - MIN_JUMP:  # This happens when a virtual machine is rolled back.
                self._step(elapsed - self._read_at, elapsed)
            self._read_at = elapsed
            offset = self._system_time() - elapsed if self._database_offset is None else self._database_offset
            jump = offset - self._offset
            if abs(jump) <= MIN_JUMP:
                self._offset, self.held_jump = offset, 0.0
            elif jump * self.held_jump <= 0:  # The jump is new, or has changed its direction.
                self._held_since, self.held_jump = elapsed, jump
            elif elapsed - self._held_since >= hold_for(jump):
                self._offset, self.held_jump = offset, 0.0
                self._step(jump, elapsed)
            else:
                self.held_jump = jump
            return elapsed + self._offset

    @property
    def is_steady(self) -> bool:
        """Whether no jump is held or recent. Around one, the nodes of a database may disagree about the time."""
        return not self.held_jump and self._read_at - self._stepped_at > HOLD / 2

    def align(self, reference: float) -> None:
        """Follow the database's clock, which all nodes share."""
        with self._lock:
            offset = reference - self._elapsed()
            if self._database_offset is None:
                self._offset = offset
            self._database_offset = offset

    def _step(self, seconds: float, elapsed: float) -> None:
        self._stepped_at = elapsed
        self.on_step(seconds)

    async def wait(self, signal: asyncio.Event, until: float) -> None:
        """Return when the signal is set, at `until`, or earlier. Callers check again what they wait for."""
        alarm = asyncio.get_running_loop().call_later(min(max(until - self.now(), 0.001), MAX_NAP), signal.set)
        try:
            await signal.wait()
        finally:
            alarm.cancel()
            signal.clear()


def hold_for(jump: float) -> float:
    return FAR_AHEAD_HOLD if jump > FAR_AHEAD else HOLD


def iso(moment: float, zone: tzinfo = UTC) -> str:
    return datetime.fromtimestamp(moment, zone).isoformat(timespec="seconds")
