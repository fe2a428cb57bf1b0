"""The senders of webhooks and files, who give the agents work."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Awaitable, Callable

import aiohttp

from support.home import HOOK_SECRET
from wakeful.state.db.transaction import Tx

from .launcher import Node
from .world import World

CAPPED_BACKLOG = 60
"""So many runs of `capped` are kept open, which is more than its daily limit pays for."""
# The narrowest glob covers only the first kind of path, and only the widest covers the last.
_PATHS = ("{}.txt", "{}.txt", "{}.csv", "{}.txt", "deeper/{}.txt")


async def deliver(world: World, urls: list[str], agent: str, key: str, thread: str = "") -> str:
    """Send one delivery until it is acknowledged, as a sender with retries does. Return the id of its run."""
    headers = {"Authorization": f"Bearer {HOOK_SECRET}", "Idempotency-Key": key}
    options = {"json": {"key": key, "thread": thread}, "headers": headers, "timeout": aiohttp.ClientTimeout(2)}
    while True:
        url = f"{random.choice(urls)}/hooks/{world.addresses.get(agent, agent)}"
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("POST", url, **options) as response:
                if response.status == 404:
                    world.turned_away.append((agent, time.time()))
                elif response.status != 503:
                    assert response.status in (200, 202), await response.text()
                    receipt = await response.json()
                    world.acknowledged[key] = receipt["event_id"]
                    return receipt["run_id"]
        await asyncio.sleep(0.05)


class Traffic:
    """Keeps a few runs in each thread's line, so that the daemon is never idle and never far behind."""

    def __init__(self, world: World, nodes: list[Node], threads: int) -> None:
        self._world, self._urls, self._threads = world, [node.url for node in nodes], threads
        self.flowing = True

    async def run(self) -> None:
        """Each sender has its own pace, so that an agent which is out of service holds up no other."""
        senders = (self._order, 0.3), (self._overload_capped, 0.3), (self._drop_file, 0.6)
        await asyncio.gather(*itertools.starmap(self._repeat, senders))

    async def _repeat(self, send: Callable[[int], Awaitable[None]], pause: float) -> None:
        turns = itertools.count()
        while self.flowing:
            await asyncio.gather(send(next(turns)), asyncio.sleep(pause))

    async def _order(self, turn: int) -> None:
        lines = await self._world.store.read(_lines, "orders")
        short = [f"t{n}" for n in range(self._threads) if lines.get(f"t{n}", 0) < 2]
        await asyncio.gather(*(deliver(self._world, self._urls, "orders", f"{name}-{turn}", name) for name in short))

    async def _overload_capped(self, turn: int) -> None:
        if len(await self._world.store.read(_lines, "capped")) < CAPPED_BACKLOG:
            await deliver(self._world, self._urls, "capped", f"capped-{turn}")

    async def _drop_file(self, turn: int) -> None:
        name = "inbox/" + _PATHS[turn % len(_PATHS)].format(turn)
        file = self._world.files / name
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(".draft")
        draft.write_text(name)
        draft.rename(file)
        self._world.dropped.add(name)


def _lines(tx: Tx, agent: str) -> dict[str, int]:
    """Return how many runs are open in each of the agent's threads, under any of its names."""
    sql = "SELECT thread, COUNT(*) FROM runs WHERE agent LIKE :names AND ended_at IS NULL GROUP BY 1"
    return dict(tx.rows(sql, names=f"{agent}%"))
