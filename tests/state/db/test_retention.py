import asyncio

import pytest

from support.run_states import begin, column, finish, hand_in, wait_for_owner
from wakeful.scheduler.daemon.pruner import Pruner
from wakeful.state.db import retention
from wakeful.state.memory import notes, thread_state
from wakeful.state.memory.collections import Collection
from wakeful.state.outbox import messages, subscriptions
from wakeful.state.queries import metrics
from wakeful.state.queue import admin, inbox, journal, runs
from wakeful.state.queue.entries import (
    PromptEntry,
)
from wakeful.state.queue.inbox import Arrival, event_data
from wakeful.state.queue.options import RunOptions
from wakeful.state.queue.runs import Ending
from wakeful.state.types import CollectionKind

DAY = 86400
RETENTION = 30 * DAY


@pytest.fixture
def prune(store, clock):
    async def prune(after=RETENTION + 1, keeps_history=True):
        clock.advance(after)
        await store.write(lambda tx: tx.execute("DELETE FROM clock_marks"))  # The time has passed with no gap.
        await Pruner(store, lambda: RETENTION, lambda agent: keeps_history).prune()
        return await column(store, "SELECT id FROM runs ORDER BY number")

    return prune


def filtered(tx):
    return inbox.accept(tx, Arrival("a", "hook", event_data("webhook", "hook", 0), fate="filtered")).event_id


def prompted(tx, setup, conversation=None, **options):
    run = begin(tx, **options)
    journal.save_snapshot(tx, setup, "{}")
    journal.append(tx, run, PromptEntry(snapshot=setup, text="Work."))
    journal.extend(tx, run, [], steps=1, seconds=1)
    journal.mark_prompt(tx, run, 0, conversation)
    runs.end(tx, run, Ending("done"))
    return run.id


async def test_what_is_old_goes_and_the_rest_stays(store, clock, prune):
    many = 2 * retention.BATCH + 1
    await store.write(lambda tx: [(finish(tx, thread=f"t{number}"), filtered(tx)) for number in range(many)])
    await store.write(finish)
    waiting = await store.write(wait_for_owner, thread="t0")
    await store.write(
        notes.write, Collection(CollectionKind.THREAD_NOTES, "a", "t1"), notes.draft("Rule", "Never on a Friday.")
    )
    await store.write(thread_state.write, "a", "t1", "seen", "7")
    clock.advance(2 * DAY)
    recent, event = await store.write(finish, thread="t2"), await store.write(filtered)
    assert await prune(RETENTION - DAY) == [waiting, recent]
    assert await column(store, "SELECT COALESCE(run_id, id) FROM events ORDER BY number") == [waiting, recent, event]
    assert await column(store, "SELECT kind FROM journal ORDER BY run") == ["wait", "end"]
    assert await column(store, "SELECT key FROM threads ORDER BY key") == ["main", "t0", "t2"]
    assert await column(store, "SELECT text FROM passages") == ["Never on a Friday."]
    assert await column(store, "SELECT value FROM thread_state") == ["7"]


async def test_files_go_with_their_run_once_its_messages_have_left(store, prune):
    await store.write(subscriptions.update, [("a", "done", "MAIL")], [])
    run_id = await store.write(hand_in, {"ledger.csv": b"1"})
    assert await prune() == [run_id]
    assert await column(store, "SELECT content FROM run_files") == [b"1"]
    await store.write(messages.record_attempt, await store.write(messages.claim, "MAIL", 1), "sent")
    assert await prune() == await column(store, "SELECT content FROM run_files") == []


async def test_a_conversation_that_goes_on_is_kept_with_its_setups(store, prune):
    await store.write(prompted, "earlier", conversation=1)
    kept = [await store.write(prompted, setup, conversation=2) for setup in ("shared", "own")]
    await store.write(prompted, "shared", thread="other")
    assert await prune() == kept
    assert await column(store, "SELECT digest FROM setups ORDER BY digest") == ["own", "shared"]


