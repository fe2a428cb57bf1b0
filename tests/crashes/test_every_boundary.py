"""An order goes through every kind of step, and the daemon is killed at each point on the way in turn."""

import asyncio
import itertools
from functools import partial

import pytest

from benchmarks.chaos.audit import Audit
from benchmarks.chaos.launcher import Node
from benchmarks.chaos.load import unfinished
from benchmarks.chaos.owner import Owner
from benchmarks.chaos.patches import die_at, drop_intents
from benchmarks.chaos.traffic import deliver
from benchmarks.chaos.world import World
from support.home import until
from wakeful.state.queue import leases

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def lapse(tx):
    """Stands for the wait until a dead node's leases have run out, which tests/nodes covers."""
    leases.recover(tx, all_others_dead=True)
    tx.execute("UPDATE outbox SET due_at = :now WHERE status = 'sending'", now=tx.now)


async def crash_everywhere(world, *patches):
    """Each order gets one point further than the last, until one is done before its point comes."""
    countdown = world.home.path / "countdown"

    async def is_over():
        done = sending.done() and not await world.store.read(unfinished)
        return done or not node.process.is_alive()

    async with world.opened():
        owner = asyncio.create_task(Owner(world, timeout=0.2).run(pause=0.02))
        with Node(world.home.path, patch=partial(die_at, countdown, *patches)) as node:
            await node.ready()
            for point in itertools.count():
                world.home.write("draft", str(point)).rename(countdown)
                sending = asyncio.create_task(deliver(world, [node.url], "orders", f"t-{point}", "t"))
                await until(is_over, timeout=60)
                if node.process.is_alive():
                    break
                if world.store.database.postgres:
                    await world.store.write(lapse)
                node.start()
                await node.ready()
                await until(is_over, timeout=60)
        owner.cancel()
        return point, await world.store.read(Audit, world)


async def test_a_crash_at_any_point_changes_no_result_note_or_effect(tmp_path, model, database_url):
    points, audit = await crash_everywhere(World(tmp_path, model, database_url, seed=1))
    assert {check: cases for check, cases in audit.findings.items() if cases} == {}
    assert points > 60 and audit.count("summary") == points + 1
    assert audit.count("result", "unknown") >= 8 and audit.count("cut", "tokens") >= 8


async def test_without_the_intent_record_each_unsafe_effect_is_repeated(tmp_path, model):
    _, audit = await crash_everywhere(World(tmp_path, model, None, seed=1), drop_intents)
    assert {tool for tool, _ in audit.findings["unsafe effects repeated"]} == {"pay", "refund", "then"}
