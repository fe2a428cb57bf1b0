"""Begun work goes before new work, for slots and for money."""

import pytest

from support.home import until
from support.model_server import call, finish
from support.run_states import column
from wakeful.scheduler.reports import timeline
from wakeful.state.queue import admin
from wakeful.state.queue.inbox import Arrival, accept, event_data


async def count(home, where):
    return (await column(home.store, f"SELECT COUNT(*) FROM runs WHERE {where}"))[0]


async def queue_while_paused(home, number, agent="a"):
    await home.store.write(admin.pause, agent, True)
    await home.store.write(lambda tx: [accept_event(tx, agent, f"t{index}") for index in range(number)])


def accept_event(tx, agent, thread):
    accept(tx, Arrival(agent, "test", event_data("webhook", "test", tx.now, body="later"), thread=thread))


@pytest.mark.parametrize("tool", ["ask", "sleep"])
async def test_a_run_that_wakes_goes_before_the_queue(home, model, clock, tool):
    home.agent(tools=[tool], concurrency=1)
    model.script(call("ask", question="?") if tool == "ask" else call("sleep", seconds=60))
    model.respond = lambda _: finish()
    run = await home.run(body="first")
    await queue_while_paused(home, 20)
    clock.advance(61)
    if tool == "ask":
        await home.store.write(admin.decide, run.id, "answered", "yes")
    await home.store.write(admin.pause, "a", False)
    await home.ended(run.id)
    assert '"first"' in model.requests[1].text


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_backlog_with_subagents_finishes_what_it_begins(home, model, clock, depth):
    clock.advance(86400 - clock.now() % 86400 + 60)
    keys = {"concurrency": 4, "model_settings": {"max_tokens": 300}}
    home.agent(tools=["agent:b"], budget={"daily_tokens": 120_000}, **keys)
    home.agent("b", tools=["agent:c"] if depth == 2 else ["set_state"], **keys)
    home.agent("c", tools=["set_state"], **keys)

    def respond(request):
        tool, done = request.tools[0], len(request.results)
        if tool == "set_state":
            step = call(tool, key="n", value=done) if done < 2 else finish()
        else:
            step = finish() if done else call(tool, task="go")
        return step.but(usage=(900, 100), delay=0.01)

    model.respond = respond
    await home.start()
    await queue_while_paused(home, 100)
    await home.store.write(admin.pause, "a", False)

    async def at_rest():
        return not await count(home, "status IN ('queued', 'running')")

    await until(at_rest, timeout=60)
    affordable, half_done = 120 // (3 + 2 * depth), await count(home, "agent = 'a' AND steps > 0 AND ended_at IS NULL")
    assert half_done <= 5
    assert await count(home, "agent = 'a' AND status = 'done'") >= affordable - 5
    begun = await column(home.store, "SELECT id FROM runs WHERE agent = 'a' AND steps > 0 AND ended_at IS NULL")
    done = await count(home, "agent = 'a' AND status = 'done'")
    clock.advance(86400)
    for run in [await home.ended(run_id) for run_id in begun]:
        assert run.status == "done"
        # New runs get only the slots that begun ones leave free.
        assert await count(home, f"agent = 'a' AND ended_at < {run.ended_at}") <= done + len(begun) + 4


@pytest.mark.parametrize("obstacle", ["question", "pause"])
async def test_subagents_that_stand_still_hold_up_no_new_run(home, model, clock, obstacle):
    home.agent(tools=["agent:b"], concurrency=1)
    home.agent("b", tools=["ask"])
    model.respond = lambda r: (
        call("ask", question="?") if "ask" in r.tools else finish() if "later" in r.text else call("agent_b", task="go")
    )
    await home.start()
    await home.store.write(admin.pause, "b", obstacle == "pause")
    assert (await home.run()).reason == "subagent"
    clock.advance(10)
    assert (await home.run(body="later", thread="other")).status == "done"


async def test_an_agent_that_calls_itself_does_not_wait_for_its_own_slot(home, model):
    home.agent(tools=["agent:a"], concurrency=1)
    model.script(call("agent_a", task="go"), finish(), finish())
    assert (await home.ended(await home.send())).status == "done"


async def test_nothing_more_is_begun_while_the_subagents_own_day_is_spent(home, model):
    home.agent(tools=["agent:b"], concurrency=2)
    home.agent("b", tools=[], budget={"daily_tokens": 3000})
    model.respond = lambda r: (
        call("agent_b", task="go") if "agent_b" in r.tools and not r.results else finish().but(usage=(2800, 100))
    )
    await home.start()
    await queue_while_paused(home, 20)
    await home.store.write(admin.pause, "a", False)

    async def stuck():
        return await count(home, "reason = 'budget'") == 2 and not await count(home, "status = 'running'")

    await until(stuck)
    [queued] = await column(home.store, "SELECT MAX(id) FROM runs WHERE status = 'queued'")
    assert await count(home, "status = 'queued'") == 17
    assert "sub-agents" in (await home.store.read(timeline.show, queued))["held_by"]
