"""Each check of the chaos command finds the damage that it is there for."""

import asyncio
import copy
from collections import defaultdict

import pytest

from benchmarks.chaos.audit import CHECKS, Audit
from benchmarks.chaos.launcher import Node
from benchmarks.chaos.load import unfinished
from benchmarks.chaos.owner import Owner
from benchmarks.chaos.provider import HangUp
from benchmarks.chaos.timing import excess_calls, is_explained
from benchmarks.chaos.traffic import deliver
from benchmarks.chaos.world import CAP, CappedSpend, Span, World
from support.home import until

EVENT = """INSERT INTO events (id, agent, trigger, kind, key, at, fate, run_id, data)
    SELECT id, agent, 'x', {kind}, {key}, at, fate, {run}, data FROM events WHERE kind = 'webhook' ORDER BY number"""
IN_THE_DATABASE = [
    ("events lost", "UPDATE events SET kind = 'manual' WHERE kind = 'after'"),
    ("events lost", "UPDATE events SET kind = 'manual' WHERE kind = 'subagent'"),
    ("events doubled", EVENT.format(kind="kind", key="key", run="run_id")),
    ("slots lost or fired twice", EVENT.format(kind="'every'", key="number / 100.0", run="NULL")),
    ("slots lost or fired twice", EVENT.format(kind="'every'", key="number * 100.0", run="NULL")),
    ("runs stranded", "UPDATE runs SET status = 'queued', ended_at = NULL WHERE agent = 'follower'"),
    ("runs with a wrong ending", "UPDATE runs SET result = 'something else'"),
    ("notes lost or written twice", "DELETE FROM revisions"),
    ("unpaired tool calls", "UPDATE journal SET kind = 'notice' WHERE kind = 'result'"),
    ("budgets passed", "UPDATE spend SET tokens = tokens - 1 WHERE scope = 'helper'"),
    ("budgets passed", "UPDATE spend SET tokens = tokens - 1 WHERE scope = ''"),
    ("calls booked in an outage", "UPDATE journal SET kind = 'fault' WHERE kind = 'summary'"),
    ("calls booked in an outage", "UPDATE journal SET kind = 'probe' WHERE kind = 'summary'"),
    ("integrity faults", "UPDATE spend SET held_tokens = 1"),
]


def damages_outside(world):
    """Return each check with a record of the world's or the provider's, and what to put in its place."""
    first, second = world.acknowledged.values()
    effects, sales = world.ledger.read_text(), world.provider.sales
    ticks = {first: ("every", "2027-01-01T00:00:00+00:00"), second: ("every", "2027-01-01T00:00:01+00:00")}
    return [
        ("events lost", "turned_away", [("orders", 0)]),
        ("files or ticks paid twice", "subjects", dict.fromkeys((first, second), ("watch", "inbox/1.txt"))),
        ("files or ticks paid twice", "subjects", ticks),
        ("schedules fallen silent", "ticking", Span(0, 60)),
        ("unsafe effects repeated", "ledger", f"{effects}pay {first}\n"),
        ("effects lost", "ledger", effects.replace(f"pay {first}\n", "")),
        ("effects lost", "dropped", {"inbox/1.txt"}),
        ("effects without approval", "ledger", f"{effects}refund unasked\n"),
        ("approvals of unread calls", "requests_read", set()),
        ("idempotency keys changed", "ledger", f"{effects}put {first} another-key\n"),
        ("recorded model calls bought again", "sales", [*sales, sales[0]]),
        ("threads out of order", "acknowledged", {"t-0": second, "t-1": first}),
        ("budgets passed", "capped_spend", CappedSpend(CAP + 1, {"today": CAP})),
        ("budgets passed", "capped_spend", CappedSpend(CAP + 1, {"today": CAP + 1, "tomorrow": 0})),
        ("calls booked in an outage", "hang_ups", [HangUp(1, "daemon", first, at) for at in range(3)]),
        ("calls booked in an outage", "probes_answered", 1),
        ("notifications lost or doubled", "notices", defaultdict(dict)),
    ]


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
        for check, sql in IN_THE_DATABASE:
            assert (await world.store.write(audit_after, world, sql)).findings[check], sql
        for check, record, value in (outside := damages_outside(world)):
            damaged = copy.copy(world)
            damaged.provider = copy.copy(world.provider)
            keeper = damaged if hasattr(world, record) else damaged.provider
            setattr(keeper, record, world.home.write("ledger", value) if record == "ledger" else value)
            assert (await world.store.read(Audit, damaged)).findings[check], (check, record)
    assert {check for check, *_ in IN_THE_DATABASE + outside} == set(CHECKS)


@pytest.mark.parametrize(
    ("gap", "explained"),
    [((95, 110), True), ((95, 130), True), ((95, 140), False), ((80, 105), False), ((106, 110), False)],
    ids=["within one", "within two", "ends too late", "begins too early", "near but apart"],
)
def test_an_absence_explains_only_the_gap_that_it_caused(gap, explained):
    assert is_explained(Span(*gap), [Span(100, 103), Span(120, 122)], lag=10) == explained


@pytest.mark.parametrize(
    ("calls", "excess"),
    [
        ([("a", f"job{n}", 0) for n in range(64)] + [("a", "job0", 1)] + [("a", None, at) for at in range(9)], 0),
        ([("a", f"job{n}", 0) for n in range(8)] + [("a", f"job{n}", 1) for n in range(8)], 7),
        ([("a", f"job{n}", n) for n in range(8)], 3),
        ([(daemon, f"job{n}", at) for at, daemon in enumerate("abcdef") for n in range(8)], 0),
    ],
    ids=["in flight, one more try and probes", "each run tries again", "new runs go on trying", "restarts"],
)
def test_calls_beyond_those_in_flight_are_counted(tmp_path, model, calls, excess):
    world = World(tmp_path, model, None, seed=1)
    world.provider.hang_ups = [HangUp(1, *call) for call in calls]
    assert len(list(excess_calls(world))) == excess
