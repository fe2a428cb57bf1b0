"""APScheduler holds the schedules, and follows Wakeful's clock without help from the test."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from support.clock import MovableClock
from support.home import until
from wakeful.triggers.schedule.source import ScheduleSource

NOON = datetime(2027, 3, 1, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def clock():
    clock = MovableClock()
    clock.advance(NOON - time.time())
    return clock


def jobs(rig):
    """Each job's id, with its next run as a time of day on Wakeful's clock."""
    offset = rig.store.clock.now() - time.time()
    return {
        job.id: f"{datetime.fromtimestamp(round(job.next_run_time.timestamp() + offset), UTC):%H:%M:%S}"
        for job in rig.service.source(ScheduleSource).scheduler.get_jobs()
    }


async def test_agents_with_one_schedule_share_a_job_and_a_reload_changes_the_jobs(rig):
    hourly = [rig.agent({"cron": "0 * * * *"}, name=f"a{number}") for number in range(3)]
    await rig.start(*hourly, rig.agent({"cron": "30 14 * * *"}))
    await until(lambda: jobs(rig) == {"0 * * * * UTC": "13:00:00", "30 14 * * * UTC": "14:30:00"})
    await rig.reload(*hourly[:2], rig.agent({"cron": "45 14 * * *"}))
    await until(lambda: jobs(rig) == {"0 * * * * UTC": "13:00:00", "45 14 * * * UTC": "14:45:00"})
    rig.store.clock.advance(3600)
    assert [event.agent for event in await rig.until_events(2)] == ["a0", "a1"]
    await until(lambda: jobs(rig)["0 * * * * UTC"] == "14:00:00")


async def test_nothing_fires_while_apscheduler_has_no_job(rig):
    await rig.start(rig.agent({"every": "1s"}))
    await until(lambda: jobs(rig))
    rig.service.source(ScheduleSource).scheduler.remove_all_jobs()
    await asyncio.sleep(1.3)
    assert rig.events() == []


async def test_a_job_that_runs_early_because_the_clock_was_set_back_runs_again(rig):
    await rig.start(rig.agent({"at": "2027-03-01T12:00:02"}, {"every": "2s"}))
    rig.store.clock.advance(-0.7)
    events = await rig.until_events(2)
    assert sorted(event.kind for event in events[:2]) == ["at", "every"]
    assert all(event.at >= float(event.key) - 0.001 for event in events)


async def test_a_time_beyond_the_last_date_is_still_scheduled(rig):
    await rig.start(rig.agent({"at": "8999-12-31T23:00", "jitter": "3000y"}))
    assert len(await until(lambda: jobs(rig))) == 1
