import asyncio
import json
import signal
import subprocess

import pytest

from support.home import HOOK_SECRET, WAKEFUL, until
from support.model_server import call, fail, finish, say, stall


@pytest.fixture(params=["standalone", "daemon"])
async def ready(request, home, wakeful):
    """Starts the daemon, in the half of the runs that has one."""

    async def start():
        if request.param == "daemon":
            await home.start()

    return start


async def test_a_run_is_followed_to_its_result(wakeful, model, ready):
    model.script(call("lookup", query="tea").but(text="Let me look that up."), finish("It is green."))
    await ready()
    printed = await wakeful.text("run", "a", "What about tea?")
    parts = ["Let me look that up.", "→ lookup query: tea", "found tea", "done: 2 steps", "It is green.\n"]
    assert [printed.rindex(part) for part in parts] == sorted(printed.rindex(part) for part in parts)
    assert printed.count("Let me look") == 1
    assert "What about tea?" in model.requests[0].text
    assert model.requests[0].body["stream"]


async def test_json_is_only_the_final_run(wakeful, model):
    model.script(finish("Fine.").but(usage=(1000, 100, 250)))
    run = await wakeful.json("run", "a")
    expected = {"agent": "a", "status": "done", "result": "Fine.", "steps": 1, "tokens": 1100, "usd": 0.0012}
    assert {key: run[key] for key in expected} == expected
    assert run["cached_share"] == 0.25
    assert not model.requests[0].body.get("stream")


async def test_exit_codes_tell_failing_from_waiting(wakeful, model, ready):
    model.script(finish("No luck.", outcome="failed"), call("sleep", seconds=3600))
    await ready()
    assert (await wakeful.json("run", "a", code=1))["status"] == "failed"
    sleeping = await wakeful.json("run", "a", code=3)
    assert (sleeping["reason"], bool(sleeping["wakes_at"])) == ("sleep", True)
    assert f"run {sleeping['id']}, earlier in its thread, sleeps" in await wakeful.text("run", "a", code=3)


async def test_a_short_back_off_is_waited_out(wakeful, model, ready):
    model.script(fail(429, headers={"Retry-After": "0"}), finish())
    await ready()
    assert "No reply from lab:small" in await wakeful.text("run", "a")


async def test_sub_agents_are_waited_for_unless_they_need_the_owner(wakeful, home, model, ready):
    home.agent("boss", tools=["agent:a"])

    def respond(request):
        if request.results:
            return finish(f"heard {request.results[0]}")
        if "ask" not in request.tools:
            return call(request.tools[0], task="doubt" if "doubt" in request.text else "work")
        return call("ask", question="Which one?") if "doubt" in request.text else finish("42")

    model.respond = respond
    await ready()
    assert "42" in (await wakeful.json("run", "boss"))["result"]
    printed = await wakeful.text("run", "boss", "doubt", code=3)
    child = (await wakeful.json("runs", "--agent", "a"))[0]
    assert "Which one?" in printed and f"wakeful answer {child['id']}" in printed


async def test_what_holds_a_queued_run_is_said(wakeful, home, model):
    home.agent(tools=["sleep"], verify="true", sandbox="none", thread="body")
    model.script(call("sleep", seconds=3600))
    await home.start()
    await wakeful("run", "a", "one", code=3)
    assert "which has the workspace, sleeps" in await wakeful.text("run", "a", "two", code=3)
    await wakeful("pause", "a")
    assert "a is paused" in await wakeful.text("run", "a", "three", code=3)


async def test_a_dry_run_lists_what_it_would_have_done(wakeful, home, model):
    model.script(call("lookup", query="x"), call("send", to="ops"), finish())
    printed = await wakeful.text("run", "a", "--dry-run")
    assert "found x" in printed
    assert 'Would have done:\n    send {"to": "ops"}\n\n' in printed
    assert not (home.path / "sent.log").exists()


async def test_a_real_result_is_not_mistaken_for_a_withheld_call(wakeful, home, model):
    home.tools('@tool\ndef deploy() -> str:\n    """Deploy it."""\n    return "Dry run: nothing to change"\n')
    home.agent(tools=["deploy"])
    model.script(call("deploy"), finish())
    printed = await wakeful.text("run", "a")
    assert "Dry run: nothing to change" in printed and "Would have done" not in printed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_an_event_comes_from_a_file_without_secrets(wakeful, model, tmp_path, encoding):
    file = tmp_path / "event.json"
    file.write_text(json.dumps({"order": "Käse", "key": HOOK_SECRET}, ensure_ascii=False), encoding)
    model.script(finish())
    run = await wakeful.json("run", "a", "--event", file)
    [event] = (await wakeful.json("show", run["id"]))["events"]
    assert event["data"]["body"] == {"order": "Käse", "key": "[secret HOOK_SECRET]"}


async def test_an_event_that_show_lists_can_be_run_again(wakeful, model, home):
    given = {"body": {"data": {"order": 17}}, "headers": {"x-shop": "north"}}
    model.script(finish(), finish())
    event = given
    for _ in range(2):
        run = await wakeful.json("run", "a", "--event", home.write("event.json", json.dumps(event)))
        [event] = (await wakeful.json("show", run["id"]))["events"]
        assert {name: event["data"].get(name) for name in given} == given


async def test_bad_requests_start_nothing(wakeful, home):
    bad = home.write("bad.json", '{\n"a": }')
    deep = home.write("deep.json", "[" * 500 + "]" * 500)
    home.agent("broken", toolz=[])
    assert "bad.json:2: the event is not JSON" in await wakeful.error("run", "a", "--event", bad)
    assert "nested" in await wakeful.error("run", "a", "--event", deep)
    assert "No such file" in await wakeful.error("run", "a", "--event", "missing.json")
    assert "agents/broken.md:2: unknown key 'toolz'" in await wakeful.error("run", "broken")
    assert await wakeful.error("run", "borken") == "there is no agent 'borken'; did you mean 'broken'?"
    assert await wakeful.json("runs") == []


async def test_show_follow_attaches_to_a_run(wakeful, home, model):
    model.script(call("lookup", query="x"), say("All is well.", delay=0.4))
    run_id = await home.send()
    printed = await wakeful.text("show", run_id[:6], "--follow")
    assert "found x" in printed and printed.endswith("All is well.\n")


async def test_an_interrupted_run_is_kept(wakeful, home, model):
    model.script(stall())
    command = [*WAKEFUL, "--home", str(home.path), "run", "a"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        await until(lambda: model.requests, timeout=60)
        process.send_signal(signal.SIGINT)
        _, complaint = await asyncio.to_thread(process.communicate)
    [run] = await wakeful.json("runs")
    assert (process.returncode, run["status"]) == (130, "queued")
    assert complaint.strip() == f"Run {run['id']} is kept; to end it: wakeful cancel {run['id']}"
