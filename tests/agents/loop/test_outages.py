import asyncio

import pytest

from support.home import until
from support.model_server import fail, finish, hang_up, say
from support.run_states import column
from wakeful.state.queue import admin


async def count(home, sql):
    return (await column(home.store, f"SELECT COUNT(*) FROM {sql}"))[0]


async def backlog(home, runs):
    """Queue runs, and wait until all of them wait for the provider."""
    ids = [await home.send(thread=str(number)) for number in range(runs)]
    await all_wait(home, runs)
    return ids


async def all_wait(home, runs):
    async def waiting():
        return await count(home, "runs WHERE reason = 'provider'") == runs

    await until(waiting)


async def pass_time(home, clock, condition, step=5):
    async def look():
        clock.advance(step)
        await asyncio.sleep(0.03)
        return await condition() if asyncio.iscoroutinefunction(condition) else condition()

    await until(look, timeout=40)


async def until_all_done(home, clock, runs, step=5):
    async def done():
        return await count(home, "runs WHERE status = 'done'") == runs

    await pass_time(home, clock, done, step)


def real(requests):
    return [request for request in requests if request.tools]


async def test_hang_ups_cost_only_the_calls_in_flight(home, model, clock):
    home.agent(concurrency=16)
    model.respond = lambda _: hang_up().but(delay=0.2)
    await backlog(home, 40)
    in_flight = len(real(model.requests))
    await pass_time(home, clock, lambda: len(model.requests) >= in_flight + 5)
    assert len(real(model.requests)) == in_flight <= 17
    assert {request.max_tokens for request in model.requests if not request.tools} == {16}
    model.respond = lambda _: finish()
    await until_all_done(home, clock, 40)
    [presumed] = await column(home.store, "SELECT SUM(presumed_tokens) FROM spend WHERE scope = ''")
    assert in_flight * 8192 < presumed < (in_flight + 1) * 11_000


async def test_a_lone_run_keeps_its_budget_through_a_long_outage(home, model, clock):
    home.agent(budget={"tokens": 60_000})
    model.respond = lambda _: hang_up()
    run_id = await home.send()
    await pass_time(home, clock, lambda: len(model.requests) >= 12, step=600)
    model.respond = lambda _: finish()
    await until_all_done(home, clock, 1, step=600)
    run = await home.ended(run_id)
    assert len(real(model.requests)) == 3
    assert sum(getattr(entry, "tokens", 0) for entry in await home.journal(run)) == run.tokens


async def test_the_cost_of_a_rate_limit_does_not_grow_with_the_runs_that_wait(home, model, clock):
    home.agent(concurrency=16)
    model.respond = lambda _: fail(429, headers={"Retry-After": "1"})
    await backlog(home, 100)
    requests, entries = len(model.requests), await count(home, "journal")
    await pass_time(home, clock, lambda: len(model.requests) >= requests + 6, step=0.5)
    assert await count(home, "journal") - entries <= 2 * (len(model.requests) - requests)
    assert await count(home, "runs WHERE ready_at IS NOT NULL OR status = 'running'") < 12


async def test_runs_return_gradually_also_after_a_restart(home, model, clock):
    home.agent(concurrency=32)
    model.respond = lambda _: fail(503)
    await backlog(home, 32)
    await home.stop()
    order = []

    async def slow(_):
        order.append("begin")
        await asyncio.sleep(0.1)
        order.append("end")
        return finish()

    model.respond = slow
    await home.start()
    await until_all_done(home, clock, 32, step=1)
    assert order[:2] == ["begin", "end"]
    assert "begin " * 4 in " ".join(order)


async def test_a_request_that_always_fails_holds_up_no_other_run(home, model, clock):
    home.agent()
    model.respond = lambda _: fail(500)
    await home.send(body="poison", thread="first")
    await all_wait(home, 1)
    for number in range(5):
        await home.send(thread=str(number))
    await all_wait(home, 6)
    model.respond = lambda request: fail(500) if "poison" in request.text else finish()
    await until_all_done(home, clock, 5)


async def test_an_outage_goes_on_being_probed_when_runs_are_cancelled_or_paused(home, model, clock):
    home.agent()
    home.agent("b")
    model.respond = lambda _: fail(429, headers={"Retry-After": "5"})
    ids = await backlog(home, 3)
    await home.send("b")
    await all_wait(home, 4)
    await home.store.write(admin.cancel, ids[0])
    await home.store.write(admin.pause, "a", True)
    model.respond = lambda _: finish()
    await until_all_done(home, clock, 1)


async def test_runs_wake_when_any_of_their_models_is_back(home, model, clock):
    home.agent(model=["lab:small", "lab:spare"])
    model.respond = lambda r: fail(429, headers={"Retry-After": "9000" if r.body["model"] == "small" else "5"})
    await backlog(home, 6)
    model.respond = lambda _: finish()
    began = clock.now()
    await until_all_done(home, clock, 6, step=1)
    assert clock.now() - began < 900


async def test_a_probe_that_passes_where_real_calls_fail_does_not_open_the_gates(home, model, clock):
    home.agent(concurrency=4)
    model.respond = lambda request: hang_up() if request.tools else say("Yes.")
    await backlog(home, 30)
    before, end = len(real(model.requests)), clock.now() + 120
    await pass_time(home, clock, lambda: clock.now() > end, step=2)
    assert 2 <= len(real(model.requests)) - before <= 9


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_switch_of_model_ends_the_wait(home, model, restarts):
    home.agent()
    model.respond = lambda r: fail(429, headers={"Retry-After": "9000"}) if r.body["model"] == "small" else finish()
    ids = await backlog(home, 4)
    home.agent(model="lab:spare")
    await (home.restart() if restarts else home.daemon.reload())
    assert {(await home.ended(run_id)).status for run_id in ids} == {"done"}
