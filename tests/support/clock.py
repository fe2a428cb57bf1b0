"""A clock that tests move."""

import time

from wakeful.state.common.clock import Clock


class MovableClock(Clock):
    """Runs with real time unless frozen at a moment, and jumps when told to."""

    def __init__(self, frozen_at=None):
        super().__init__()
        self._frozen_at = frozen_at
        self._jumped = 0.0
        self._waiting = set()

    def now(self):
        return (time.time() if self._frozen_at is None else self._frozen_at) + self._jumped

    def align(self, reference):
        """The test's time outranks the database's."""

    def advance(self, seconds):
        self._jumped += seconds
        for signal in self._waiting:
            signal.set()

    async def wait(self, signal, until):
        self._waiting.add(signal)
        try:
            await super().wait(signal, until)
        finally:
            self._waiting.discard(signal)
