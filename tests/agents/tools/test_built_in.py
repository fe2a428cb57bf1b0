from support.model_server import call, finish
from wakeful.agents.tools import built_in


async def test_each_line_names_the_tools_that_its_module_makes(home, model):
    names = [name for line in built_in.BUILT_INS for name in line.names if name != "shell"]
    home.agent(tools=[name for name in names if name != "use_skill"], network=["example.org"])
    model.script(finish())
    await home.run()
    assert model.requests[0].tools == [*names, "finish"]


async def test_a_tools_author_can_say_that_the_outcome_is_unknown(home, model):
    home.tools("""
        from wakeful.agents import UnknownOutcomeError, tool

        @tool
        def pay() -> str:
            "Pay."
            raise UnknownOutcomeError("the bank hung up")
    """)
    home.agent(tools=["pay"])
    model.script(call("pay"), call("pay"))
    run = await home.run()
    assert (run.reason, (await home.journal(run, "result"))[0].outcome_unknown) == ("approval", True)
