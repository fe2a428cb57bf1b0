import asyncio

from wakeful.scheduler.due_times import DueTimes
from wakeful.state.types import Topic


async def test_subjects_come_once_each_at_their_earliest_time(store):
    due = DueTimes(store, Topic.READY, lambda tx: [("swept", 3)], 60)
    with due.listening():
        for subject, at in (("b", 9), ("a", 2), ("b", 1), ("a", 4), ("later", 11)):
            await store.write(lambda tx, subject=subject, at=at: tx.signal(Topic.READY, subject, at))
    await due.sweep()
    assert list(iter(lambda: due.pop_due(10), None)) == ["b", "a", "swept"]
    assert due.pop_due(11) == "later"


async def test_a_sweep_is_needed_after_its_interval_lost_signals_or_a_clock_set_back(store, clock):
    due = DueTimes(store, Topic.READY, lambda tx: [], 60)
    for jump in (60, -3600):
        await due.sweep()
        assert not due.needs_sweep()
        clock.advance(jump)
        assert due.needs_sweep()
    await due.sweep()
    with due.listening():
        await store.write(lambda tx: tx.signal(Topic.MISSED))
    await asyncio.wait_for(due.wait(), 5)
    assert due.needs_sweep()
