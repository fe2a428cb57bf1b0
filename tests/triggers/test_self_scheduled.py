import asyncio
import json
from zoneinfo import ZoneInfo

import pytest

from support.clock import MovableClock
from wakeful.agents.tools.base import Context, ToolError
from wakeful.agents.tools.schedule import schedule_tool
from wakeful.state.db.transaction import RefusedError
from wakeful.state.queue import runs
from wakeful.state.triggers import scheduled_runs


@pytest.fixture
def clock():
    return MovableClock(frozen_at=1_800_000_000)  # 2027-01-15T08:00Z


class Harness:
    def __init__(self, run):
        self.run, self.staged, self.scrub = run, [], str

    def stage(self, *change):
        self.staged.append(change)


@pytest.fixture
async def schedule(rig):
    await rig.start()
    run = await rig.store.read(runs.find, await rig.store.write(runs.enqueue, "a", "t", "manual", depth=10))
    tool = schedule_tool(rig.store, ZoneInfo("Europe/Berlin"))

    async def call(**arguments):
        harness = Harness(run)
        result = await tool.run(tool.validate(arguments), Context("t", rig.folder, "key", harness))
        for change in harness.staged:
            await rig.store.write(*change)
        return result

    return call


async def test_a_wake_outlives_a_restart_and_wakes_its_thread_once(rig, other_node, schedule):
    await schedule(key="k", at="1h", prompt="first")
    assert "- k: 2027-01-15T11:00:00+01:00" in await schedule(key="k", at="2027-01-15T11:00", prompt="Look again")
    await rig.start()
    await other_node.start()
    await rig.pass_time(7199)
    assert rig.events() == []
    rig.store.clock.advance(1)
    await rig.until_events(1)
    await asyncio.gather(rig.pass_time(9999), other_node.pass_time(0))
    (_, run) = rig.runs()
    assert run.thread == "t" and "Look again" in json.loads(run.options)["prompt"]


async def test_the_agent_and_the_owner_cancel(rig, schedule):
    await schedule(key="one", at=60)
    await schedule(key="two", at="in 2 minutes")
    assert await schedule(key="one", at="") == "Cancelled 'one'.\nPending wakes:\n- two: 2027-01-15T09:02:00+01:00"
    assert await rig.store.write(scheduled_runs.cancel, "a", "two") == 1
    with pytest.raises(RefusedError, match="no pending wake"):
        await rig.store.write(scheduled_runs.cancel, "a", "two")
    await rig.pass_time(999)
    assert rig.events() == []


@pytest.mark.parametrize("at", ["tomorrow", "2020-01-01T00:00", "9999-01-01", "99999999d", "-5"])
async def test_a_time_that_cannot_be_meant_is_refused(schedule, at):
    with pytest.raises(ToolError, match="`at`"):
        await schedule(key="k", at=at)


async def test_wakes_are_capped_in_number_and_put_off_past_the_rate(rig, schedule):
    for number in range(scheduled_runs.MAX_PENDING):
        await schedule(key=str(number), at="1s")
    with pytest.raises(ToolError, match="at most 100"):
        await schedule(key="more", at="1s")
    await rig.pass_time(1)
    assert len(rig.events()) == scheduled_runs.MAX_FIRES
    for _ in range(4):
        await rig.pass_time(scheduled_runs.RATE_WINDOW)
    assert len({event.data["body"]["key"] for event in rig.events()}) == len(rig.events()) == scheduled_runs.MAX_PENDING
