import pytest

from support.home import until
from support.model_server import calls, finish
from support.run_states import column
from wakeful.state.queue import admin

PAY = """
@tool(effect="{}")
def pay(ctx: Context, to: str, amount: int) -> str:
    "Pay."
    with open(ctx.workspace.parent.parent / "paid", "a") as file:
        file.write(f"{{to}} ")
    return "Paid."
"""
ANN = ("pay", {"to": "ann", "amount": 5})
BOB = ("pay", {"to": "bob", "amount": 5})


@pytest.mark.parametrize("effect", ["unsafe", "idempotent"])
async def test_a_copy_in_one_reply_is_not_run(home, model, effect):
    home.tools(PAY.format(effect))
    home.agent(tools=["pay"])
    model.script(calls(ANN, BOB, ("pay", {"amount": 5, "to": "ann"}), BOB), calls(ANN), finish())
    assert (await home.run()).status == "done"
    assert (home.path / "paid").read_text() == "ann bob ann "
    assert ["duplicate" in result for result in model.requests[1].results] == [False, False, True, True]


async def test_a_copy_needs_no_second_approval_and_shares_a_denial(home, model):
    home.tools(PAY.format("unsafe"))
    home.agent(tools=["pay"], approve=["pay"])
    model.script(calls(ANN, ANN), finish())
    run = await home.run()
    await home.store.write(admin.decide, run.id, "denied")
    run = await home.ended(run.id)
    assert [result.error for result in await home.journal(run, "result")] == [True, True, False]
    assert not (home.path / "paid").exists()


async def test_in_the_workspace_a_repeat_after_another_call_is_meant(home, model):
    def append(text):
        return "write_file", {"path": "log", "content": text, "append": True}

    home.agent()
    model.script(calls(append("a\n"), append("b\n"), append("a\n")), calls(append("c\n"), append("c\n")), finish())
    await home.run()
    assert (home.path / "work/a/log").read_text().split() == ["a", "b", "a", "c"]


@pytest.mark.parametrize(("tools", "runs"), [(["files"], 2), (["pay"], 1)])
async def test_a_task_is_given_twice_only_to_a_subagent_that_cannot_act(home, model, tools, runs):
    home.tools(PAY.format("unsafe"))
    home.agent(tools=["agent:b"])
    home.agent("b", instructions="Help.", tools=tools)
    model.script(calls(("agent_b", {"task": "go"}), ("agent_b", {"task": "go"})))
    model.respond = lambda _: finish()
    await home.ended(await home.send())
    assert sum("Help." in request.system for request in model.requests) == runs


async def test_a_task_is_not_given_twice_to_a_subagent_that_is_away_for_a_moment(home, model):
    home.agent(tools=["agent:b"])
    home.agent("b")
    model.script(calls(("agent_b", {"task": "go"}), ("agent_b", {"task": "go"})).but(delay=0.7))
    await home.send()
    await until(lambda: model.requests)
    (home.path / "agents/b.md").unlink()
    await home.daemon.reload()
    assert len(await until(lambda: column(home.store, "SELECT id FROM runs WHERE agent = 'b'"))) == 1
