import pytest

from support.home import HOOK, until
from support.model_server import call, calls, finish, say, stall
from wakeful.state.db.transaction import RefusedError
from wakeful.state.queue import admin, runs


@pytest.fixture
def paid(home):
    home.tools("""
        import asyncio

        @tool(timeout=0.5)
        async def pay(ctx: Context, amount: int, hang: bool = False) -> str:
            with open(ctx.workspace / "paid", "a") as ledger:
                print(amount, file=ledger)
            await asyncio.sleep(60 * hang)
            return "paid"
    """)
    ledger = home.path / "work/a/paid"
    return lambda: ledger.read_text().split() if ledger.exists() else []


async def decide(home, run, verdict, text=""):
    await home.store.write(admin.decide, run.id, verdict, text)
    return await home.settled(run.id)


async def test_an_approval_is_for_one_exact_call(home, model, paid):
    home.agent(tools=["pay"], approve=["pay"])
    model.script(call("pay", amount=5), call("pay", amount=500), finish(), finish())
    run = await home.run()
    assert (run.reason, run.detail, paid()) == ("approval", 'pay({"amount":5})', [])
    await home.restart()
    run = await decide(home, run, "approved")
    assert (run.reason, paid()) == ("approval", ["5"])
    assert (await decide(home, run, "denied", "far too much")).status == "done"
    assert paid() == ["5"] and "far too much" in model.requests[-1].results[1]
    await home.run()
    assert "far too much" in model.requests[-1].text


async def test_an_approval_is_for_one_attempt(home, model):
    home.agent(then="echo ran >> attempts; test -e quick || sleep 60", approve=["then"])
    attempts = home.path / "attempts"
    model.script(finish())
    run = await home.run()
    await home.store.write(admin.decide, run.id, "approved")
    await until(lambda: attempts.exists() and attempts.read_text())
    home.write("quick", "")
    await home.restart()
    run = await home.settled(run.id)
    assert (run.status, run.reason, attempts.read_text()) == ("waiting", "approval", "ran\n")
    assert ((await decide(home, run, "approved")).status, attempts.read_text()) == ("done", "ran\nran\n")


async def test_a_new_approve_entry_holds_for_a_run_that_has_begun(home, model, paid):
    home.agent(tools=["pay", "ask"])
    model.script(call("ask", question="May I?"), call("pay", amount=1), finish())
    run = await home.run()
    home.agent(tools=["pay", "ask"], approve=["pay"])
    await home.daemon.reload()
    run = await decide(home, run, "answered", "Go ahead")
    assert (run.status, run.reason, paid()) == ("waiting", "approval", [])


async def test_an_approval_expires_as_a_denial(home, model, clock, paid):
    home.agent(tools=["pay"], approve=["pay"])
    model.script(call("pay", amount=5), finish())
    run = await home.run()
    clock.advance(3 * 86400 + 1)
    with pytest.raises(RefusedError):
        await decide(home, run, "approved")
    await home.ended(run.id)
    assert paid() == [] and "in time" in model.requests[-1].results[0]


async def test_after_an_unknown_outcome_the_next_call_needs_approval(home, model, paid):
    home.agent(tools=["pay"])
    model.script(call("pay", amount=1, hang=True), call("pay", amount=2), call("pay", amount=3), finish())
    run = await home.run()
    assert (run.reason, paid()) == ("approval", ["1"])
    assert "unknown" in model.requests[1].results[0]
    assert (await decide(home, run, "approved")).status == "done"
    assert paid() == ["1", "2", "3"]


async def test_a_tool_taken_away_stays_declared_and_is_refused(home, model, paid):
    home.agent(tools=["pay", "ask"], instructions="The first wording.")
    model.script(call("ask", question="May I?"), call("pay", amount=1), finish())
    run = await home.run()
    assert (run.reason, run.detail) == ("question", "May I?")
    home.agent(tools=["ask"], instructions="The second wording.")
    await home.daemon.reload()
    await decide(home, run, "answered", "Go ahead")
    first, last = model.requests[0], model.requests[-1]
    assert "Go ahead" in last.results[0] and "taken pay away" in last.results[1] and paid() == []
    assert (last.body["tools"], last.messages[:2]) == (first.body["tools"], first.messages)


async def test_with_a_kept_history_the_next_event_answers(home, model):
    home.agent(tools=["ask"], history="keep", triggers=[HOOK])
    model.script(call("ask", question="Which colour?"), finish())
    run = await home.run()
    assert (await home.post(body={"text": "teal"})).json()["run_id"] == run.id
    await home.ended(run.id)
    assert "teal" in model.requests[-1].results[0]


async def test_a_waiting_run_frees_its_slot_and_holds_its_thread(home, model, clock):
    home.agent(concurrency=1, stretch={"steps": 1, "rest": "15m"})
    model.script(call("list_files"), finish("other thread"), finish("first"), finish("second"))
    first = await home.run()
    second = await home.send()
    assert (first.reason, (await home.run(thread="other")).result) == ("rest", "other thread")
    clock.advance(901)
    assert [(await home.ended(run_id)).result for run_id in (first.id, second)] == ["first", "second"]


