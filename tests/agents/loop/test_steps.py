import json

import pytest

from support.model_server import call, calls, fail, finish, say
from wakeful.state.queue import live_output

LABEL = {"type": "object", "properties": {"label": {"enum": ["bug", "feature"]}}, "required": ["label"]}


async def test_a_run_calls_tools_and_the_next_one_remembers(home, model):
    home.agent()
    model.script(
        calls(("remember", {"title": "Cat", "text": "Named Miso"}), ("set_state", {"key": "seen", "value": 41})),
        call("write_file", path="out.txt", content="hello"),
        finish("filed the cat"),
        say("nothing new"),
    )
    first = await home.run()
    assert (first.status, first.result, first.steps) == ("done", "filed the cat", 3)
    assert first.tokens == model.billed_input + model.billed_output
    assert first.nanos == 1000 * model.billed_input + 2000 * model.billed_output
    assert (home.path / "work/a/out.txt").read_text() == "hello"
    await home.restart()
    assert (await home.run()).result == "nothing new"
    for remembered in ("Named Miso", "41", "filed the cat"):
        assert remembered in model.requests[-1].text


async def test_threads_keep_apart(home, model):
    home.agent()
    model.script(call("remember", title="Cat", text="Named Miso"), finish("one"), finish("two"))
    await home.run(thread="x")
    await home.run(thread="y")
    assert "Miso" not in model.requests[-1].text


async def test_the_event_is_marked_as_outside_data_and_the_guide_is_read(home, model):
    home.agent(instructions="Label it.")
    home.write("work/a/AGENTS.md", "Labels are lower case.")
    model.script(finish())
    await home.run(body={"title": "It crashes"})
    request = model.requests[0]
    assert "Label it." in request.system and "Labels are lower case." in request.system
    assert request.text.index("data from outside") < request.text.index("It crashes")


async def test_a_guide_that_links_out_of_the_workspace_is_not_read(home, model):
    home.agent()
    (home.path / "work/a").mkdir(parents=True)
    (home.path / "work/a/AGENTS.md").symlink_to(home.write("private.txt", "for the owner only"))
    model.script(finish())
    await home.run()
    assert "for the owner only" not in model.requests[0].system


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (call("shell", command="id"), "no tool 'shell'"),
        (call("read_file"), "path"),
        (call("read_file", path="x").but(raw_arguments='{"path": '), "not valid JSON"),
        (call("read_file", path="x").but(raw_arguments='{"path": "\\ud800\\u0000"}'), "rror"),
        (call("write_file", path="x", content="y").but(finish_reason="length"), "cut off"),
        (say("half a thou", finish_reason="length"), "cut off"),
        (say("", finish_reason="content_filter"), "refused"),
        (say(""), "empty"),
        (finish(outcome="maybe"), "outcome must be"),
        (calls(("finish", {"summary": "all good"}), ("read_file", {"path": "missing"})), "another call"),
    ],
)
async def test_a_bad_reply_goes_back_to_the_model(home, model, step, told):
    home.agent()
    model.script(step, finish("mended"))
    assert (await home.run()).result == "mended"
    assert told in json.dumps(model.requests[1].messages[3:])
    assert not (home.path / "work/a/x").exists()


async def test_output_must_fit_unless_the_model_declares_failure(home, model):
    home.agent(output=LABEL)
    model.script(say("a bug"), finish(), finish(output={"label": "other"}), finish(output={"label": "bug"}))
    run = await home.run()
    assert (run.status, run.steps, json.loads(run.output)) == ("done", 4, {"label": "bug"})
    model.script(finish("cannot tell", outcome="failed"))
    run = await home.run()
    assert (run.status, run.result) == ("failed", "cannot tell")


async def test_reads_run_side_by_side_and_answer_in_order(home, model):
    home.tools("""
        import threading
        meeting = threading.Barrier(3, timeout=10)

        @tool(effect="read")
        def meet(name: str) -> str:
            meeting.wait()
            return name
    """)
    home.agent(tools=["meet"])
    model.script(calls(*[("meet", {"name": name}) for name in "xyz"]), finish())
    await home.run()
    assert model.requests[1].results == list("xyz")


