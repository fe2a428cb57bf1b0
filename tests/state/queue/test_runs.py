import asyncio

import pytest

from wakeful.state.db.transaction import RefusedError
from wakeful.state.queue import admin, definitions, inbox, journal, leases, runs
from wakeful.state.queue.batch import events_of
from wakeful.state.queue.inbox import Arrival, event_data
from wakeful.state.queue.leases import Capacity
from wakeful.state.queue.runs import Ending


@pytest.fixture(autouse=True)
async def _agent(store):
    await store.write(definitions.save, "a", "source", None)


async def send(store, **options):
    return await store.write(inbox.accept, Arrival("a", "hook", event_data("webhook", "hook", 0), **options))


async def claim(store, capacity=8, exclusive=False):
    return (await store.write(leases.claim, "node", "a", Capacity(capacity, exclusive), 64)).runs


def ids(rows):
    return [row.id for row in rows]


async def test_a_thread_goes_one_run_at_a_time_in_order(store):
    first, second, other = [(await send(store, thread=thread)).run_id for thread in "xxy"]
    claimed = await claim(store)
    assert ids(claimed) == [first, other]
    assert await claim(store) == []
    await store.write(runs.end, claimed[0], Ending("done"))
    assert ids(await claim(store)) == [second]


async def test_concurrency_counts_waiting_runs_only_when_exclusive(store):
    _, second = [(await send(store, thread=thread)).run_id for thread in "xy"]
    [run] = await claim(store, 1)
    assert await claim(store, 1) == []
    await store.write(runs.suspend, run, "approval", "shell", None, notify=True)
    assert await claim(store, 1, exclusive=True) == []
    assert ids(await claim(store, 1)) == [second]


async def test_a_repeat_gets_the_first_ids(store):
    first, again = await asyncio.gather(send(store, key="delivery"), send(store, key="delivery"))
    assert again == first._replace(repeat=True)


async def test_debouncing_joins_until_the_run_is_claimed(store, clock):
    batch = [await send(store, debounce=(5, 60)) for _ in range(3)]
    assert await claim(store) == []
    clock.advance(6)
    [run] = await claim(store)
    assert [event.id for event in await store.read(events_of, run.id)] == [sent.event_id for sent in batch]
    assert (await send(store, debounce=(5, 60))).run_id != run.id


async def test_overlap_skips_or_replaces(store):
    first = await send(store)
    assert (await send(store, overlap="skip")).fate == "skipped"
    replacement = await send(store, overlap="replace")
    assert (await store.read(runs.find, first.run_id)).status == "cancelled"
    assert ids(await claim(store)) == [replacement.run_id]


async def test_a_cancelled_run_refuses_its_stretch(store):
    await send(store)
    [run] = await claim(store)
    await store.write(admin.cancel, run.id)
    with pytest.raises(journal.LeaseLostError):
        await store.write(journal.extend, run, [], steps=0, seconds=0)


async def test_a_stretch_that_lost_its_run_can_neither_release_nor_fail_it(store):
    await send(store)
    [lost] = await claim(store)
    await store.write(leases.recover, all_others_dead=True)
    [held] = await claim(store)
    await store.write(leases.release, lost)
    await store.write(leases.fail, lost, "it broke down")
    run = await store.read(runs.find, held.id)
    assert (run.status, run.epoch) == ("running", held.epoch)


async def test_a_run_cut_off_five_times_fails_and_can_be_resumed(store):
    run_id = (await send(store)).run_id
    later = (await send(store)).run_id
    for _ in range(5):
        assert ids(await claim(store)) == [run_id]
        await store.write(leases.recover, all_others_dead=True)
    assert (await store.read(runs.find, run_id)).status == "failed"
    await store.write(admin.resume, run_id)
    assert ids(await claim(store)) == [run_id]
    assert (await store.read(runs.find, later)).status == "queued"


async def test_a_bad_write_fails_only_itself(store):
    def broken(tx):
        admin.pause(tx, "a", True)
        tx.execute("SELECT no_such_column FROM runs")

    good, bad, refused = await asyncio.gather(
        send(store), store.write(broken), store.write(admin.resume, "nothing"), return_exceptions=True
    )
    assert "no_such_column" in str(bad)
    assert isinstance(refused, RefusedError)
    assert ids(await claim(store)) == [good.run_id]