async def test_cancel_cuts_into_a_call_and_frees_the_slot(home, model):
    home.settings("concurrency = 1")
    home.agent()
    model.script(stall(), finish())
    run_id = await home.send()
    await until(lambda: model.requests)
    await home.store.write(admin.cancel, run_id)
    assert (await home.run()).status == "done"
    run = await home.settled(run_id)
    assert (run.status, run.held_tokens) == ("cancelled", 0) and run.tokens > 0


async def test_a_plan_comes_first_and_waits_for_the_owner(home, model, paid):
    home.agent(tools=["pay"], plan="approve")
    model.script(call("pay", amount=1), say("Pay everyone."), say("Pay one."), call("pay", amount=2), finish())
    run = await home.run()
    assert "Pay everyone." in run.detail
    run = await decide(home, run, "denied", "only one")
    assert "Pay one." in run.detail and paid() == []
    assert ((await decide(home, run, "approved")).status, paid()) == ("done", ["2"])


async def test_sub_agents_work_side_by_side_and_spend_the_parents_budget(home, model):
    home.agent(tools=["agent:worker"], instructions="Lead.")
    home.agent("worker", tools=["files"], instructions="Work.")

    async def respond(request):
        if "Lead." in request.system:
            return finish() if request.results else calls(*[("agent_worker", {"task": f"part {n}"}) for n in (1, 2)])
        await until(lambda: sum("Work." in seen.system for seen in model.requests) >= 2)
        return say(f"did {request.text[-6:]}")

    model.respond = respond
    run = await home.ended(await home.send())
    assert model.requests[-1].results == ["did part 1", "did part 2"]
    assert (run.steps, run.tokens) == (2, model.billed_input + model.billed_output)


async def test_a_sub_agent_stops_at_its_parents_limit(home, model):
    home.agent(tools=["agent:worker"], budget={"tokens": 9000})
    home.agent("worker")
    model.script(call("agent_worker", task="go"))
    model.respond = lambda request: call("set_state", key="n", value=len(request.results))
    run = await home.ended(await home.send())
    assert (run.status, run.reason) == ("stopped", "tokens")
    assert 6000 < model.billed_input + model.billed_output <= 9000


async def test_depth_stops_at_three_even_in_one_workspace(home, model):
    home.agent(tools=["agent:a"], verify="true", sandbox="none")
    model.respond = lambda request: say(request.results[0]) if request.results else call("agent_a", task="deeper")
    run = await home.ended(await home.send())
    assert "only 3 deep" in run.result and len(model.requests) == 8


async def test_cancelling_cascades(home, model):
    home.agent(tools=["agent:worker"])
    home.agent("worker")
    model.script(call("agent_worker", task="go"), stall())
    run = await home.run()
    _, child = await home.store.read(runs.family, run.id)
    await home.store.write(admin.cancel, run.id)
    assert (await home.settled(child.id)).status == "cancelled"


@pytest.mark.parametrize("cut", ["await asyncio.sleep(60)", "raise ConnectionResetError"])
async def test_an_idempotent_call_that_is_cut_off_keeps_its_key(home, model, cut):
    home.tools(f"""
        import asyncio
        keys = []

        @tool(effect="idempotent", timeout=0.1)
        async def charge(ctx: Context) -> str:
            keys.append(ctx.idempotency_key)
            if len(keys) < 3:
                {cut}
            return " ".join(keys)
    """)
    home.agent(tools=["charge"])
    model.script(call("charge"), call("charge"), call("charge"), finish())
    await home.run()
    *attempts, fresh = model.requests[-1].results[-1].split()
    assert len(attempts) == 3 and len(set(attempts)) == 1 and fresh not in attempts


@pytest.mark.parametrize(("history", "payments"), [("fresh", ["1", "2"]), ("keep", ["1"])])
async def test_the_next_run_hears_of_a_call_that_was_cut_off(home, model, paid, history, payments):
    home.agent(tools=["pay"], history=history)
    model.script(call("pay", amount=1, hang=True), call("pay", amount=2), finish())
    run_id = await home.send()
    await until(paid)
    await home.store.write(admin.cancel, run_id)
    await home.run()
    assert "last call of pay is unknown" in model.requests[1].text and paid() == payments


async def test_agents_that_call_each_other_do_not_wait_for_each_others_workspace(home, model):
    for name, other in ("ab", "ba"):
        home.agent(name, tools=[f"agent:{other}"], verify="true", sandbox="none")

    async def respond(request):
        await until(lambda: len(model.requests) >= 2)
        return finish() if request.results or "Your task" in request.text else call(request.tools[0], task="help")

    model.respond = respond
    ids = [await home.send("a"), await home.send("b")]
    assert [(await home.ended(run_id)).status for run_id in ids] == ["done", "done"]


async def test_a_skill_is_saved_only_with_approval(home, model):
    home.agent(tools=["files", "save_skill"])
    skill = {"name": "tidy", "description": "When untidy.", "instructions": "Tidy up."}
    model.script(call("write_file", path="skills/tidy/SKILL.md", content="x"), call("save_skill", **skill), finish())
    run, file = await home.run(), home.path / "work/a/skills/tidy/SKILL.md"
    assert (run.reason, file.exists()) == ("approval", False)
    await decide(home, run, "approved")
    assert "Tidy up." in file.read_text()
