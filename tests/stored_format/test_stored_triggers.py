"""What format 2 stored for triggers carries over, even if the agent's file is edited together with the upgrade."""

import asyncio
import hashlib
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine

from support.home import HOOK, until
from support.model_server import finish
from support.run_states import column
from wakeful.state.db.engine import MIGRATIONS


def store_as_format_2(home, tables):
    file = home.write("state/wakeful.db", "")
    with create_engine(f"sqlite:///{file}").begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0002")
    with closing(sqlite3.connect(file)) as database, database:
        for table, rows in tables.items():
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


@pytest.mark.parametrize("name", ["a", "renamed"])
async def test_files_ticks_deliveries_and_cursors_carry_over(home, model, clock, database_url, name):
    poller = {"every": "1h", "when": "cp $WAKEFUL_CURSOR found"}
    source = home.agent(triggers=[{"watch": "inbox/*.pdf"}, poller, HOOK])
    status = home.write("work/a/inbox/paid.pdf", "paid").stat()
    signature = f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"
    digest = hashlib.sha256(b"paid").hexdigest()
    event = (1, "first", "a", "webhook:token", "webhook", "17", clock.now(), "accepted", None, "r", '{"body":{}}', None)
    store_as_format_2(
        home,
        {
            "agents": [("a", source.read_text(), None, False)],
            "seen_files": [("a", "watch:inbox/*.pdf", "inbox/paid.pdf", signature, digest, None)],
            "slot_cursors": [("a", "every:1h", "every 3600.0", clock.now() - 3700)],
            "check_cursors": [("a", "every:1h", "", '"item 7"', clock.now())],
            "events": [event],
        },
    )
    if database_url:
        assert home.command("move").returncode == 0
    source.unlink()
    triggers = [{"watch": "*", "settle": "20ms"}, poller | {"name": "poll"}, HOOK | {"name": "hook"}]
    home.agent(name, triggers=triggers, workspace="work/a/inbox")
    home.write("work/a/inbox/new.pdf", "new")
    model.respond = lambda request: finish("done")
    await home.start()
    assert (await home.post(name, headers={"Idempotency-Key": "17"})).json()["event_id"] == "first"
    await until(lambda: (home.path / "found").exists() and model.requests)
    await asyncio.sleep(0.2)
    assert (home.path / "found").read_text() == "item 7"
    assert sorted(await column(home.store, "SELECT trigger FROM runs")) == ["poll", "watch:*"]
