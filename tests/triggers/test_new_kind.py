"""A new kind of trigger takes one folder and one line of the registry, and gets a cursor."""

import asyncio
import shutil
from pathlib import Path

import pytest

from support.home import until
from support.model_server import finish
from wakeful.state.queue.inbox import Arrival, event_data
from wakeful.state.triggers import cursors

ROOT = Path(__file__).parents[2]
REGISTRY_LINE = 'Kind("lines.kind:LinesTrigger", "lines.kind:LinesSource"),'
LINES = {"lines": "list.txt", "password_env": "HOOK_SECRET"}


@pytest.fixture
def with_toy_kind(tmp_path, monkeypatch):
    """Makes `wakeful` processes run a copy of the package that has the toy's folder and its line, and nothing more."""
    package = tmp_path / "site/wakeful"
    shutil.copytree(ROOT / "triggers", package / "triggers")
    for unchanged in ("agents", "scheduler", "state"):
        (package / unchanged).symlink_to(ROOT / unchanged)
    (package / "triggers/lines").mkdir()
    shutil.copy(Path(__file__).with_name("toy_kind.py"), package / "triggers/lines/kind.py")
    registry = package / "triggers/registry.py"
    registry.write_text(registry.read_text().replace("KINDS = [", f"KINDS = [{REGISTRY_LINE}"))
    monkeypatch.setenv("PYTHONPATH", str(package.parent))


async def test_a_new_kind_fires_once_for_each_item_and_goes_on_after_a_restart(with_toy_kind, home, model):
    model.respond = lambda request: finish()
    # The schedule is gone at the restart. Deactivating its cursor must leave the other kind's alone.
    home.agent(triggers=[LINES, {"every": "1d"}])
    home.write("work/a/list.txt", "one\ntwo\n")
    with home.process():
        await until(lambda: len(model.requests) >= 2)
    home.agent(triggers=[LINES])
    home.write("work/a/list.txt", "one\ntwo\nzebra\n")
    with home.process():
        await until(lambda: any("zebra" in request.text for request in model.requests))
    runs = [home.report("show", event["run_id"]) for event in home.report("why", "a")["events"]]
    assert sorted(event["data"]["body"] for run in runs for event in run["events"]) == ["one", "two", "zebra"]


@pytest.mark.parametrize("database_url", [None])
async def test_commands_know_a_new_kind(with_toy_kind, home):
    home.agent("a", triggers=[LINES | {"filter": "body"}])
    home.agent("b", triggers=[LINES | {"password_env": "UNSET"}])
    home.agent("c", triggers=[LINES | {"pasword_env": "X"}])
    checked = home.command("check").stderr
    assert "agents/a.md" not in checked
    assert "agents/b.md:4: the password is not set" in checked
    assert "did you mean 'password_env'" in checked
    assert [fire["agent"] for fire in home.report("status")["next"]] == ["a"]
    assert home.report("why", "a")["schedule"] == ["On a new line in list.txt, if body"]


def item(text):
    return Arrival("a", "inbox", event_data("lines", "inbox", 0, body=text))


async def test_of_two_nodes_that_read_the_same_items_one_stores_them(rig, other_node):
    key = cursors.CursorKey("a", "lines", "inbox")
    for expected, position in ((None, "1"), ("1", "2")):
        moves = [
            node.store.write(cursors.advance, key, expected, position, [item(position)]) for node in (rig, other_node)
        ]
        assert sorted(await asyncio.gather(*moves)) == [False, True]
    assert [event.data["body"] for event in rig.events()] == ["1", "2"]


async def test_a_cursor_stays_where_it_is_if_an_event_cannot_be_stored(rig):
    key = cursors.CursorKey("a", "lines", "inbox")
    with pytest.raises(KeyError):
        await rig.store.write(cursors.advance, key, None, "2", [item("good"), Arrival("a", "inbox", {})])
    assert (await rig.store.read(cursors.read, key), rig.events()) == (None, [])


async def test_a_schedule_of_the_same_name_does_not_touch_a_cursor(rig):
    key = cursors.CursorKey("a", "lines", "inbox")
    await rig.store.write(cursors.advance, key, None, "7")
    await rig.start(rig.agent({"every": "1m", "name": "inbox"}))
    await rig.pass_time(60)
    await rig.start()
    assert await rig.store.read(cursors.read, key) == "7"
