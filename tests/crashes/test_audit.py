"""Each check of the chaos command finds the damage that it is there for."""

import asyncio
import copy
from collections import defaultdict

from benchmarks.chaos.audit import CHECKS, Audit
from benchmarks.chaos.launcher import Node
from benchmarks.chaos.traffic import Owner, deliver, unfinished
from benchmarks.chaos.world import World
from support.home import until

EVENT = """INSERT INTO events (id, agent, trigger, kind, key, at, fate, run_id, data)
    SELECT id, agent, 'x', {kind}, {key}, at, fate, {run}, data FROM events WHERE kind = 'webhook' ORDER BY number"""
IN_THE_DATABASE = {
    "events lost": "UPDATE events SET kind = 'manual' WHERE kind = 'after'",
    "events doubled": EVENT.format(kind="kind", key="key", run="run_id"),
    "slots lost or fired twice": EVENT.format(kind="'every'", key="number / 100.0", run="NULL"),
    "runs with a wrong ending": "UPDATE runs SET result = 'something else'",
    "notes lost or written twice": "DELETE FROM revisions",
    "unpaired tool calls": "UPDATE journal SET kind = 'notice' WHERE kind = 'result'",
    "budgets passed": "UPDATE spend SET tokens = tokens - 1",
    "integrity faults": "UPDATE spend SET held_tokens = 1",
}


def damages_outside(world):
    """For each check, a record of the world's and what to put in its place."""
    first, second = world.acknowledged.values()
    effects = world.ledger.read_text()
    return {
        "unsafe effects repeated": ("ledger", f"{effects}pay {first}\n"),
        "effects lost": ("ledger", effects.replace(f"pay {first}\n", "")),
        "effects without approval": ("ledger", f"{effects}refund unasked\n"),
        "idempotency keys changed": ("ledger", f"{effects}put {first} another-key\n"),
        "recorded model calls bought again": ("sales", [*world.sales, world.sales[0]]),
        "threads out of order": ("acknowledged", {"t-0": second, "t-1": first}),
        "notifications lost or doubled": ("notices", defaultdict(set)),
    }


def audit_after(tx, world, sql):
    tx.execute("SAVEPOINT undamaged")
    tx.execute(sql)
    audit = Audit(tx, world)
    tx.execute("ROLLBACK TO undamaged")
    return audit


async def test_every_check_can_fail(tmp_path, model):
    async def all_done():
        return not await world.store.read(unfinished)

    world = World(tmp_path, model, None, seed=1)
    async with world.opened():
        with Node(world.home.path) as node:
            owner = asyncio.create_task(Owner(world, 0).run())
            for key in ("t-0", "t-1"):
                await deliver(world, [node.url], "orders", key, "t")
            await until(all_done)
            owner.cancel()
        assert not any((await world.store.read(Audit, world)).findings.values())
        for check, sql in IN_THE_DATABASE.items():
            assert (await world.store.write(audit_after, world, sql)).findings[check], check
        for check, (record, value) in (outside := damages_outside(world)).items():
            damaged = copy.copy(world)
            setattr(damaged, record, world.home.write("ledger", value) if record == "ledger" else value)
            assert (await world.store.read(Audit, damaged)).findings[check], check
    assert {*IN_THE_DATABASE, *outside} == set(CHECKS)
