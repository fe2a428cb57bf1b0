import asyncio
import random
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from support.clock import MovableClock
from wakeful.state.queue import admin


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def clock():
    return MovableClock(frozen_at=at("2027-03-01T08:29:00Z"))


def fates(rig):
    return [(event.data["time"][11:19], event.fate) for event in rig.events()]


async def restart(rig, seconds, *agents):
    await rig.stop()
    rig.store.clock.advance(seconds)
    await rig.start(*agents)
    await rig.pass_time(0)


@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("15 6 * * 7", "UTC", "2028-05-01T00:00Z", "2028-05-07T06:15Z 2028-05-14T06:15Z"),
        ("15 6 * * SAT-SUN", "UTC", "2028-05-01T00:00Z", "2028-05-06T06:15Z 2028-05-07T06:15Z"),
        ("0 0 2 * fri", "UTC", "2028-05-01T00:00Z", "2028-05-02T00:00Z 2028-05-05T00:00Z"),
        ("0 0 */2 * fri", "UTC", "2028-05-01T00:00Z", "2028-05-05T00:00Z 2028-05-19T00:00Z"),
        ("@Weekly", "asia/tokyo", "2028-05-01T00:00Z", "2028-05-06T15:00Z 2028-05-13T15:00Z"),
        ("0 0 29 2 *", "UTC", "2028-05-01T00:00Z", "2032-02-29T00:00Z 2036-02-29T00:00Z"),
        ("10,40 2 * * *", "Europe/Paris", "2028-03-25T12:00Z", "2028-03-26T01:00Z 2028-03-27T00:10Z"),
        ("40 2 * * *", "Europe/Paris", "2028-10-28T12:00Z", "2028-10-29T00:40Z 2028-10-30T01:40Z"),
        ("40 2 * * *", "Europe/Paris", "2028-10-29T01:10Z", "2028-10-30T01:40Z"),
        ("40 * * * *", "Europe/Paris", "2028-10-29T00:00Z", "2028-10-29T00:40Z 2028-10-29T01:40Z"),
        ("*/30 2 29 10 *", "Europe/Paris", "2028-01-01T00:00Z", "2028-10-29T00:00Z 2028-10-29T00:30Z"),
        ("10 * * * *", "Australia/Lord_Howe", "2028-04-01T14:00Z", "2028-04-01T14:10Z 2028-04-01T15:40Z"),
        ("40 * * * *", "Australia/Lord_Howe", "2028-04-01T14:20Z", "2028-04-01T14:40Z 2028-04-01T15:10Z"),
    ],
)
async def test_cron_as_debian_reads_it(rig, cron, zone, after, expected):
    agent = rig.agent({"cron": cron, "timezone": zone})
    fires = await rig.store.read(agent.next_fires, at(after), len(expected.split()))
    assert [fire.at for fire in fires] == [at(text) for text in expected.split()]


async def test_a_tick_in_downtime_runs_late_once_and_a_restart_fires_nothing(rig):
    agent = rig.agent({"cron": "30 8,21 * * *"})
    await rig.start(agent)
    await restart(rig, 120, agent)
    await restart(rig, 8 * 3600, agent)
    assert fates(rig) == [("08:30:00", "accepted")]
    assert rig.events()[0].reason == "run late by 1m"


@pytest.mark.parametrize(
    ("catch_up", "expected"),
    [("latest", ["missed", "missed", "accepted"]), ("all", ["accepted"] * 3), ("none", ["missed"] * 3)],
)
async def test_catch_up(rig, catch_up, expected):
    agent = rig.agent({"every": "10s", "catch_up": catch_up})
    await rig.start(agent)
    await restart(rig, 35, agent)
    assert fates(rig) == list(zip(["08:29:10", "08:29:20", "08:29:30"], expected, strict=True))


async def test_a_year_of_missed_seconds_is_one_event(rig):
    agent = rig.agent({"every": "1s", "catch_up": "all"})
    await rig.start(agent)
    await restart(rig, 365 * 86400, agent)
    missed, *ran = rig.events()
    assert (missed.fate, missed.data["body"]["count"], len(ran)) == ("missed", 365 * 86400 - 100, 100)
    assert missed.reason.startswith("31,535,900 slots from 2027-03-01T08:29:01+00:00 to ")


@pytest.mark.parametrize(
    ("overlap", "statuses"), [("skip", ["queued"]), ("queue", ["queued"] * 2), ("replace", ["cancelled", "queued"])]
)
async def test_overlap(rig, overlap, statuses):
    await rig.start(rig.agent({"every": "1m", "overlap": overlap}))
    await rig.pass_time(60)
    await rig.pass_time(60)
    assert [run.status for run in rig.runs()] == statuses
    assert len(rig.events()) == 2


async def test_at_fires_once_and_a_long_past_one_is_missed(rig):
    agent = rig.agent({"at": "2027-03-01T09:30"}, {"at": "2020-01-01 10:00"}, zone="Europe/Berlin")
    await rig.start(agent)
    await rig.pass_time(60)
    await restart(rig, 60, agent)
    assert fates(rig) == [("09:00:00", "missed"), ("08:30:00", "accepted")]


async def test_a_named_at_that_is_moved_to_a_time_just_past_runs_once(rig):
    await rig.start(rig.agent({"at": "2027-03-01T12:00", "name": "once"}))
    for _ in range(2):
        await restart(rig, 600, rig.agent({"at": "2027-03-01T08:35", "name": "once"}))
        await rig.pass_time(1)
        await rig.reload()
    assert fates(rig) == [("08:35:00", "accepted")]


