"""The machine's clock as Wakeful sees it, which a fault can step without touching the real one."""

import mmap
import struct
import time
from datetime import datetime, tzinfo
from functools import partialmethod
from pathlib import Path

from apscheduler.executors import base as executors
from apscheduler.schedulers import base as schedulers

from wakeful.state.common.clock import Clock

_real_time = time.time


class SystemClock:
    """The offset from real time is kept in a mapped file, so that a step reaches every process at once."""

    def __init__(self, file: Path) -> None:
        if not file.exists():
            file.write_bytes(struct.pack("d", 0))
        with file.open("r+b") as opened:
            self._offset = memoryview(mmap.mmap(opened.fileno(), 0)).cast("d")

    @property
    def offset(self) -> float:
        return self._offset[0]

    @offset.setter
    def offset(self, seconds: float) -> None:
        self._offset[0] = seconds

    def now(self) -> float:
        return _real_time() + self.offset


def follow_clock(file: Path) -> None:
    """Make this process read the time of day from a `SystemClock`. Monotonic time goes on, as in a real step."""

    class SteppedDatetime(datetime):
        @classmethod
        def now(cls, tz: tzinfo | None = None) -> datetime:
            return datetime.fromtimestamp(time.time(), tz)

    time.time = SystemClock(file).now
    schedulers.datetime = executors.datetime = SteppedDatetime
    Clock.__init__ = partialmethod(Clock.__init__, system_time=time.time)  # Its default was bound at the import.
