"""Agents that are renamed, removed or disabled while they have runs."""

import asyncio

import pytest

from support.home import Home, until
from support.model_server import call, finish
from support.run_states import column
from wakeful.scheduler.daemon import agent_monitor
from wakeful.state.outbox import subscriptions
from wakeful.state.queue import inbox, runs
from wakeful.state.rows import MessageRow
from wakeful.triggers.after.source import AfterSource
from wakeful.triggers.routing import manual


@pytest.fixture(autouse=True)
def _short_grace(monkeypatch):
    monkeypatch.setattr(agent_monitor, "GRACE", 0.3)
    monkeypatch.setattr(agent_monitor, "INTERVAL_WHEN_SHARED", 0.1)


def rename_file(home, old, new):
    (home.path / f"agents/{old}.md").rename(home.path / f"agents/{new}.md")


async def belongs_to(home, run_id, agent):
    async def look():
        return (await home.store.read(runs.find, run_id)).agent == agent

    await until(look)


@pytest.mark.parametrize("while_serving", [True, False])
async def test_a_renamed_file_takes_everything_along(wakeful, home, model, while_serving):
    home.agent(tools=["ask", "memory"], triggers=[{"watch": "in/*.txt", "settle": "10ms"}])
    home.write("work/a/in/1.txt", "one")
    model.script(call("remember", title="Tea", text="Green."), finish(), call("ask", question="Which?"))
    await home.start()
    await until(lambda: column(home.store, "SELECT id FROM runs WHERE status = 'done'"))
    asking, queued = await home.run(), await home.send()
    await wakeful("state", "a", "--set", "seen", "7")
    await wakeful("pause", "a")
    spent = (await wakeful.json("why", "a"))["today"]
    if not while_serving:
        await home.stop()
    rename_file(home, "a", "b")
    if not while_serving:
        await home.start()
    await belongs_to(home, asking.id, "b")
    report = await wakeful.json("why", "b")
    assert (report["today"], report["paused"]) == (spent, True)
    assert "Green." in await wakeful.text("notes", "b") and "seen" in await wakeful.text("state", "b")
    model.respond = lambda _: finish()
    await wakeful("unpause", "b")
    await wakeful("answer", asking.id, "That one.")
    assert (await home.ended(queued)).status == "done"
    home.write("work/b/in/2.txt", "two")
    await until(lambda: column(home.store, "SELECT id FROM events WHERE data LIKE '%2.txt%'"))
    assert len(await wakeful.json("runs")) == 4
    assert (home.path / "work/b/in/1.txt").exists() and not (home.path / "work/a").exists()


async def test_a_rename_lets_the_step_in_flight_end(wakeful, home, model):
    model.script(call("send", to="ops").but(delay=1), finish())
    run_id = await home.send()
    await until(lambda: model.requests)
    rename_file(home, "a", "b")
    await home.daemon.reload()
    run = await home.ended(run_id)
    assert (run.agent, run.status, len(model.requests)) == ("b", "done", 2)
    assert (home.path / "sent.log").read_text() == "ops\n"
    assert set(await column(home.store, "SELECT scope FROM spend")) == {"", "b"}


@pytest.mark.parametrize("name", [{}, {"name": "next"}])
async def test_a_run_that_ends_under_its_old_name_still_wakes_its_follower(wakeful, home, model, name):
    home.agent("follower", triggers=[{"after": "a", **name}])
    model.script(finish("First.").but(delay=1), finish())
    await home.send()
    await until(lambda: model.requests)
    (home.path / "agents/a.md").unlink()
    home.agent("b", tools=["lookup"])  # It is edited too, so it cannot be recognised.
    home.agent("follower", triggers=[{"after": "b", **name}])
    await home.daemon.reload()
    await until(lambda: len(model.requests) == 2, timeout=10)
    assert "First." in model.requests[1].text


async def test_what_a_late_node_stores_under_the_old_name_is_moved_and_not_doubled(wakeful, home, model):
    home.agent("follower", triggers=[{"after": "a"}])
    model.respond = lambda _: finish()
    await home.run()
    await until(lambda: column(home.store, "SELECT id FROM runs WHERE agent = 'follower' AND status = 'done'"))
    late_node, old_triggers = AfterSource(home.store), home.daemon.home.enabled_triggers()
    late_node.configure(old_triggers)
    [message] = await home.store.read(lambda tx: tx.fetch_all(MessageRow, "SELECT * FROM outbox"))
    rename_file(home, "follower", "b")
    await until(lambda: column(home.store, "SELECT id FROM runs WHERE agent = 'b'"))
    await late_node.deliver(message)
    assert await column(home.store, "SELECT agent FROM events WHERE kind = 'after'") == ["b"]
    late = await home.store.write(inbox.accept, manual(old_triggers["follower"], home.store.clock.now()))
    run = await home.ended(late.run_id)
    assert (run.agent, run.status) == ("b", "done")


