"""`wakeful backup` and `wakeful move`, with a run in flight."""

import asyncio
import shutil

import pytest

from support.model_server import call, finish
from wakeful.state.queue import admin


@pytest.fixture
async def asking(home, model):
    home.agent(tools=["ask"])
    model.script(call("ask", question="Which one?"), finish("The blue one."))
    return await home.run()


async def command(home, *arguments):
    done = await asyncio.to_thread(home.command, *arguments)
    return done.returncode, done.stdout + done.stderr


async def assert_it_goes_on(home, run):
    await home.start()
    await home.store.write(admin.decide, run.id, "answered", "Blue.")
    assert (await home.ended(run.id)).result == "The blue one."
    assert len(home.model.requests) == 2


async def test_a_backup_taken_while_serving_restores(home, asking, tmp_path):
    assert (await command(home, "backup", tmp_path / "backup.db"))[0] == 0
    await home.store.write(admin.cancel, asking.id)
    await home.stop()
    for file in home.path.glob("state/wakeful.db*"):
        file.unlink()
    shutil.copy(tmp_path / "backup.db", home.path / "state/wakeful.db")
    home.database_url = None
    home.settings()
    await assert_it_goes_on(home, asking)


@pytest.mark.postgres
@pytest.mark.parametrize("database_url", [None])
async def test_a_home_moves_to_postgres(home, asking, cluster):
    url = cluster.new_database()
    code, said = await command(home, "move", url)
    assert code and "already running" in said
    await home.stop()
    code, said = await command(home, "move", cluster.url("missing").replace("wakeful@", "wakeful:open-sesame@"))
    assert code and "does not exist" in said and "open-sesame" not in said
    home.database_url = url
    home.settings()
    code, said = await command(home, "move")
    assert code == 0, said
    code, said = await command(home, "move", url)
    assert code and "in use" in said
    await assert_it_goes_on(home, asking)
    assert home.store.database.postgres
