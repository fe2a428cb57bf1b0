"""After a restore, whatever may have been done since the copy waits for the owner."""

import asyncio
import shutil
from contextlib import closing

import pytest

from support.home import until
from support.model_server import call, finish
from support.run_states import column
from wakeful.state.db.backup import _copy_pages
from wakeful.state.db.engine import Database


def send_once(request):
    return finish() if request.results else call("send", to="ops")


def sent(home):
    return len((home.path / "sent.log").read_text().split())


async def restore(home, file):
    await home.stop()
    for old in home.path.glob("state/wakeful.db*"):
        old.unlink()
    shutil.copy(file, home.path / "state/wakeful.db")
    home.database_url = None
    home.settings()


def held(home):
    return column(home.store, "SELECT id FROM runs WHERE reason = 'restored' ORDER BY number")


async def queue_two(wakeful, home, model):
    model.respond = send_once
    await wakeful("pause", "a")
    queued = [await home.send(), await home.send()]
    await home.stop()
    await wakeful("unpause", "a")
    return queued


async def test_the_runs_of_a_backup_wait_and_are_released_or_cancelled(wakeful, home, model, tmp_path):
    first, second = await queue_two(wakeful, home, model)
    await wakeful("backup", tmp_path / "copy.db")
    await home.start()
    await home.ended(second)
    await restore(home, tmp_path / "copy.db")
    (home.path / "state/last-commit").unlink()  # As on another machine.
    await home.start()
    assert await held(home) == [first, second]
    assert "wakeful resume --restored" in await wakeful.text("status")
    await wakeful("cancel", first)
    assert (await home.run(thread="other")).status == "done"
    assert (await held(home), sent(home)) == ([second], 3)
    assert await wakeful.text("resume", "--restored") == "Resumed 1 run.\n"
    assert (await home.ended(second)).status == "done"
    assert (await wakeful.json("status"))["restored"] is None


@pytest.mark.parametrize("database_url", [None])
async def test_an_unmarked_copy_is_noticed_and_a_restart_is_not_taken_for_one(wakeful, home, model, tmp_path):
    queued = await queue_two(wakeful, home, model)
    with closing(Database(home.path / "state")) as database:
        _copy_pages(database, tmp_path / "copy.db")
    await home.start()
    await home.ended(queued[1])
    await restore(home, tmp_path / "copy.db")
    await wakeful("pause", "a")
    await home.start()
    assert await held(home) == queued
    await wakeful("resume", queued[0])
    await home.restart()
    assert await held(home) == queued[1:]


async def test_an_old_command_does_not_settle_a_restored_request(wakeful, home, model, tmp_path):
    home.agent("boss", tools=["agent:a"])
    home.agent(tools=["send"], approve=["send"])
    model.script(call("agent_a", task="Send it."))
    model.respond = send_once
    parent = await home.run("boss")
    [child] = await until(lambda: column(home.store, "SELECT id FROM runs WHERE reason = 'approval'"))
    command = ("approve", child, "--call", (await wakeful.json("show", child))["request"]["call"])
    await wakeful("backup", tmp_path / "copy.db")
    await wakeful(*command)
    await home.ended(parent.id)
    await restore(home, tmp_path / "copy.db")
    await home.start()
    assert "withdrawn" in await wakeful.error(*command, code=1)
    assert "may have been decided and done already" in await wakeful.text("show", child)
    await wakeful("deny", child)
    await home.ended(child)
    assert await held(home) == [parent.id]
    await wakeful("resume", parent.id)
    assert ((await home.ended(parent.id)).status, sent(home)) == ("done", 1)


async def test_what_triggers_fire_again_is_held(wakeful, home, model, tmp_path):
    home.agent(tools=["send"], thread=None, triggers=[{"watch": "*.txt", "settle": "10ms"}])
    home.agent("clock", tools=["send"], triggers=[{"every": "1h"}])
    home.agent("later", tools=["schedule", "send"])
    model.script(call("schedule", key="k", at="30m", prompt="Send it."), finish())
    model.respond = send_once
    await home.run("later")
    await wakeful("backup", tmp_path / "copy.db")
    home.write("work/a/1.txt", "one")
    home.clock.advance(3610)
    await until(lambda: (home.path / "sent.log").exists() and sent(home) == 3)
    await restore(home, tmp_path / "copy.db")
    home.clock.advance(10)
    await home.start()

    async def all_held():
        return len(await held(home)) == 3

    await until(all_held)
    assert await wakeful.text("cancel", "--restored") == "Cancelled 3 runs.\n"
    assert sent(home) == 3


async def test_a_change_that_a_precheck_finds_again_is_held_once(wakeful, home, model, tmp_path):
    home.agent(tools=["send"], triggers=[{"every": "1h", "when": "cat level", "on_change": True}])
    home.write("level", "high")
    model.respond = send_once
    await home.start()
    await wakeful("backup", tmp_path / "copy.db")
    await restore(home, tmp_path / "copy.db")
    await home.start()
    home.clock.advance(3601)
    await wakeful("cancel", *await until(lambda: held(home)))
    home.clock.advance(3600)
    await until(lambda: column(home.store, "SELECT id FROM runs WHERE reason = 'unchanged'"))
    assert not model.requests


async def test_notifications_that_had_not_left_are_held(wakeful, home, model, tmp_path):
    home.write(".env", f"OPS={home.url}/nothing\n")
    home.agent(notify=[{"url_env": "OPS"}])
    model.script(finish())
    await home.run()
    await wakeful("backup", tmp_path / "copy.db")
    await restore(home, tmp_path / "copy.db")
    assert (await wakeful.json("status"))["restored"]["notifications"] == 1
    await wakeful("resume", "--restored")
    assert (await wakeful.json("status"))["restored"] is None


@pytest.mark.postgres
@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("from_backup", [False, True])
async def test_the_file_that_a_move_leaves_is_refused(wakeful, home, model, cluster, tmp_path, from_backup):
    queued = await queue_two(wakeful, home, model)
    if from_backup:
        await wakeful("backup", tmp_path / "copy.db")
        await restore(home, tmp_path / "copy.db")
    url = cluster.new_database()
    await wakeful("move", url)
    assert "wakeful move --back" in await wakeful.error("runs", code=1)
    assert "was moved to" in (await asyncio.to_thread(home.command, "serve")).stderr
    home.database_url = url
    home.settings()
    await home.start()
    assert await held(home) == (queued if from_backup else [])
    await wakeful("resume", "--restored")
    await home.ended(queued[1])
    await home.stop()
    home.database_url = None
    home.settings()
    await wakeful("move", "--back")
    await home.start()
    assert (await held(home), sent(home)) == (queued, 2)


@pytest.mark.parametrize("database_url", [None])
async def test_the_restore_command_takes_any_copy_and_keeps_what_it_replaces(wakeful, home, model, tmp_path):
    queued = await queue_two(wakeful, home, model)
    copy = shutil.copy(home.path / "state/wakeful.db", tmp_path / "a copy?.db")
    (home.path / "state/last-commit").unlink()
    assert "not a backup" in await wakeful.error("restore", home.path / "wakeful.toml", code=1)
    replaced = (await wakeful.json("restore", copy))["replaced"]
    assert (home.path / replaced / "wakeful.db").exists()
    await home.start()
    assert await held(home) == queued
    assert "already running" in await wakeful.error("restore", copy)
