"""The one source of time. Times are seconds since the epoch."""

import asyncio
import time
from datetime import UTC, datetime, tzinfo

# Timers stand still during a suspend and miss clock changes, so no wait trusts one for longer than this.
MAX_NAP = 30.0


class Clock:
    def __init__(self) -> None:
        self._skew = 0.0

    def now(self) -> float:
        return time.time() + self._skew

    def align(self, reference: float) -> None:
        """Follow the database's clock, which all nodes share."""
        self._skew = reference - time.time()

    async def wait(self, signal: asyncio.Event, until: float) -> None:
        """Return when the signal is set, at `until`, or earlier. Callers check again what they wait for."""
        alarm = asyncio.get_running_loop().call_later(min(max(until - self.now(), 0.001), MAX_NAP), signal.set)
        try:
            await signal.wait()
        finally:
            alarm.cancel()
            signal.clear()


def iso(moment: float, zone: tzinfo = UTC) -> str:
    return datetime.fromtimestamp(moment, zone).isoformat(timespec="seconds")