@pytest.mark.parametrize("keeps_history", [False, None], ids=["fresh", "removed"])
async def test_a_conversation_that_will_not_go_on_is_pruned_as_a_whole(store, clock, prune, keeps_history):
    first = await store.write(prompted, "s", conversation=1, thread="t")
    clock.advance(2 * DAY)
    second = await store.write(prompted, "s", conversation=1, thread="t")
    assert await prune(RETENTION - DAY, keeps_history) == [first, second]
    assert await prune(2 * DAY, keeps_history) == []
    assert await column(store, "SELECT key FROM threads") == []


async def test_numbers_are_not_used_again_and_so_counters_go_on(store, clock, prune):
    await store.write(lambda tx: (finish(tx), filtered(tx)))
    mark = await store.read(metrics.current_watermark)
    assert await prune() == []
    await store.write(lambda tx: (finish(tx), filtered(tx), filtered(tx)))
    clock.advance(10)
    counted = await store.read(metrics.increments_since, mark)
    assert sum(row.events for row in counted.events) == len(await column(store, "SELECT id FROM events"))
    assert await column(store, "SELECT number FROM runs") == [2]


async def test_a_clock_that_leaps_ahead_prunes_nothing_until_it_has_lasted_a_day(store, clock):
    run_id, pruner = await store.write(finish), Pruner(store, lambda: RETENTION)
    for seconds, left in [(0, [run_id]), (365 * DAY, [run_id]), *[(3600, [run_id])] * 23, (3700, [])]:
        clock.advance(seconds)
        await pruner.prune()
        assert await column(store, "SELECT id FROM runs") == left


async def test_sub_agents_go_only_with_the_run_they_worked_for(store, prune):
    parent = await store.write(begin)
    child = await store.write(
        prompted, "s", conversation=2, thread="own", parent=parent.id, options=RunOptions(parent_call="1.0")
    )
    assert await prune() == [parent.id, child]
    await store.write(runs.end, parent, Ending("failed"))
    assert await prune(DAY) == [parent.id, child]
    assert await prune() == []
    assert await column(store, "SELECT key FROM threads") == ["main"]


async def test_a_run_stays_until_its_messages_have_left(store, prune):
    await store.write(subscriptions.update, [("a", "done", "after:b")], [])
    run_id = await store.write(finish)
    assert await prune() == [run_id]
    await store.write(messages.record_attempt, await store.write(messages.claim, "after:b", 5), "sent")
    assert await prune(0) == []
    assert await column(store, "SELECT number FROM outbox") == []


async def test_what_is_taken_up_again_during_a_pass_stays(store, clock):
    run_id = await store.write(finish, "failed")
    await store.write(journal.save_snapshot, "revived", "{}")
    clock.advance(10)
    now = clock.now()
    [found], unused = await store.read(retention.old_runs, now, None), await store.read(retention.unused_snapshots)
    assert unused == ["revived"]
    await store.write(admin.resume, run_id)
    later = await store.write(prompted, "revived", thread="other")
    await store.write(retention.prune_runs, [found.number], now)
    await store.write(retention.prune_snapshots, unused, now)
    assert await column(store, "SELECT id FROM runs ORDER BY number") == [run_id, later]
    assert await column(store, "SELECT digest FROM setups") == ["revived"]


async def test_receipts_last_a_week_however_short_the_retention(store, clock):
    await store.write(
        lambda tx: tx.execute("INSERT INTO receipts (writer, batch, at) VALUES ('gone', 1, :t)", t=tx.now)
    )
    for days, kept in [(6, True), (2, False)]:
        clock.advance(days * DAY)
        await store.write(lambda tx: tx.execute("DELETE FROM clock_marks"))
        await Pruner(store, lambda: 1).prune()
        assert ("gone" in await column(store, "SELECT writer FROM receipts")) == kept


async def test_the_service_prunes_again_and_again(store, clock):
    upkeep = Pruner(store, lambda: 60)
    await upkeep.start()
    for _ in range(2):
        await store.write(finish)
        async with asyncio.timeout(20):
            while await column(store, "SELECT id FROM runs"):
                clock.advance(61)
                await asyncio.sleep(0.02)
    await upkeep.close()
