"""No edit of a schedule, a webhook or a pre-check repeats or loses anything. `files/test_edits.py` covers watches."""

from datetime import datetime

import pytest

from support.clock import MovableClock
from wakeful.state.common.secrets import Secrets
from wakeful.state.queue import inbox, prechecks, renaming, runs
from wakeful.triggers.routing import route
from wakeful.triggers.webhook.endpoints import endpoints_by_path

HOOK = {"webhook": "token", "secret_env": "HOOK"}
POLLER = {"every": "1h", "when": "./feed.sh", "overlap": "queue"}
on_postgres = pytest.mark.parametrize(
    "database_url", [pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True
)


@pytest.fixture
def clock():
    return MovableClock(frozen_at=datetime.fromisoformat("2027-03-01T08:29:00Z").timestamp())


def ticks(rig):
    return [(event.data["time"][11:16], event.fate) for event in rig.events()]


async def restart(rig, seconds, *agents, **others):
    await rig.stop()
    rig.store.clock.advance(seconds)
    await rig.start(*agents, **others)
    await rig.pass_time(0)


async def deliver(rig, agent, index=0, key=None, body=None):
    """Store an event of one of the agent's triggers, as its source would."""
    agent, trigger = rig.served(agent), agent.triggers[index]
    data = inbox.event_data(trigger.kind, trigger.identity, 0, body=body)
    return await rig.store.write(inbox.accept, route(agent, trigger, data, key=key))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"cron": "30 8 * * *"}, {"cron": "30 8 * * *", "name": "x"}),
        ({"cron": "30 8 * * mon-fri", "name": "x"}, {"cron": "30 08 * * 1-5", "name": "x"}),
        ({"cron": "30 8 * * *", "name": "x"}, {"cron": "30 9 * * *", "timezone": "Europe/Berlin"}),
        ({"every": "1m"}, {"every": "60s", "name": "x"}),
        ({"at": "2027-03-01T08:30"}, {"at": "2027-03-01T08:30", "name": "x"}),
        ({"at": "2027-03-01T08:30", "name": "x"}, {"at": "2027-03-01T09:30+01:00"}),
    ],
)
@pytest.mark.parametrize("name", ["a", "renamed"])
@pytest.mark.parametrize("has_fired", [False, True])
async def test_a_tick_fires_once_across_an_edit(rig, before, after, name, has_fired):
    await rig.start(rig.agent(before))
    await rig.pass_time(60 if has_fired else 0)
    await restart(rig, 20 if has_fired else 80, rig.agent(after, name=name))
    await rig.pass_time(20)
    assert ticks(rig) == [("08:30", "accepted")]


async def test_a_changed_schedule_owes_the_ticks_that_it_has_kept(rig):
    await rig.start(rig.agent({"cron": "32,34 8 * * *"}))
    await restart(rig, 600, rig.agent({"cron": "30,34 8 * * *"}))
    assert ticks(rig) == [("08:34", "accepted")]


async def test_an_at_that_has_fired_can_be_removed_and_put_back_under_another_name(rig):
    await rig.start(rig.agent({"at": "2027-03-01T08:30"}))
    await rig.pass_time(60)
    await rig.reload(rig.agent())
    await restart(rig, 60, rig.agent({"at": "2027-03-01T08:30", "name": "x"}))
    assert ticks(rig) == [("08:30", "accepted")]


async def test_a_split_schedule_owes_each_tick_once_and_twins_each_fire(rig):
    await rig.start(rig.agent({"cron": "30,35 8 * * *"}))
    twins = [{"cron": "40 8 * * *", "name": name} for name in "xy"]
    await restart(rig, 420, rig.agent({"cron": "30 8 * * *"}, {"cron": "35 8 * * *"}, *twins))
    await rig.pass_time(240)
    assert ticks(rig) == [(f"08:{minute}", "accepted") for minute in (30, 35, 40, 40)]


async def test_a_broken_file_keeps_its_ticks(rig):
    await rig.start(agent := rig.agent({"cron": "30 8 * * *"}))
    await restart(rig, 10, broken=["a"])
    await restart(rig, 600, agent)
    assert ticks(rig) == [("08:30", "accepted")]


