from support.home import HOOK_SECRET
from support.model_server import call, finish


async def test_the_call_that_is_shown_is_the_one_approved(wakeful, home, model):
    home.agent(tools=["send"], approve=["send"])
    model.script(call("send", to="ops"), finish())
    run = await home.run()
    request = (await wakeful.json("show", run.id))["request"]
    assert (request["tool"], request["arguments"]) == ("send", {"to": "ops"})
    assert 'send({"to":"ops"})' in await wakeful.text("status")
    assert "waits for no answer" in await wakeful.error("answer", run.id, "yes", code=1)
    await wakeful("approve", run.id[:5].upper())
    assert (await home.ended(run.id)).status == "done"
    assert (home.path / "sent.log").read_text() == "ops\n"
    printed = await wakeful.text("show", run.id)
    assert printed.index("→ send") < printed.index("Approved, by owner") < printed.index("← send")
    assert "is done" in await wakeful.error("approve", run.id, code=1)


async def test_the_owners_words_reach_the_model_without_secrets(wakeful, home, model):
    home.agent(tools=["send", "ask"], approve=["send"])
    model.script(call("send", to="ops"), call("ask", question="Then whom?"), finish())
    run = await home.run()
    await wakeful("deny", run.id, f"not with {HOOK_SECRET}")
    await wakeful("show", run.id, "--follow", code=3)
    assert await wakeful.error("answer", run.id, " ") == "the answer is empty"
    await wakeful("answer", run.id, f"sales, {HOOK_SECRET}")
    await home.ended(run.id)
    denial, answer = model.requests[-1].results
    assert "not with [secret HOOK_SECRET]" in denial and "sales, [secret HOOK_SECRET]" in answer
    assert HOOK_SECRET not in await wakeful.text("show", run.id, "--json")
    assert not (home.path / "sent.log").exists()


async def test_resume_takes_one_run_or_many(wakeful, home, model):
    home.agent("b")
    model.respond = lambda _: finish(outcome="failed")
    first, second, other = [(await wakeful.json("run", name, code=1))["id"] for name in "aab"]
    assert "name one run" in await wakeful.error("resume")
    assert "not one of stopped, failed" in await wakeful.error("resume", "--status", "done")
    assert await wakeful.json("resume", "--status", "stopped") == []
    assert [run["id"] for run in await wakeful.json("resume", "--agent", "a")] == [second, first]
    assert "No daemon is up" in (await wakeful("resume", other)).stderr
    model.respond = lambda _: finish()
    await home.start()
    assert [(await home.ended(run_id)).status for run_id in (first, second, other)] == ["done"] * 3


async def test_a_paused_agent_works_off_its_queue_when_unpaused(wakeful, home, model):
    model.script(finish())
    await wakeful("pause", "a")
    run_id = await home.send()
    assert any("paused" in hold for hold in (await wakeful.json("why", "a"))["holds"])
    assert await wakeful.json("unpause", "a") == {"agent": "a", "paused": False, "queued": 1}
    assert (await home.ended(run_id)).status == "done"
    assert "no agent 'b'" in await wakeful.error("pause", "b")


async def test_wakes_are_listed_and_cancelled(wakeful, model):
    model.script(call("schedule", key="dentist", at="2h", prompt="Remind me"), finish())
    await wakeful("run", "a")
    assert [(wake["key"], wake["prompt"]) for wake in await wakeful.json("wakes", "a")] == [("dentist", "Remind me")]
    assert "Remind me" in await wakeful.text("why", "a")
    await wakeful("wakes", "a", "--cancel", "dentist")
    assert await wakeful.json("wakes", "a") == []
    assert "no pending wake" in await wakeful.error("wakes", "a", "--cancel", "dentist", code=1)


async def test_a_broken_file_is_not_in_the_way(wakeful, home, model):
    model.script(call("sleep", seconds=3600))
    run = await wakeful.json("run", "a", code=3)
    home.write("agents/a.md", "---\ntools: [\n---\n")
    assert [found["id"] for found in await wakeful.json("runs", "--agent", "a")] == [run["id"]]
    assert (await wakeful.json("cancel", run["id"]))["status"] == "cancelled"
    [agent] = await wakeful.json("agents")
    assert (agent["status"], agent["last_run"]["id"]) == ("broken", run["id"])
    assert "last good definition stays armed: agents/a.md:" in await wakeful.text("why", "a")
