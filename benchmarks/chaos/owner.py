"""The owner, who answers requests for approval, now and then twice, and resumes runs."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp

from support.home import OWNER_TOKEN
from wakeful.state.db.transaction import RefusedError, Tx
from wakeful.state.queue import admin, requests, runs
from wakeful.state.queue.entries import WaitEntry
from wakeful.state.queue.requests import Request
from wakeful.state.rows import RunRow
from wakeful.state.types import Decision, EndReason

from .launcher import type_command
from .traffic import deliver
from .world import World

Notice = dict[str, Any]
Approve = Callable[[World, list[str], Notice], Awaitable[None]]
_teller_jobs = itertools.count()


class Owner:
    """Approves a call only if the ledger does not have it, and resumes runs that were cut off too often."""

    def __init__(self, world: World, timeout: float) -> None:
        """`timeout` is how long a call whose outcome is unknown gets to show up in the ledger."""
        self._world, self._timeout = world, timeout
        self._first_seen: dict[tuple[str, int], float] = {}

    async def run(self, pause: float = 0.1) -> None:
        store = self._world.store
        while True:
            for run, request in await store.read(_requests):
                with contextlib.suppress(RefusedError):
                    if not request:
                        await store.write(admin.resume, run.id)
                    elif run.agent != "teller" and (decision := self._read(run, request.wait)):
                        await store.write(admin.decide, run.id, decision, call=request.id)
                        self._world.approved[_effect(run, request.wait)] += decision == Decision.APPROVED
            await asyncio.sleep(pause)

    async def approve_twice(self, urls: list[str], approve: Approve) -> None:
        """Give `teller` a job, approve its requests from their notifications, and repeat each approval late.

        The repeat comes when the run waits for its next call, which the owner has not read yet.
        """
        world, used, previous = self._world, [], None
        run_id = await deliver(world, urls, "teller", f"teller-{next(_teller_jobs)}")
        while waiting := await self._next_request(run_id):
            run, request = waiting
            wait = request.wait
            if previous:
                await approve(world, urls, previous)
                previous = None
            elif not (decision := self._read(run, wait)) or not (notice := self._notice(run, wait, used)):
                await asyncio.sleep(0.05)
            elif decision == Decision.DENIED:
                used.append(notice)
                await world.store.write(admin.decide, run.id, decision, call=request.id)
            else:
                used.append(previous := notice)
                world.approved[_effect(run, wait)] += 1
                while await self._waits_for(run, request):
                    await approve(world, urls, notice)

    def _read(self, run: RunRow, wait: WaitEntry) -> Decision | None:
        """Return the decision on a request, or None while the ledger cannot be trusted."""
        self._world.requests_read.add((run.id, wait.position))
        seen = self._first_seen.setdefault((run.id, wait.position), time.time())
        # A call that a frozen node had begun goes on when it thaws.
        frozen = any(freeze.start < seen and time.time() < freeze.end for freeze in self._world.freezes)
        if "may have taken effect" in run.detail and (frozen or time.time() < seen + self._timeout):
            return None
        is_done = " ".join(_effect(run, wait)) + "\n" in self._world.ledger.read_text()
        return Decision.DENIED if is_done else Decision.APPROVED

    def _notice(self, run: RunRow, wait: WaitEntry, used: list[Notice]) -> Notice | None:
        notices = [notice for notice in self._world.notices[run.id, "waiting"].values() if notice not in used]
        return next((notice for notice in notices if notice.get("request", {}).get("text") == wait.text), None)

    async def _next_request(self, run_id: str) -> tuple[RunRow, Request] | None:
        """Wait until the run asks for approval. Return None if it ends for good instead."""
        while True:
            run, request = await self._world.store.read(_with_request, run_id)
            if request:
                return run, request
            if run.ended_at and run.reason != EndReason.INTERRUPTED:
                return None
            await asyncio.sleep(0.05)

    async def _waits_for(self, run: RunRow, request: Request) -> bool:
        _, current = await self._world.store.read(_with_request, run.id)
        return current is not None and current.wait.position == request.wait.position


async def by_command(world: World, urls: list[str], notice: Notice) -> None:
    """Type the command that the notification prints."""
    (line,) = (line for line in notice["text"].splitlines() if line.startswith("wakeful approve"))
    await type_command(world.home.path, line)


async def by_api(world: World, urls: list[str], notice: Notice) -> None:
    """Send the call that a program makes of the notification's payload, until a daemon answers it."""
    headers, timeout = {"Authorization": f"Bearer {OWNER_TOKEN}"}, aiohttp.ClientTimeout(2)
    while True:
        url, body = f"{random.choice(urls)}/api/runs/{notice['id']}/approve", {"call": notice["request"]["call"]}
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("POST", url, json=body, headers=headers, timeout=timeout) as response:
                if response.status != 503:
                    assert response.status in (200, 409), await response.text()
                    return
        await asyncio.sleep(0.05)


def _effect(run: RunRow, wait: WaitEntry) -> tuple[str, str]:
    return wait.tool, run.id if wait.tool == "then" else wait.arguments["job"]


def _with_request(tx: Tx, run_id: str) -> tuple[RunRow, Request | None]:
    run = runs.find(tx, run_id)
    return run, requests.current(tx, run)


def _requests(tx: Tx) -> list[tuple[RunRow, Request | None]]:
    waiting = tx.fetch_all(RunRow, "SELECT * FROM runs WHERE status = 'waiting' AND reason = 'approval'")
    failed = tx.fetch_all(
        RunRow, "SELECT * FROM runs WHERE status = 'failed' AND reason = 'interrupted' AND parent IS NULL"
    )
    return [(run, requests.current(tx, run)) for run in waiting] + [(run, None) for run in failed]
