import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from support.run_states import column
from wakeful.state.db.engine import MIGRATIONS, Database, DatabaseError
from wakeful.state.tables import all_tables

FIRST_START = """
import sys
from pathlib import Path
import alembic.command
from wakeful.state.db.engine import Database
database = Database(Path(sys.argv[1]), sys.argv[2] or None)
print(flush=True)
sys.stdin.read()
database.migrate()
"""


async def test_the_migrations_build_the_tables_that_the_code_declares(store):
    def declared(name, _kind, _parents):
        return not (name or "").startswith("passages_index")  # The full-text index is derived.

    assert {"runs", "outbox", "passages"} <= {table.name for table in all_tables()}
    with store.database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_name": declared})
        assert compare_metadata(context, SQLModel.metadata) == []


async def test_a_newer_database_is_refused(store):
    await store.write(lambda tx: tx.execute("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(DatabaseError, match="newer release"):
        store.database.migrate()
    assert await column(store, "SELECT version_num FROM alembic_version") == ["9999"]


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_newer_file_stays_the_same_byte_for_byte(tmp_path, mode):
    file = tmp_path / "wakeful.db"
    with closing(sqlite3.connect(file)) as newer:
        newer.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE alembic_version AS SELECT '9999' version_num")
    before = file.read_bytes()
    with closing(Database(tmp_path)) as database, pytest.raises(DatabaseError, match="newer release"):
        database.migrate()
    assert file.read_bytes() == before


def test_a_file_that_is_no_database_is_named_and_left(tmp_path):
    (tmp_path / "wakeful.db").write_text("shopping list " * 100)
    with closing(Database(tmp_path)) as database, pytest.raises(DatabaseError, match=r"wakeful\.db.*not a database"):
        database.migrate()
    assert (tmp_path / "wakeful.db").read_text() == "shopping list " * 100


def test_first_starts_at_once_migrate_once(tmp_path, database_url):
    command = [sys.executable, "-c", FIRST_START, tmp_path, database_url or ""]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    nodes = [subprocess.Popen(command, text=True, **pipes) for _ in range(3)]
    for node in nodes:
        node.stdout.readline()
    for node in nodes:
        node.stdin.close()
    assert [(node.stderr.read(), node.wait()) for node in nodes] == [("", 0)] * 3
    with closing(Database(tmp_path, database_url)) as database, database.engine.connect() as connection:
        versions = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalars().all()
    assert versions == [max(MIGRATIONS.glob("versions/v*.py")).name[1:5]]
