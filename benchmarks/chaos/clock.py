"""The machine's clock as Wakeful sees it, which a fault can step without touching the real one."""

import mmap
import struct
import time
from datetime import datetime, tzinfo
from pathlib import Path

from apscheduler.executors import base as executors
from apscheduler.schedulers import base as schedulers

from wakeful.state.common.clock import Clock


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


class OwnerClock(Clock):
    """The clock of the simulated owner, who reaches the database from the same machine as the daemon."""

    def __init__(self, system: SystemClock) -> None:
        super().__init__()
        self._system: SystemClock | None = system

    def now(self) -> float:
        return super().now() + (self._system.offset if self._system else 0)

    def align(self, reference: float) -> None:
        self._system = None  # A database with a clock of its own is not stepped.
        super().align(reference)


def follow_clock(file: Path) -> None:
    """Make this process read the time of day from a `SystemClock`. Monotonic time goes on, as in a real step."""
    system, real_time = SystemClock(file), time.time

    class SteppedDatetime(datetime):
        @classmethod
        def now(cls, tz: tzinfo | None = None) -> datetime:
            return datetime.fromtimestamp(time.time(), tz)

    time.time = lambda: real_time() + system.offset
    schedulers.datetime = executors.datetime = SteppedDatetime