async def test_a_second_edit_soon_after_an_unrecognised_rename_repeats_no_file(wakeful, home, model):
    keys = {"workspace": "shared", "triggers": [{"watch": "in/*.txt", "settle": "500ms"}]}
    home.agent("old", **keys)
    home.write("shared/in/1.txt", "one")
    model.respond = lambda _: finish()
    await home.start()
    await until(lambda: column(home.store, "SELECT id FROM runs WHERE status = 'done'"))
    (home.path / "agents/old.md").unlink()
    home.agent("new", tools=["lookup"], **keys)
    for _ in range(2):
        await home.daemon.reload()
    home.write("shared/in/2.txt", "two")
    await until(lambda: column(home.store, "SELECT id FROM events WHERE data LIKE '%2.txt%'"))
    assert await column(home.store, "SELECT agent FROM events ORDER BY number") == ["old", "new"]


async def test_a_node_that_is_late_to_see_a_rename_still_wakes_the_follower(wakeful, home, model):
    home.agent("follower", triggers=[{"after": "a"}])
    model.respond = lambda _: finish()
    await home.start()
    late_node = AfterSource(home.store)
    late_node.configure(home.daemon.home.enabled_triggers())
    rename_file(home, "a", "b")
    home.agent("follower")
    await until(lambda: column(home.store, "SELECT 1 FROM agents WHERE renamed_to = 'b' AND NOT renaming"))
    await home.store.write(subscriptions.update, [("b", "done", "after:follower")], [])
    await home.run("b")
    [message] = await home.store.read(lambda tx: tx.fetch_all(MessageRow, "SELECT * FROM outbox"))
    await late_node.deliver(message)
    assert await column(home.store, "SELECT agent FROM events WHERE kind = 'after'") == ["follower"]


@pytest.fixture
async def child(wakeful, home, model):
    """A run of `a` that asks a question for a run of `boss`."""
    home.write(".env", (home.path / ".env").read_text() + f"OPS={home.url}/nothing\n")
    home.settings('notify = [{url_env = "OPS"}]')
    home.agent("boss", tools=["agent:a"])
    model.script(call("agent_a", task="Find out."), call("ask", question="Which?"))
    await home.run("boss")
    [run_id] = await until(lambda: column(home.store, "SELECT id FROM runs WHERE reason = 'question'"))
    return await home.settled(run_id)


def warnings(home):
    return column(home.store, "SELECT detail FROM outbox WHERE cause = 'stranded'")


async def test_a_parent_gets_the_result_of_a_renamed_subagent_and_can_call_it_again(wakeful, home, model, child):
    rename_file(home, "a", "b")
    home.agent("boss", tools=["agent:b"])
    await belongs_to(home, child.id, "b")
    model.script(finish("Blue."), call("agent_a", task="More."), finish("Red."), finish())
    await wakeful("answer", child.id, "Blue.")
    assert (await home.ended(child.parent)).status == "done"
    assert model.requests[-1].results == ["Blue.", "Red."]


async def test_the_subagents_of_a_renamed_parent_count_against_its_new_name(wakeful, home, model, child):
    rename_file(home, "boss", "chief")
    await belongs_to(home, child.parent, "chief")
    model.respond = lambda _: finish()
    await wakeful("answer", child.id, "Blue.")
    assert (await home.ended(child.parent)).status == "done"
    assert set(await column(home.store, "SELECT scope FROM spend")) == {"", "a", "chief"}


@pytest.mark.parametrize("how", ["removed", "disabled"])
async def test_the_owner_is_told_of_stranded_runs_and_cancels_them(wakeful, home, model, child, how):
    home.agent(enabled=False) if how == "disabled" else (home.path / "agents/a.md").unlink()
    home.agent("boss")
    [warning] = await until(lambda: warnings(home))
    assert "1 run cannot go on, blocking runs of boss" in warning
    for report in (["status"], ["why", "a"], ["why", "boss"], ["check"]):
        assert "wakeful cancel --agent a" in await wakeful.text(*report)
    model.script(finish())
    assert await wakeful.text("cancel", "--agent", "a") == "Cancelled 1 run.\n"
    assert (await home.ended(child.parent)).status == "done"
    assert (await wakeful.json("status"))["problems"] == []


