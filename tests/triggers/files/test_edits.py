"""No edit of a watch fires for a file that the agent has had, and none loses a file that it has not."""

import asyncio
import shutil
from dataclasses import replace

import pytest

from support.home import until
from wakeful.state.queue import leases
from wakeful.triggers.files.source import WatchSource

FILES = ["a.pdf", "b.pdf", "c.csv"]
ALL = {"watch": "inbox/*.{pdf,csv}"}


def agent(rig, *watches, name="a", workspace=None):
    made = rig.agent(*(watch | {"settle": "20ms"} for watch in watches), name=name)
    return replace(made, workspace=rig.folder / workspace) if workspace else made


async def fired(rig):
    """Return the names of the files that got runs, once no watch has anything left to do."""
    watches = rig.service.source(WatchSource)._watches.values()
    for _ in range(2):
        await asyncio.sleep(0.05)
        await until(lambda: not any(watch.dirty or watch._task for watch in watches))
    return sorted(event.data["path"].rpartition("/")[2] for event in rig.events() if event.run_id)


@pytest.fixture
async def inbox(rig):
    inbox = rig.folder / "work/a/inbox"
    inbox.mkdir(parents=True)
    for name in FILES:
        (inbox / name).write_text(name)
    await rig.start(agent(rig, ALL))
    assert await fired(rig) == FILES
    return inbox


@pytest.mark.parametrize("apply", ["reload", "start"])
async def test_no_series_of_edits_fires_a_file_again(rig, inbox, apply):
    for edited in [
        agent(rig, {"watch": "inbox/**"}),
        agent(rig, {"watch": "inbox/**", "name": "x"}),
        agent(rig, {"watch": "inbox/a.*", "name": "x"}),
        agent(rig, {"watch": "inbox/*", "name": "x"}),
        agent(rig, {"watch": "inbox/*", "name": "x"}, {"watch": "./inbox/*.pdf"}),
        agent(rig, {"watch": "inbox/*.pdf"}, {"watch": "inbox/*.csv"}),
        agent(rig),
        agent(rig, {"watch": f"{inbox}/"}),
        agent(rig, {"watch": "**", "name": "x"}, workspace="work/a/inbox"),
        agent(rig, {"watch": "**", "name": "x"}, workspace="work"),
        agent(rig, {"watch": f"{inbox}/*"}, workspace="elsewhere"),
        agent(rig, ALL, name="renamed", workspace="work/a"),
        agent(rig, ALL),
    ]:
        await getattr(rig, apply)(edited)
        assert await fired(rig) == FILES
        (inbox / "b.pdf").touch()
        assert await fired(rig) == FILES


async def test_what_changes_outside_a_narrowed_glob_is_still_owed(rig, inbox):
    await rig.reload(agent(rig, {"watch": "inbox/*.csv"}))
    (inbox / "a.pdf").write_text("changed")
    (inbox / "d.pdf").write_text("new")
    assert await fired(rig) == FILES
    await rig.reload(agent(rig, {"watch": "inbox/*"}))
    assert await fired(rig) == sorted([*FILES, "a.pdf", "d.pdf"])


async def test_watches_side_by_side_each_fire_for_what_is_new(rig, inbox):
    both = agent(rig, ALL, {"watch": "inbox/*.pdf"})
    await rig.stop()
    (inbox / "d.pdf").write_text("during the edit")
    await rig.start(both)
    assert await fired(rig) == [*FILES, "d.pdf", "d.pdf"]
    (inbox / "a.pdf").unlink()
    (inbox / "a.pdf").write_text("a.pdf")
    assert await fired(rig) == ["a.pdf", "a.pdf", *FILES, "d.pdf", "d.pdf"]


@pytest.mark.parametrize("name", ["a", "renamed"])
async def test_a_file_that_goes_during_an_edit_fires_when_it_returns(rig, inbox, name):
    await rig.stop()
    (inbox / "a.pdf").unlink()
    await rig.start(agent(rig, {"watch": "inbox/*"}, name=name, workspace="work/a"))
    assert await fired(rig) == FILES
    for file in ("a.pdf", "b.pdf"):
        (inbox / file).unlink(missing_ok=True)
        (inbox / file).write_text(file)
    assert await fired(rig) == ["a.pdf", "a.pdf", "b.pdf", "b.pdf", "c.csv"]


async def test_a_filtered_file_is_news_to_another_watch(rig, inbox):
    await rig.reload(agent(rig, ALL | {"filter": "size < `10`"}))
    (inbox / "large.pdf").write_text("more than ten bytes")
    assert await fired(rig) == FILES
    await rig.reload(agent(rig, ALL, {"watch": "inbox/*.pdf"}))
    assert await fired(rig) == [*FILES, "large.pdf"]


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
async def test_a_folder_may_move_with_its_glob_or_its_agent(rig, inbox, move):
    await rig.stop()
    move(inbox, inbox.with_name("invoices"))
    await rig.start(agent(rig, {"watch": "invoices/*"}))
    assert await fired(rig) == FILES
    await rig.stop()
    move(rig.folder / "work/a", rig.folder / "work/b")
    await rig.start(agent(rig, {"watch": "invoices/*"}, name="b"))
    assert await fired(rig) == FILES


async def test_a_move_from_one_watched_folder_to_another_fires(rig, inbox):
    await rig.stop()
    inbox.rename(inbox.with_name("approved"))
    await rig.start(agent(rig, ALL, {"watch": "approved/*"}))
    assert await fired(rig) == sorted(FILES * 2)


async def test_a_new_agent_beside_a_living_one_gets_every_file(rig, inbox):
    await rig.reload(agent(rig, ALL), agent(rig, ALL, name="b", workspace="work/a"))
    assert await fired(rig) == sorted(FILES * 2)


@pytest.mark.postgres
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_nodes_that_differ_fire_once_for_each_agent(rig, other_node, inbox):
    await rig.store.write(leases.renew, rig.home.node, 600)
    await other_node.start(agent(rig, {"watch": "inbox/*"}))
    (inbox / "d.pdf").write_text("new")
    await fired(other_node)
    assert await fired(rig) == [*FILES, "d.pdf"]
    await other_node.reload(agent(rig, ALL, name="b", workspace="work/a"))
    assert await fired(other_node) == sorted([*FILES, "d.pdf"] * 2)


@pytest.mark.postgres
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_node_that_is_late_to_see_a_rename_does_not_fire_the_file_again(rig, other_node, inbox):
    other_node.home = other_node.home._replace(id=rig.home.id)
    await other_node.start(agent(rig, ALL, name="renamed", workspace="work/a"))
    names = [f"new{number:02}.pdf" for number in range(20)]
    for name in names:
        (inbox / name).write_text(name)
    await fired(other_node)
    assert await fired(rig) == FILES + names
