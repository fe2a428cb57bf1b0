"""A daemon whose system time jumps. On PostgreSQL, it is the database's time that does."""

import asyncio
import itertools
import time

import pytest

from support.home import HOOK, until
from support.model_server import call, finish
from support.run_states import column
from wakeful.scheduler.reports import health
from wakeful.state.common.clock import Clock, iso
from wakeful.state.outbox import subscriptions
from wakeful.state.queue import admin, runs
from wakeful.state.types import Decision

DAY = 86400


class WrongClock(Clock):
    def __init__(self, error=0):
        self.error = error
        super().__init__(lambda: time.time() + self.error)

    def align(self, reference):
        super().align(reference + self.error)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("wakeful.scheduler.daemon.clock_monitor.INTERVAL", 0.1)
    return WrongClock()


async def jump(home, error):
    """Set the time, and wait until the daemon has followed it."""
    home.clock.error = error
    await home.store.write(lambda tx: None)  # A commit reads the database's time.
    await until(lambda: abs(home.clock.now() - time.time() - error) < 1)
    await asyncio.sleep(0.3)


async def assert_work_goes_on(home):
    assert (await home.ended((await home.post()).json()["run_id"])).status == "done"
    sql = "SELECT key FROM events WHERE kind = 'every' AND fate != 'missed'"
    before = len(await column(home.store, sql))

    async def has_ticked():
        return len(await column(home.store, sql)) > before

    await until(has_ticked, timeout=5)


async def test_a_short_jump_changes_nothing_and_is_reported(home, model, clock):
    home.agent(triggers=[HOOK, {"every": "1s"}, {"at": iso(time.time() + 3600)}])
    model.respond = lambda request: finish()
    await home.start()
    await home.store.write(subscriptions.update, [("*", "problem", "OWNER")], [])
    for error in (DAY, 0):
        clock.error = error
        await assert_work_goes_on(home)
    assert set(await column(home.store, "SELECT kind FROM events WHERE fate != 'missed'")) == {"every", "webhook"}
    assert max(await column(home.store, "SELECT at FROM events")) < time.time() + 1
    (detail,) = await column(home.store, "SELECT detail FROM outbox WHERE cause = 'clock'")
    assert detail.startswith("The clock has jumped 1d ahead.")
    assert detail in (await home.store.read(health.overview, home.daemon.home))["problems"]


@pytest.mark.parametrize("restarts", [False, True])
async def test_what_was_stored_under_a_wrong_clock_is_brought_back(home, model, clock, monkeypatch, restarts):
    monkeypatch.setattr("wakeful.state.common.clock.HOLD", 0.1)
    early, missed = ({"at": iso(time.time() + 3600), "name": name} for name in ("early", "missed"))
    home.agent(triggers=[HOOK, {"every": "1s"}, early, missed | {"catch_up": "none"}])
    home.agent("waiter", tools=["sleep", "schedule"], approve=["schedule"], approval_timeout="1h")
    home.agent("planner", tools=["schedule"])
    home.agent("batcher", triggers=[HOOK | {"debounce": "1h"}])
    plan = call("schedule", key="k", at="1h")
    moves = {"SLEEP": call("sleep", seconds=3600), "PLAN": plan}
    model.respond = lambda request: next(
        (move for word, move in moves.items() if word in str(request.body) and not request.results), finish()
    )
    await home.start()
    await jump(home, 2 * DAY)
    waiting = [await home.run("waiter", word, thread=word) for word in moves]
    assert [run.reason for run in waiting] == ["sleep", "approval"]
    await home.run("planner", "PLAN")
    batch = (await home.post("batcher")).json()["run_id"]
    if restarts:
        await home.stop()
        home.clock = WrongClock()
        await home.start()
    else:
        await jump(home, 0)

    await assert_work_goes_on(home)
    in_an_hour = pytest.approx(time.time() + 3600, abs=60)
    for run_id in (*(run.id for run in waiting), batch):
        assert (await home.store.read(runs.find, run_id)).ready_at == in_an_hour
    assert await column(home.store, "SELECT at FROM wakes") == [in_an_hour]
    assert await column(home.store, "SELECT DISTINCT day FROM spend WHERE tokens > 0") == [iso(time.time())[:10]]
    await jump(home, 3700)
    assert (await home.ended(waiting[0].id)).status == "done"
    assert await column(home.store, "SELECT fate FROM events WHERE trigger = 'early'") == ["accepted"]
    (recorded_at,) = await column(home.store, "SELECT at FROM events WHERE trigger = 'missed'")
    assert recorded_at < time.time() + DAY


async def test_a_clock_set_back_repeats_no_tick_and_holds_no_work(home, model, monkeypatch):
    monkeypatch.setattr("wakeful.state.common.clock.HOLD", 0.1)
    tick = time.time() // 60 * 60 + 60
    home.agent(triggers=[HOOK, {"every": "1s"}, {"cron": "* * * * *", "overlap": "queue"}])
    model.respond = lambda request: finish()
    home.clock = WrongClock(tick - 30 - time.time())
    await home.start()
    for seconds_past_tick in (10, -20, 10):
        await jump(home, tick + seconds_past_tick - time.time())
        await assert_work_goes_on(home)
    assert await column(home.store, "SELECT fate FROM events WHERE kind = 'cron'") == ["accepted"]


async def test_a_run_that_failed_under_a_wrong_clock_can_be_resumed_at_once(home, model, monkeypatch):
    monkeypatch.setattr("wakeful.state.common.clock.HOLD", 0.1)
    home.agent(tools=["ask"])
    model.script(call("ask", question="Which?"), finish(outcome="failed"), finish())
    run = await home.run()
    await jump(home, DAY)
    await home.store.write(admin.decide, run.id, Decision.ANSWERED, "That one.")
    assert (await home.ended(run.id)).status == "failed"
    await jump(home, 0)
    await home.store.write(admin.resume, run.id)
    assert (await home.ended(run.id)).status == "done"


@pytest.mark.parametrize("is_renamed", [False, True])
async def test_a_clock_that_was_behind_and_is_mended_repeats_no_interval(home, model, monkeypatch, is_renamed):
    monkeypatch.setattr("wakeful.state.common.clock.HOLD", 0.1)
    every = {"every": "1s", "catch_up": "all", "overlap": "queue"}
    home.agent("old" if is_renamed else "a", triggers=[HOOK, every])
    model.respond = lambda request: finish()
    await home.start()
    await until(lambda: column(home.store, "SELECT key FROM events"))
    if is_renamed:
        home.agent("old", triggers=[HOOK, every | {"name": "beat"}])
        await home.daemon.reload()
        (home.path / "agents/old.md").rename(home.path / "agents/a.md")
        await until(lambda: column(home.store, "SELECT key FROM events WHERE agent = 'a' AND trigger = 'every:1s'"))
    for error in (-DAY, 0):
        await jump(home, error)
        await assert_work_goes_on(home)
    ticks = sorted(map(float, await column(home.store, "SELECT key FROM events WHERE kind = 'every'")))
    assert min(later - earlier for earlier, later in itertools.pairwise(ticks)) > 0.99
