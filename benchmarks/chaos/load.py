"""Keeps the daemons at work while faults are made, and then brings the work to an end."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from wakeful.state.db.transaction import Tx

from .agents import AMPLE
from .edits import set_glob
from .launcher import Node
from .owner import Owner
from .traffic import Traffic
from .world import GLOBS, TICK, CappedSpend, Span, World

LONGEST_WIND_DOWN = 180


def unfinished(tx: Tx) -> int:
    """Count the runs and messages that are still owed, apart from runs that wait for another day's budget."""
    runs = tx.value(
        """SELECT COUNT(*) FROM runs WHERE (ended_at IS NULL OR reason = 'interrupted' AND parent IS NULL)
        AND NOT (status = 'waiting' AND detail LIKE :spent)""",
        spent="%used up for today",
    )
    return runs + tx.value("SELECT COUNT(*) FROM outbox WHERE due_at IS NOT NULL AND status != 'held'")


@contextlib.asynccontextmanager
async def under_load(world: World, nodes: list[Node], owner: Owner, threads: int) -> AsyncIterator[None]:
    """Whatever is not finished a while after the block has ended, the audit finds."""
    for node in nodes:
        await node.ready()
    world.ticking, traffic = Span(), Traffic(world, nodes, threads)
    async with asyncio.TaskGroup() as group:
        observers = group.create_task(owner.run()), group.create_task(_watch_ticks(world))
        sending = group.create_task(traffic.run())
        yield
        traffic.flowing = False
        await sending
        await _wind_down(world)
        for observer in observers:
            observer.cancel()


async def _watch_ticks(world: World) -> None:
    """Note when each new tick is stored."""
    latest = None
    while True:
        number = await world.store.read(lambda tx: tx.value("SELECT MAX(number) FROM events WHERE kind = 'every'"))
        if number != latest:
            latest = number
            world.ticks_seen.append(time.time())
        await asyncio.sleep(0.5)


async def _wind_down(world: World) -> None:
    """Let `filer` see all its files, stop the schedules, and at last give `capped` the budget to finish."""
    began = time.time()
    set_glob(world, GLOBS[-1])
    while not any(seen > began for seen in world.ticks_seen) and time.time() < began + TICK + world.lag + 1:
        await asyncio.sleep(0.1)
    world.ticking.end = time.time()
    world.agents["clock"].has_triggers = False
    world.agents["clock"].save()

    def has_all_files() -> bool:
        return world.dropped <= {path for _, path in list(world.provider.subjects.values())}

    await _until_quiet(world, unfinished, began + LONGEST_WIND_DOWN, has_all_files)
    world.capped_spend = await world.store.read(capped_spend, world)
    world.agents["capped"].keys["budget"] = AMPLE
    world.agents["capped"].save()
    await _until_quiet(world, _open_runs, max(began + LONGEST_WIND_DOWN, time.time() + 30))


def capped_spend(tx: Tx, world: World) -> CappedSpend:
    billed = world.provider.billed["capped"]
    sql = "SELECT day, SUM(tokens + held_tokens) FROM spend WHERE scope = 'capped' GROUP BY day"
    return CappedSpend(billed, dict(tx.rows(sql)))


def _open_runs(tx: Tx) -> int:
    return unfinished(tx) + tx.value("SELECT COUNT(*) FROM runs WHERE ended_at IS NULL")


async def _until_quiet(
    world: World, count_owed: Callable[[Tx], int], deadline: float, is_complete: Callable[[], bool] = lambda: True
) -> None:
    quiet = 0
    while quiet < 4 and time.time() < deadline:
        await asyncio.sleep(0.25)
        quiet = quiet + 1 if is_complete() and not await world.store.read(count_owed) else 0