async def test_a_file_that_is_gone_for_a_moment_changes_nothing(wakeful, home, model, child, monkeypatch):
    monkeypatch.setattr(agent_monitor, "GRACE", 30)
    file = home.path / "agents/a.md"
    text = file.read_text()
    file.unlink()
    await home.daemon.reload()
    model.script(call("agent_a", task="Meanwhile."))
    meanwhile = await home.run("boss", thread="other")
    assert meanwhile.reason == "subagent"
    model.respond = lambda _: finish()
    file.write_text(text)
    await home.daemon.reload()
    assert (await home.ended(meanwhile.id)).status == "done"
    await wakeful("answer", child.id, "Blue.")
    assert (await home.ended(child.parent)).status == "done"
    assert not await warnings(home)


async def test_runs_and_notes_are_moved_into_an_agent_that_has_its_own(wakeful, home, model):
    home.agent("b", "Another job.", tools=["ask"])
    model.script(call("ask", question="Old?"), call("ask", question="New?"))
    old, new, queued = await home.run("a"), await home.run("b"), await home.send("a")
    for agent, title in (("b", "Both"), ("b", "New"), ("a", "Old"), ("a", "Both")):
        await wakeful("notes", agent, "--set", title, f"From {agent}.")
        await wakeful("state", agent, "--set", title, f"From {agent}.")
        home.write(f"work/{agent}/files/{title}", agent)
    assert "still has its file" in await wakeful.error("rename", "a", "b", code=1)
    (home.path / "agents/a.md").unlink()
    await home.daemon.reload()
    moved = await wakeful.json("rename", "a", "b")
    assert (moved["runs"], moved["left_behind"]) == (2, str(home.path / "work/a"))
    expected = {"Both": "From a.", "New": "From b.", "Old": "From a."}
    assert {note["title"]: note["text"] for note in await wakeful.json("notes", "b")} == expected
    assert {value["key"]: value["value"] for value in await wakeful.json("state", "b")} == expected
    assert {file.name for file in home.path.glob("work/b/files/*")} == set(expected)
    model.respond = lambda _: finish()
    for run in (old, new):
        await wakeful("answer", run.id, "Yes.")
    assert [(await home.ended(run_id)).status for run_id in (old.id, new.id, queued)] == ["done"] * 3


@pytest.mark.postgres
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_rename_waits_for_the_last_node_that_has_the_old_file(wakeful, home, model, tmp_path):
    other = Home(tmp_path / "other", model, home.database_url, home.clock)
    for node in (home, other):
        node.agent(tools=["ask"])
    model.script(call("ask", question="Which?"))
    run = await home.run()
    await other.start()
    try:
        rename_file(home, "a", "b")
        await home.daemon.reload()
        await asyncio.sleep(0.5)
        status = await wakeful.json("status")
        assert (status["stranded"], status["needs_owner"][0]["agent"]) == ([], "a")
        assert "a is being renamed to b" in status["problems"][0]
        rename_file(other, "a", "b")
        await belongs_to(home, run.id, "b")
        model.script(finish())
        await wakeful("answer", run.id, "Blue.")
        assert (await home.ended(run.id)).status == "done"
    finally:
        await other.stop()


@pytest.mark.parametrize(("absence", "runs_made"), [(3, 1), (60, 0)])
async def test_a_tick_is_owed_only_to_a_file_that_is_soon_back(home, model, absence, runs_made):
    model.respond = lambda _: finish()
    file = home.agent(triggers=[{"cron": "0 * * * *"}])
    home.clock.advance(-home.clock.now() % 3600 + 60)
    await home.start()
    home.clock.advance(-home.clock.now() % 3600 - 2)
    text = file.read_text()
    file.unlink()
    await home.daemon.reload()
    home.clock.advance(absence)
    await asyncio.sleep(0.3)
    file.write_text(text)
    await home.daemon.reload()
    await until(lambda: column(home.store, "SELECT id FROM runs")) if runs_made else await asyncio.sleep(0.3)
    assert len(await column(home.store, "SELECT id FROM runs")) == runs_made
