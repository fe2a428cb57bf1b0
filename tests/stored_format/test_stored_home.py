"""A home as the first release left it must open and go on in every later one. Never regenerate its rows."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine

from support.model_server import finish
from support.run_states import column
from wakeful.state.db.engine import MIGRATIONS
from wakeful.state.queue import admin

STORED = json.loads(Path(__file__).with_name("stored_home.json").read_text())


def unpack(home):
    for name, text in STORED["files"].items():
        home.write(name, text)
    file = home.write("state/wakeful.db", "")
    with create_engine(f"sqlite:///{file}").begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")
    with closing(sqlite3.connect(file)) as database, database:
        for table, rows in STORED["tables"].items():
            for row in rows:
                names, marks = ", ".join(row), ", ".join("?" * len(row))
                database.execute(f"INSERT INTO {table} ({names}) VALUES ({marks})", list(row.values()))


async def test_runs_in_flight_go_on_after_the_migrations_and_after_a_move(home, model, clock, database_url):
    """Stored after a `kill -9`: one run asks, one is inside an unsafe call, and one is queued behind that."""
    unpack(home)
    if database_url:
        assert home.command("move").returncode == 0
    clock.advance(STORED["at"] - clock.now())
    model.respond = lambda request: finish(" ".join(request.results) or "fresh")
    await home.start()
    asking, cut_off, queued = await column(home.store, "SELECT id FROM runs ORDER BY number")
    await home.store.write(admin.decide, asking, "answered", "The blue one.")
    assert "The blue one." in (await home.ended(asking)).result
    assert "unknown" in (await home.ended(cut_off)).result
    assert (await home.ended(queued)).result == "fresh"
    assert len(model.requests) == 3