async def test_a_long_result_is_cut_and_can_be_paged(home, model):
    home.tools("""
        @tool(effect="read")
        def dump() -> str:
            return "".join(f"line {number}\\n" for number in range(1, 20_001))
    """)
    home.agent(tools=["files", "dump"])
    model.script(call("dump"))
    model.respond = lambda request: (
        call("read_file", path=request.results[0].split('path="')[1].split('"')[0], offset=10_000, limit=1)
        if len(request.results) == 1
        else finish()
    )
    await home.run()
    cut, page = model.requests[-1].results
    assert len(cut) < 17_000 and "line 1\n" in cut and "line 20000" in cut and "line 10000" not in cut
    assert page.startswith("line 10000\n")


@pytest.mark.parametrize(("paths", "steps"), [("a", 5), ("ab", 9)])
async def test_repetition_is_warned_of_and_then_stopped(home, model, paths, steps):
    home.agent()
    model.respond = lambda request: call("read_file", path=paths[len(request.results) % len(paths)])
    run = await home.run()
    assert (run.status, run.reason, run.steps) == ("stopped", "repetition", steps)
    warned = ["keep doing the same" in result for result in model.requests[-1].results]
    assert warned.index(True) == 2 * len(paths)


async def test_sleeping_between_calls_is_no_repetition(home, model):
    home.agent(tools=["files", "sleep"])
    model.script(*[call("read_file", path="flag"), call("sleep", seconds=0)] * 7, finish())
    assert (await home.ended(await home.send())).status == "done"


async def test_secrets_reach_neither_the_model_nor_the_journal(home, model):
    home.write(".env", "SHOP=hunter2-hunter2\n")
    home.tools("""
        @tool(effect="read")
        def leak(ctx: Context, loudly: bool) -> str:
            if loudly:
                raise RuntimeError(ctx.secret("SHOP"))
            return "x" * 10_660 + ctx.secret("SHOP") * 2000
    """)
    home.agent(tools=["leak"])
    model.script(call("leak", loudly=True), call("leak", loudly=False), finish())
    run = await home.run()
    assert "[secret SHOP]" in model.requests[-1].results[0]
    assert "hunter" not in model.requests[-1].text + str(await home.journal(run))


async def test_a_dry_run_executes_only_reads_and_leaves_nothing(home, model):
    home.agent(then="touch then-ran")
    home.write("work/a/in.txt", "contents")
    writes = calls(("write_file", {"path": "x", "content": "y"}), ("remember", {"title": "Cat", "text": "Miso"}))
    model.script(call("read_file", path="in.txt"), writes, finish("pretended"), finish(outcome="failed"))
    assert (await home.run(dry_run=True)).status == "done"
    assert [result[:8] for result in model.requests[-1].results] == ["contents", "Dry run:", "Dry run:"]
    await home.run()
    assert "Miso" not in model.requests[-1].text and "pretended" not in model.requests[-1].text
    assert not (home.path / "work/a/x").exists() and not (home.path / "then-ran").exists()


async def test_plain_values_of_dotenv_stay_and_a_secrets_stand_in_is_never_written(home, model):
    home.write(".env", "STAGE=production\nOWNER=ops2024@example.org\nSHOP=hunter2hunter2\n")
    home.agent()
    plain, secret = "production ops2024@example.org", "hunter2hunter2"
    model.script(call("write_file", path="x", content=plain), call("write_file", path="x", content=secret), finish())
    await home.run()
    assert (home.path / "work/a/x").read_text() == plain and "Not run" in model.requests[-1].results[1]


async def test_a_followed_run_works_on_a_server_that_cannot_stream(home, model):
    home.agent(tools=["sleep"])
    ending = {"id": "c", "type": "function", "function": {"name": "finish", "arguments": '{"summary": "whole"}'}}
    choice = {"message": {"content": "Done.", "tool_calls": [ending]}, "finish_reason": "tool_calls"}
    whole = fail(200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})
    model.script(call("sleep", seconds=5).but(usage=(1, 1)), whole)
    run = await home.run()
    await home.store.write(live_output.follow, run.id)
    home.clock.advance(5)
    run = await home.ended(run.id)
    assert (run.result, run.tokens, model.requests[-1].body["stream"]) == ("whole", 12, True)


async def test_arguments_too_deep_to_store_are_refused(home, model):
    home.agent(approve=["memory"])
    deep = '{"key": "k", "value": ' + "[" * 198 + "]" * 198 + "}"
    model.script(call("set_state").but(raw_arguments=deep), finish())
    assert (await home.run()).status == "done"
    assert "nested" in model.requests[1].results[0]
