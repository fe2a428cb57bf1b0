import asyncio
import itertools

import pytest

from support.home import until
from support.model_server import call, calls, fail, finish, hang_up, say, stall
from support.run_states import column
from wakeful.state.queue import admin, leases, runs


def wander(model):
    numbers = itertools.count()
    model.respond = lambda _: call("set_state", key="n", value=next(numbers))


def bill(model):
    return (model.billed_input + 2 * model.billed_output) / 1e6


async def test_the_step_limit_stops_a_run_and_resume_gives_the_present_budget(home, model):
    home.agent(budget={"steps": 3})
    wander(model)
    run = await home.run()
    assert (run.status, run.reason, run.steps) == ("stopped", "steps", 3)
    home.agent(budget={"steps": 4})
    await home.restart()
    await home.store.write(admin.resume, run.id)
    run = await home.settled(run.id)
    assert (run.reason, run.steps, len(model.requests)) == ("steps", 7, 7)


@pytest.mark.parametrize(("limit", "value"), [("tokens", 12_000), ("usd", 0.012)])
async def test_a_run_never_passes_its_limit(home, model, limit, value):
    home.agent(budget={limit: value, "steps": 100})
    wander(model)
    run = await home.run()
    spent = bill(model) if limit == "usd" else model.billed_input + model.billed_output
    assert (run.status, run.reason) == ("stopped", limit)
    assert 0.8 * value < spent <= value
    assert model.requests[-1].max_tokens < model.requests[0].max_tokens


async def test_time_cuts_into_a_call_and_its_bill_is_kept(home, model):
    home.agent(budget={"time": "500ms"})
    model.script(stall())
    run = await home.run()
    assert (run.status, run.reason, run.held_tokens) == ("stopped", "time", 0)
    assert run.tokens == (await home.journal(run, "cut"))[0].tokens > model.requests[0].max_tokens


async def test_time_asleep_does_not_count(home, model, clock):
    home.agent(tools=["sleep"], budget={"time": "1m"})
    model.script(call("sleep", seconds=3600), finish())
    run = await home.run()
    assert (run.status, run.reason) == ("waiting", "sleep")
    await home.restart()
    clock.advance(3601)
    assert (await home.ended(run.id)).status == "done"


@pytest.mark.parametrize("scope", ["agent", "home"])
async def test_many_runs_share_a_daily_limit_and_go_on_the_next_day(home, model, clock, scope):
    clock.advance(86400 - clock.now() % 86400 + 60)
    home.settings(tables="[budget]\ndaily_usd = 0.02" if scope == "home" else "")
    budget = {"daily_usd": 0.02} if scope == "agent" else {}
    home.agent(concurrency=16, budget=budget, model_settings={"max_tokens": 300}, tools=[])
    model.respond = lambda _: say("fine", usage=(500, 250))
    ids = [await home.send(thread=str(number)) for number in range(24)]

    async def at_rest():
        clock.advance(2)
        rows = [await home.settled(run_id) for run_id in ids]
        return all(row.status == "done" or "used up" in row.detail for row in rows) and rows

    rows = await until(at_rest)
    assert 0.85 * 0.02 <= bill(model) <= 0.02
    assert {(row.status, row.reason) for row in rows} == {("done", None), ("waiting", "budget")}
    await home.restart()
    clock.advance(86400)
    assert {row.status for row in await until(at_rest)} <= {"done", "waiting"}
    assert {(await home.ended(run_id)).status for run_id in ids} == {"done"}


async def test_a_call_that_no_day_affords_stops_the_run(home, model):
    home.agent(budget={"daily_tokens": 100})
    run = await home.run()
    assert (run.status, run.reason, model.requests) == ("stopped", "tokens", [])


async def test_a_refusal_is_free_and_an_unknown_bill_is_kept(home, model, clock):
    home.agent(model_settings={"max_tokens": 1000})
    model.script(fail(503, "<html>down</html>"), hang_up(), say("done", usage=None))
    run = await home.run()
    assert (run.status, run.reason, run.tokens) == ("waiting", "provider", 0)
    await until(lambda: clock.advance(5) or len(model.requests) == 3)
    run = await home.ended(run.id)
    charged = [line.tokens for line in await home.journal(run) if line.kind in ("fault", "reply")]
    assert charged[0] == 0 and min(charged[1:]) > 1000 and sum(charged) == run.tokens
    assert (run.status, run.steps) == ("done", 1)


async def test_retry_after_holds_all_runs_on_that_model(home, model, clock):
    home.agent()
    home.agent("b")
    home.agent("c", model="lab:spare")
    model.script(fail(429, headers={"Retry-After": "600"}), finish(), finish(), finish())
    first, second = await home.run(), await home.run("b")
    assert (first.reason, second.reason, len(model.requests)) == ("provider", "provider", 1)
    assert min(first.not_before, second.not_before) > clock.now() + 590
    assert (await home.run("c")).status == "done"
    clock.advance(601)
    assert [(await home.ended(run.id)).status for run in (first, second)] == ["done", "done"]