async def test_a_clock_set_back_doubles_nothing(rig):
    agent = rig.agent({"cron": "* * * * *", "overlap": "queue"})
    await rig.start(agent)
    await rig.pass_time(60)
    await restart(rig, -3600, agent)
    await rig.pass_time(3600)
    await rig.pass_time(60)
    assert fates(rig) == [("08:30:00", "accepted"), ("08:31:00", "accepted")]


async def test_a_paused_agent_skips_its_ticks(rig):
    await rig.start(rig.agent({"every": "1m"}))
    await rig.store.write(admin.pause, "a", True)
    await rig.pass_time(60)
    assert [(event.fate, event.reason) for event in rig.events()] == [("skipped", "the agent is paused")]


async def test_a_trigger_put_back_or_changed_replays_no_gap(rig):
    hourly = rig.agent({"name": "x", "cron": "0 * * * *"})
    await rig.start(hourly)
    await restart(rig, 60)
    await restart(rig, 86400, hourly)
    await restart(rig, 1200, rig.agent({"name": "x", "cron": "* * * * *"}))
    assert rig.events() == []


async def test_reordering_keeps_cursors_and_next_counts_from_the_first_load(rig):
    triggers = [{"every": "10m"}, {"cron": "35 8 * * *"}]
    await rig.start(rig.agent(*triggers))
    await restart(rig, 100, agent := rig.agent(*reversed(triggers)))
    fires = await rig.store.read(agent.next_fires, rig.store.clock.now(), 3)
    assert [fire.at for fire in fires] == [at(f"2027-03-01T08:{minute}Z") for minute in (35, 39, 49)]
    assert fires[0].trigger.describe(agent.zone) == "At 08:35 every day (UTC)"


async def test_jitter_fires_when_next_says(rig):
    await rig.start(agent := rig.agent({"cron": "30 8 * * *", "jitter": "10m"}))
    (fire,) = await rig.store.read(agent.next_fires, rig.store.clock.now(), 1)
    assert at("2027-03-01T08:30Z") < fire.at < at("2027-03-01T08:40Z")
    await rig.pass_time(fire.at - rig.store.clock.now() - 0.01)
    assert rig.events() == []
    await rig.pass_time(0.02)
    assert [(event.fate, event.reason) for event in rig.events()] == [("accepted", None)]


@pytest.mark.parametrize("clock", [MovableClock()])
async def test_a_job_runs_by_itself_in_real_time(rig):
    await rig.start(rig.agent({"every": "1s"}))
    assert [event.fate for event in await rig.until_events(2, timeout=10)] == ["accepted", "skipped"]


def wall_minutes(start, end, zone):
    for minute in range(int(start // 60) + 1, int(end // 60) + 1):
        yield minute * 60, datetime.fromtimestamp(minute * 60, zone)


def daily_ticks(start, end, zone, hour, minute):
    """The first moment of each day at which the wall clock has reached the time."""
    firsts = {}
    for moment, wall in wall_minutes(start - 86400, end, zone):
        if (wall.hour, wall.minute) >= (hour, minute):
            firsts.setdefault(wall.date(), moment)
    return [moment for moment in firsts.values() if moment > start]


@pytest.mark.parametrize("seed", range(8))
async def test_every_tick_is_accounted_for_exactly_once(rig, other_node, seed):
    random_ = random.Random(seed)
    zone, change = [
        ("Europe/Berlin", "2027-03-28"),
        ("Europe/Berlin", "2027-10-31"),
        ("America/New_York", "2027-11-07"),
        ("Australia/Lord_Howe", "2027-04-04"),
    ][seed % 4]
    clock, minute, period = rig.store.clock, random_.randrange(60), random_.randrange(300, 4000)
    clock.advance(at(f"{change}T00:00Z") - 86400 - random_.randrange(9999) - clock.now())
    start, hour = clock.now(), random_.choice([1, 2])
    schedules = {
        "daily": {"cron": f"{minute} {hour} * * *"},
        "often": {"cron": "*/20 * * * *"},
        "every": {"every": period},
    }
    triggers = [
        {
            "name": name,
            "catch_up": random_.choice(["latest", "all", "none"]),
            "jitter": random_.choice([0, 2000]),
            **when,
        }
        for name, when in schedules.items()
    ]
    agent = rig.agent(*triggers, zone=zone)
    for node in (rig, other_node):
        await node.start(agent)
    end = start
    while end < start + 2.5 * 86400:
        if random_.random() < 0.15:
            await other_node.stop()
            await restart(rig, random_.expovariate(1 / 20000), agent)
            await other_node.start(agent)
        else:
            clock.advance(random_.uniform(-2000, 7000))
            await asyncio.gather(rig.fire_due(), other_node.fire_due())
        end = max(end, clock.now())
    await rig.pass_time(end + 2000 - clock.now())
    last = clock.now()

    expected = {
        "daily": daily_ticks(start, last, ZoneInfo(zone), hour, minute),
        "often": [moment for moment, wall in wall_minutes(start, last, ZoneInfo(zone)) if wall.minute % 20 == 0],
        "every": list(range(int(start) + period, int(last) + 1, period)),
    }
    for name, ticks in expected.items():
        accounted = Counter()
        for event in rig.events():
            if event.trigger == name and (span := event.data.get("body")):
                inside = [tick for tick in ticks if at(span["first"]) <= tick <= at(span["last"])]
                assert len(inside) == span["count"]
                accounted.update(inside)
            elif event.trigger == name:
                accounted[at(event.data["time"])] += 1
        assert set(accounted.values()) == {1}
        assert {tick for tick in ticks if tick <= end} <= accounted.keys() <= set(ticks)