@on_postgres
@pytest.mark.parametrize("lack", ["never had it", "removed", "disabled", "broken", "older file"])
async def test_a_node_that_lacks_a_trigger_leaves_its_ticks_to_the_others(rig, other_node, lack):
    await rig.start(agent := rig.agent({"cron": "30 8 * * *"}))
    if lack != "never had it":
        await other_node.start(agent)
    await rig.stop()
    others = {lack: ["a"]} if lack in ("disabled", "broken") else {}
    await other_node.start(*([rig.agent()] if lack == "older file" else []), **others)
    await restart(rig, 600, agent)
    assert ticks(rig) == [("08:30", "accepted")]


@on_postgres
async def test_an_edit_that_is_rolled_out_node_by_node(rig, other_node):
    await rig.start(agent := rig.agent({"cron": "30 * * * *"}))
    await other_node.start(rig.agent({"cron": "30 * * * *", "name": "x"}))
    await rig.pass_time(60)
    await other_node.fire_due()
    for node in (rig, other_node):
        await node.reload()
    await restart(rig, 7200, agent)
    assert ticks(rig) == [("08:30", "accepted")]


@on_postgres
async def test_a_node_that_is_late_to_see_a_rename_does_not_fire_the_tick_again(rig, other_node):
    other_node.home = other_node.home._replace(id=rig.home.id)
    for node in (rig, other_node):
        await node.start(rig.agent({"every": "1m"}))
    await rig.reload(rig.agent({"every": "1m"}, name="renamed"))
    await rig.pass_time(60)
    await other_node.fire_due()
    assert [event.agent for event in rig.events()] == ["renamed"]


@on_postgres
async def test_a_node_that_has_not_read_an_edit_leaves_the_new_schedule_alone(rig, other_node):
    other_node.home = other_node.home._replace(id=rig.home.id)
    for node in (rig, other_node):
        await node.start(rig.agent(HOOK))
    await rig.reload(rig.agent(HOOK, {"every": "1m"}))
    await other_node.reload(rig.agent(HOOK))
    await rig.pass_time(60)
    assert [event.kind for event in rig.events()] == ["every"]


async def test_a_schedule_that_is_late_to_see_its_agent_moved_fires_nothing(rig):
    await rig.start(agent := rig.agent({"every": "1m"}))
    await rig.store.write(renaming.move, "a", "b")
    await rig.reload(agent)
    await rig.pass_time(60)
    assert rig.events() == []


async def test_a_watch_that_is_late_to_see_its_agent_moved_fires_nothing(rig):
    watch = {"watch": str(rig.folder / "in/*.txt"), "settle": "10ms"}
    (rig.folder / "in").mkdir()
    await rig.start(rig.agent(watch), rig.agent(watch, name="b"))
    await rig.store.write(renaming.move, "a", "b")
    for count, name in enumerate(("1.txt", "2.txt"), 1):
        (rig.folder / "in" / name).write_text(name)
        await rig.until_events(count)
    assert [event.agent for event in rig.events()] == ["b", "b"]


async def test_a_redelivery_is_a_repeat_under_every_later_name(rig):
    await rig.start(agent := rig.agent(HOOK))
    first = await deliver(rig, agent, key="17", body="first")
    for name in ("x", "y", None):
        await rig.reload(agent := rig.agent(HOOK | {"name": name} if name else HOOK))
        assert await deliver(rig, agent, key="17", body="again") == first._replace(repeat=True)
    await rig.reload(agent := rig.agent(HOOK | {"name": "z"}, name="renamed"))
    assert await deliver(rig, agent, key="17", body="first") == first._replace(repeat=True)


async def test_two_senders_may_use_the_same_key(rig):
    shop, bank = HOOK | {"name": "shop"}, HOOK | {"name": "bank", "secret_env": "OLD_HOOK"}
    await rig.start(agent := rig.agent(shop, bank))
    receipts = [await deliver(rig, agent, index, key="1") for index in (0, 1)]
    receipts.append(await deliver(rig, agent, 0, key="2", body="order"))
    await rig.reload(agent := rig.agent(shop | {"name": "x"}, bank | {"name": "y"}))
    receipts.append(await deliver(rig, agent, 1, key="2", body="payment"))
    await rig.reload(agent := rig.agent(shop, name="unrelated"))
    receipts.append(await deliver(rig, agent, key="2", body="something else"))
    assert not any(receipt.repeat for receipt in receipts)