async def test_a_provider_that_stays_down_fails_the_run_after_a_day(home, model, clock):
    home.agent()
    model.respond = lambda _: fail(500)
    run = await home.run()
    clock.advance(90_000)  # The daemon might have been down for this long, so the second failure ends nothing.

    async def has_ended():
        clock.advance(900)
        return (await home.store.read(runs.find, run.id)).ended_at

    await until(has_ended)
    run = await home.ended(run.id)
    assert len(model.requests) == 12
    assert (run.status, run.reason) == ("failed", "provider")


async def test_a_bad_key_fails_at_once_and_resumably(home, model):
    home.agent()
    model.script(fail(401), finish())
    run = await home.run()
    assert (run.status, run.reason, run.tokens) == ("failed", "account", 0)
    await home.store.write(admin.resume, run.id)
    assert (await home.settled(run.id)).status == "done"


async def test_models_fall_back_in_order(home, model):
    home.agent(model=["lab:small", "lab:spare"])
    model.respond = lambda r: fail(429, headers={"Retry-After": "600"}) if r.body["model"] == "small" else finish()
    assert [(await home.run()).status for _ in range(2)] == ["done", "done"]
    assert [request.body["model"] for request in model.requests] == ["small", "spare", "spare"]


async def test_a_server_that_ignores_the_output_limit_is_charged_and_reported(home, model):
    home.agent(model_settings={"max_tokens": 100}, budget={"tokens": 50_000})
    model.respond = lambda _: call("list_files").but(usage=(500, 30_000))
    run = await home.run()
    assert (run.status, run.reason, run.tokens) == ("stopped", "tokens", 30_500)
    assert "ignored the output limit" in (await home.journal(run, "warning"))[0].text


async def test_a_stall_leaves_the_event_owed_and_the_time_unspent(home, model, clock):
    home.settings(tables='timeout = "400ms"')
    home.agent(budget={"time": "1s"})
    model.script(stall(), stall(), stall(), say("Here."), finish())
    run_id = await home.send()
    await until(lambda: clock.advance(1) or len(model.requests) == 5)
    assert (await home.ended(run_id)).status == "done"


async def test_a_hang_up_leaves_a_small_budget_enough_for_the_fallback(home, model):
    home.agent(model=["lab:small", "lab:spare"], budget={"tokens": 10_000})
    model.script(hang_up(), finish())
    assert (await home.run()).status == "done"


async def test_a_rate_limit_inside_a_200_costs_nothing(home, model):
    home.agent()
    model.script(fail(200, {"error": {"code": 429, "message": "slow down"}}))
    run = await home.run()
    assert (run.reason, run.tokens) == ("provider", 0)


async def test_a_model_call_that_a_crash_cut_off_is_charged_its_whole_reservation(home, model):
    home.agent()
    model.script(stall(), finish().but(usage=(100, 10)))
    run_id = await home.send()
    await until(lambda: model.requests)
    cut_off = await home.settled(run_id, "running")
    await home.store.write(leases.recover, all_others_dead=True)
    run = await home.ended(run_id)
    assert cut_off.held_tokens > 0 and run.status == "done"
    assert (run.tokens, run.nanos, run.held_tokens) == (cut_off.held_tokens + 110, cut_off.held_nanos + 120_000, 0)


async def test_tokens_that_only_the_total_shows_are_charged(home, model):
    usage = {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}
    message = {"role": "assistant", "content": "Done."}
    home.agent()
    model.script(fail(200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}))
    run = await home.run()
    assert (run.status, run.tokens, run.nanos) == ("done", 109, (35 + 2 * 74) * 1000)


async def test_a_reply_is_not_cut_short_by_its_siblings_reservations(home, model):
    home.agent(tools=["agent:b"], budget={"usd": 0.05})
    home.agent("b", instructions="Help.", tools=[])
    model.script(calls(*[("agent_b", {"task": str(number)}) for number in range(8)]))
    model.respond = lambda _: finish().but(delay=0.1, usage=(100, 10))
    run = await home.ended(await home.send())
    assert run.status == "done"
    assert {request.max_tokens for request in model.requests if "Help." in request.system} == {8192}


async def test_after_broken_calls_have_used_much_of_a_day_fewer_are_in_flight(home, model):
    home.agent(concurrency=16, tools=[], model_settings={"max_tokens": 1000}, budget={"daily_tokens": 300_000})
    in_flight = []

    async def count(_):
        in_flight.append(in_flight[-1] + 1 if in_flight else 1)
        await asyncio.sleep(0.1)
        in_flight.append(in_flight[-1] - 1)
        return finish()

    model.script(*[stall()] * 16)
    model.respond = count
    ids = [await home.send(thread=str(number)) for number in range(16)]
    await until(lambda: len(model.requests) == 16)
    await home.restart()
    assert {(await home.ended(run_id)).status for run_id in ids} == {"done"}
    [presumed] = await column(home.store, "SELECT SUM(presumed_tokens) FROM spend WHERE scope = 'a'")
    assert 1 < max(in_flight) <= (60_000 - presumed) / 3 / (presumed / 16) < 8
