"""Those who give the agents work, and the owner, who answers their requests."""

import asyncio
import contextlib
import itertools
import math
import random
import time
from collections.abc import Callable

import aiohttp

from support.home import HOOK_SECRET
from wakeful.state.db.transaction import RefusedError, Tx
from wakeful.state.queue import admin, requests
from wakeful.state.queue.requests import Request
from wakeful.state.rows import RunRow
from wakeful.state.types import Decision

from .launcher import Node
from .world import World

MOST_CAPPED = 150


async def deliver(world: World, urls: list[str], agent: str, key: str, thread: str = "") -> None:
    """Send one delivery until it is acknowledged, as a sender with retries does."""
    headers = {"Authorization": f"Bearer {HOOK_SECRET}", "Idempotency-Key": key}
    options = {"json": {"key": key, "thread": thread}, "headers": headers, "timeout": aiohttp.ClientTimeout(2)}
    while True:
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("POST", f"{random.choice(urls)}/hooks/{agent}", **options) as response:
                if response.status != 503:
                    assert response.status in (200, 202), await response.text()
                    world.acknowledged[key] = (await response.json())["event_id"]
                    return
        await asyncio.sleep(0.05)


class Traffic:
    """Keeps a few runs in each thread's line, so that the daemon is never idle and never far behind."""

    def __init__(self, world: World, nodes: list[Node], threads: int) -> None:
        self._world, self._urls, self._threads = world, [node.url for node in nodes], threads
        self.flowing = True

    async def run(self) -> None:
        for turn in itertools.count():
            if not self.flowing:
                return
            lines = await self._world.store.read(_lines)
            short = [f"t{n}" for n in range(self._threads) if lines.get(f"t{n}", 0) < 2]
            sends = [("orders", f"{thread}-{turn}", thread) for thread in short]
            sends += [("capped", f"capped-{turn}")] * (turn < MOST_CAPPED)
            if turn % 2:
                self._drop(f"{turn}.txt")
            await asyncio.gather(*(deliver(self._world, self._urls, *send) for send in sends), asyncio.sleep(0.3))

    def _drop(self, name: str) -> None:
        draft = self._world.home.write(f"work/filer/inbox/.{name}", name)
        draft.rename(draft.with_name(name))
        self._world.dropped.add(name)


def _lines(tx: Tx) -> dict[str, int]:
    return dict(tx.rows("SELECT thread, COUNT(*) FROM runs WHERE agent = 'orders' AND ended_at IS NULL GROUP BY 1"))


class Owner:
    """Approves a call only if the ledger does not have it, and resumes runs that were cut off too often."""

    def __init__(self, world: World, timeout: float, frozen_since: Callable[[], float] = lambda: math.inf) -> None:
        self._world, self._timeout, self._frozen_since = world, timeout, frozen_since
        self._seen: dict[tuple[str, int], float] = {}

    async def run(self, pause: float = 0.1) -> None:
        while True:
            for run, request in await self._world.store.read(_requests):
                with contextlib.suppress(RefusedError):
                    await (self._decide(run, request) if request else self._world.store.write(admin.resume, run.id))
            await asyncio.sleep(pause)

    async def _decide(self, run: RunRow, request: Request) -> None:
        wait = request.wait
        seen = self._seen.setdefault((run.id, wait.position), time.monotonic())
        # A call that a frozen node had begun goes on when it thaws, so the ledger cannot be trusted until then.
        unsettled = time.monotonic() < seen + self._timeout or self._frozen_since() < seen
        if "may have taken effect" in run.detail and unsettled:
            return
        tool = wait.tool
        effect = tool, run.id if tool == "then" else wait.arguments["job"]
        verdict = Decision.DENIED if " ".join(effect) + "\n" in self._world.ledger.read_text() else Decision.APPROVED
        await self._world.store.write(admin.decide, run.id, verdict, call=request.id)
        self._world.approved[effect] += verdict == Decision.APPROVED


def _requests(tx: Tx) -> list[tuple[RunRow, Request | None]]:
    waiting = tx.fetch_all(RunRow, "SELECT * FROM runs WHERE status = 'waiting' AND reason = 'approval'")
    failed = tx.fetch_all(
        RunRow, "SELECT * FROM runs WHERE status = 'failed' AND reason = 'interrupted' AND parent IS NULL"
    )
    return [(run, requests.current(tx, run)) for run in waiting] + [(run, None) for run in failed]


def unfinished(tx: Tx) -> int:
    """Runs and messages that are still owed. The clock never stops, and `capped` waits for tomorrow."""
    runs = tx.value(
        """SELECT COUNT(*) FROM runs WHERE (ended_at IS NULL OR reason = 'interrupted' AND parent IS NULL)
        AND NOT (agent = 'clock' AND created_at > :now - 4) AND NOT (status = 'waiting' AND detail LIKE :spent)""",
        now=tx.now,
        spent="%used up for today",
    )
    return runs + tx.value("SELECT COUNT(*) FROM outbox WHERE due_at IS NOT NULL")