async def check(rig, agent, index=0, leave=None):
    """Return the cursor that a run of the trigger finds, and leave another."""

    def work(tx, run_id):
        run = runs.lock(tx, run_id)
        _, found = prechecks.previous(tx, run)
        prechecks.hold_cursor(tx, run, leave or found)
        prechecks.confirm(tx, run, "output", tx.now)
        runs.end(tx, run, runs.Ending("done"))
        return found

    rig.store.clock.advance(1)
    return await rig.store.write(work, (await deliver(rig, agent, index)).run_id)


async def test_a_precheck_goes_on_from_its_cursor(rig):
    await rig.start(agent := rig.agent(POLLER))
    await check(rig, agent, leave="0")
    edits = [[POLLER | {"name": "x"}], [POLLER | {"every": "2h"}], [POLLER], [POLLER, POLLER | {"every": "3h"}]]
    agents = [rig.agent(*triggers) for triggers in edits] + [rig.agent(POLLER, name="renamed")]
    for number, agent in enumerate(agents):
        await rig.reload(agent)
        assert await check(rig, agent, -1, leave=str(number + 1)) == str(number)
    await rig.reload(rig.agent(name="renamed"))
    await rig.reload(agent := rig.agent(POLLER | {"name": "y"}, POLLER | {"when": "./other.sh"}, name="renamed"))
    assert [await check(rig, agent, index) for index in (0, 1)] == ["5", ""]


async def test_cursors_and_runs_follow_names_that_are_swapped(rig):
    def named(first, second):
        return rig.agent(POLLER | {"name": first}, POLLER | {"name": second, "when": "./other.sh"})

    await rig.start(agent := named("x", "y"))
    await check(rig, agent, 0, leave="feed")
    await check(rig, agent, 1, leave="other")
    await rig.reload(agent := named("y", "x"))
    assert [await check(rig, agent, index) for index in (0, 1)] == ["feed", "other"]
    await deliver(rig, agent, 0)
    await rig.reload(named("x", "y"))
    assert rig.runs()[-1].trigger == "x"


async def test_ticks_overlap_one_another_though_they_have_no_thread(rig):
    await rig.start(rig.agent({"every": "1m"}, thread="body.pr"))
    await rig.pass_time(60)
    await rig.pass_time(60)
    assert ticks(rig) == [("08:30", "accepted"), ("08:31", "skipped")]


async def test_a_webhook_that_is_named_keeps_its_address(rig):
    other = {"webhook": "github", "secret_env": "HOOK", "name": "github"}
    await rig.start(rig.agent(HOOK, other))
    await rig.reload(agent := rig.agent(HOOK | {"name": "x"}, other))
    endpoints = endpoints_by_path({"a": rig.served(agent)}, Secrets(rig.variables))
    assert [hook.trigger.name for hook in endpoints["/hooks/a"].hooks] == ["x"]


async def test_overlap_sees_the_run_of_a_renamed_trigger(rig):
    await rig.start(rig.agent({"every": "1m"}))
    await rig.pass_time(60)
    await rig.reload(rig.agent({"every": "1m", "name": "x"}))
    await rig.pass_time(60)
    assert ticks(rig) == [("08:30", "accepted"), ("08:31", "skipped")]


@pytest.mark.parametrize(("overlap", "statuses"), [("replace", ["cancelled", "queued"]), ("skip", ["queued"])])
async def test_an_event_with_no_thread_overlaps_others_only_under_thread_null(rig, overlap, statuses):
    by_pr = rig.agent(HOOK | {"overlap": overlap}, thread="body.pr")
    each_alone = rig.agent(HOOK | {"overlap": overlap}, name="b", own_threads=True)
    await rig.start(by_pr, each_alone)
    for agent, body in [(by_pr, {"pr": 1}), (by_pr, {}), (by_pr, {}), (each_alone, {}), (each_alone, {})]:
        await deliver(rig, agent, body=body)
    assert [run.status for run in rig.runs()] == ["queued"] * 3 + statuses
