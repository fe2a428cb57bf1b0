"""Tells the owner when the clock jumps, and mends the stored times when it has gone back."""

import asyncio
import contextlib
import time

import structlog

from ...agents.runtime import Runtime
from ...state.common.clock import MIN_JUMP, hold_for, iso
from ...state.common.formatting import spell_duration
from ...state.common.tasks import keep_going, stop
from ...state.db import clock_marks
from ...state.db.transaction import Tx
from ...state.outbox import alerts
from ...state.outbox.subscriptions import EVERY_AGENT
from ...state.queue import clock_repair, ledger
from ...state.types import MessageKind, Topic

INTERVAL = 1.0
log = structlog.get_logger()


class ClockMonitor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store, self._clock = runtime.store, runtime.store.clock
        self._steps: list[float] = []
        self._stepped = asyncio.Event()
        self._is_holding = False
        self._system_offset = 0.0
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Start this before anything else acts on stored times, which the clock may have left behind meanwhile."""
        ahead = await self._store.write(lambda tx: clock_marks.latest_time(tx) - tx.now)
        if ahead > MIN_JUMP:
            await self._follow(-ahead)
        await self._store.write(clock_marks.mark)
        self._system_offset = self._clock.now() - time.time()
        loop = asyncio.get_running_loop()
        self._clock.on_step = lambda seconds: loop.call_soon_threadsafe(self._on_step, seconds)
        self._task = keep_going("clock", self._watch)

    async def close(self) -> None:
        self._clock.on_step = lambda seconds: None
        await stop(self._task)

    def _on_step(self, seconds: float) -> None:
        self._steps.append(seconds)
        self._stepped.set()

    async def _watch(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stepped.wait(), INTERVAL)
            self._stepped.clear()
            await self._check()

    async def _check(self) -> None:
        offset = self._clock.now() - time.time()
        await asyncio.sleep(0)  # If that reading made the clock step, `_on_step` runs now.
        while self._steps:
            self._is_holding = False
            await self._follow(self._steps.pop(0))
        if self._clock.held_jump and not self._is_holding:
            # A commit reads the database's clock again, which rules out a reading that was only delayed.
            if jump := await self._store.write(lambda tx: self._clock.held_jump):
                self._is_holding = True
                hold = spell_duration(hold_for(jump))
                await self._tell(f"{_describe(jump)}. Wakeful follows only if that lasts for {hold}.")
        elif self._is_holding and not self._clock.held_jump:
            self._is_holding = False
            log.info("the clock is right again")
            await self._repair()  # A command may have stored the wrong time meanwhile.
        if abs(offset - self._system_offset) > INTERVAL:
            self._system_offset = offset
            await self._store.write(Tx.signal, Topic.CLOCK)

    async def _follow(self, step: float) -> None:
        if step < 0:
            self._runtime.breaker.set_back(-step)
            await self._repair()
        else:
            await self._store.write(Tx.signal, Topic.MISSED)
        now = iso(self._clock.now(), self._runtime.zone)
        await self._tell(f"{_describe(step)}, and Wakeful goes on from the new time, {now}. No tick fires twice.")

    async def _repair(self) -> None:
        zone = self._runtime.zone
        await self._store.write(lambda tx: clock_repair.repair(tx, ledger.day_of(tx.now, zone).isoformat()))

    async def _tell(self, detail: str) -> None:
        log.warning("the clock has jumped", cause=detail)
        await self._store.write(clock_marks.mark, detail)
        await self._store.write(alerts.announce, EVERY_AGENT, MessageKind.PROBLEM, cause="clock", detail=detail)


def _describe(jump: float) -> str:
    return f"The clock has jumped {spell_duration(round(abs(jump)))} {'ahead' if jump > 0 else 'back'}"
