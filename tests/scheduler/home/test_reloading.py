import asyncio
import shutil

import pytest

from wakeful.scheduler.home.watcher import DEBOUNCE_SECONDS, HomeWatcher

TOOL = 'from wakeful.agents import tool\n\n@tool\ndef lookup() -> str:\n    "{}"\n    return ""\n'


def test_only_what_changed_is_new(folder):
    folder.agent(name="a")
    folder.agent(name="b")
    folder.agent(name="c")
    folder.write(".env", "CHAT_KEY=first-value1")
    before = folder.load()
    folder.agent("plan: true", name="b")
    (folder.path / "agents/c.md").unlink()
    folder.write(".env", "CHAT_KEY=second-value2")
    after = folder.load(previous=before)
    assert list(after.agents) == ["a", "b"]
    assert after.agents["a"] is before.agents["a"]
    assert after.agents["b"].agent.config.plan is True
    assert after.secrets is before.secrets
    assert after.secrets.get("CHAT_KEY") == "second-value2"
    assert after.secrets.scrub("first-value1") == "[secret CHAT_KEY]"


def test_new_settings_reach_an_unchanged_agent(folder):
    folder.agent()
    before = folder.load()
    folder.write("wakeful.toml", 'model = "ollama:qwen3"\ntimezone = "Asia/Tokyo"')
    definition = folder.load(previous=before).agents["a"]
    assert (definition.agent.config.model, definition.triggers.zone.key) == (["ollama:qwen3"], "Asia/Tokyo")


@pytest.mark.parametrize("edit", ["", "--", "---\ntrigg", "---\nplan: true\n---\n", "---\ntools: shel\n---\nDo it."])
def test_a_broken_edit_keeps_the_last_good_definition(folder, edit):
    folder.agent("triggers: {every: 1h}")
    good = folder.load()
    folder.write("agents/a.md", edit)
    reloaded = folder.load(previous=folder.load(previous=good))
    restarted = folder.load(last_good={"a": good.agents["a"].source})
    assert reloaded.agents["a"] is good.agents["a"]
    assert restarted.agents["a"].triggers.triggers[0].every == 3600
    assert list(reloaded.broken) == list(restarted.broken) == ["a"]
    folder.agent()
    assert folder.load(previous=reloaded).broken == {}


@pytest.mark.parametrize("toml", ["", 'model = "antropic:x"', 'model = "anthropic:claude-sonnet-5-6"'])
def test_losing_the_model_or_its_key_disarms_nothing(folder, toml):
    folder.write("wakeful.toml", 'model = "ollama:qwen3"')
    folder.agent("triggers: {every: 1h}")
    before = folder.load()
    folder.write("wakeful.toml", toml)
    after = folder.load(previous=folder.load(previous=before))
    assert list(after.agents) == list(after.broken) == ["a"]


def test_a_definition_that_has_become_unsafe_does_not_stand(folder):
    folder.settings(tables='[models."lab:small"]\ninput_usd = 1\noutput_usd = 1\n')
    folder.agent("budget: {usd: 1}")
    before = folder.load()
    folder.settings()
    assert (list(before.agents), folder.load(previous=before).agents) == (["a"], {})


@pytest.mark.parametrize(("edit", "problems"), [("", []), ("\ndef (", ["tools/mine.py:2"])])
def test_a_broken_tool_file_keeps_its_tools(folder, edit, problems):
    file = folder.write("tools/mine.py", TOOL.format("First."))
    folder.agent("tools: lookup")
    home = folder.load()
    file.write_text(edit)
    home = folder.load(previous=home)
    assert [f"{problem.file}:{problem.line}" for problem in home.problems] == problems
    assert home.agents["a"].agent.python_tools["lookup"].description == "First."
    file.write_text(TOOL.format("Second."))
    home = folder.load(previous=home)
    assert home.agents["a"].agent.python_tools["lookup"].description == "Second."
    file.unlink()
    assert "unknown tool 'lookup'" in folder.load(previous=home).broken["a"]


def test_one_agent_loads_with_those_it_calls_and_hides_from_all(folder, tmp_path):
    folder.agent("tools: agent:b\nverify: agent:c")
    folder.agent("tools: agent:a", name="b")
    folder.agent(name="c")
    folder.agent(f"workspace: {tmp_path}/repo", name="d")
    folder.agent("tols: x", name="e")
    home = folder.load(only="a")
    assert (sorted(home.agents), home.problems) == (["a", "b", "c"], [])
    assert home.agents["a"].agent.confinement.hidden == (tmp_path / "repo",)


@pytest.fixture
async def changes(folder):
    noticed = asyncio.Queue()

    async def on_change():
        noticed.put_nowait(None)
        raise RuntimeError("a failed reload must not end the watching")

    watcher = HomeWatcher(folder.path, on_change)
    await watcher.start()
    yield noticed
    await watcher.close()


async def test_edits_are_noticed_also_in_folders_that_come_later_or_are_replaced(folder, changes):
    def replace_folder():
        shutil.rmtree(folder.path / "agents")
        folder.agent(name="b")

    for edit in (
        folder.agent,
        lambda: folder.agent("plan: true"),
        replace_folder,
        lambda: folder.agent("plan: true", name="b"),
        lambda: folder.write("skills/x/SKILL.md", "One."),
        lambda: folder.write("skills/x/SKILL.md", "Two."),
        lambda: folder.write("draft", "A=1").rename(folder.path / ".env"),
    ):
        edit()
        await asyncio.wait_for(changes.get(), 10)


async def test_a_burst_is_one_change_and_the_daemons_own_files_are_none(folder, changes):
    for number in range(20):
        folder.agent(name=f"a{number}")
    await asyncio.wait_for(changes.get(), 10)
    for name in ("work/a/x.md", "state/wakeful.db", "agents/.a1.md.swp", "serve.log"):
        folder.write(name, "x")
    await asyncio.sleep(4 * DEBOUNCE_SECONDS)
    assert changes.empty()


async def test_an_edit_before_the_start_is_noticed(folder):
    noticed = asyncio.Queue()
    watcher = HomeWatcher(folder.path, lambda: noticed.put(None))
    folder.agent()
    await watcher.start()
    await asyncio.wait_for(noticed.get(), 10)
    await watcher.close()


async def test_the_sweep_finds_what_sends_no_notification(folder, tmp_path):
    (elsewhere := tmp_path / "a.md").write_text("One.")
    (folder.path / "agents").mkdir()
    (folder.path / "agents/a.md").symlink_to(elsewhere)
    noticed = asyncio.Queue()
    watcher = HomeWatcher(folder.path, lambda: noticed.put(None), scan_interval=0.1)
    await watcher.start()
    elsewhere.write_text("Another.")
    await asyncio.wait_for(noticed.get(), 10)
    await watcher.close()
