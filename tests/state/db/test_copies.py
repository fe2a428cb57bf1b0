"""Backups, and copying between the two kinds of database."""

import asyncio
import shutil
from contextlib import closing

import pytest
from sqlalchemy import select

from support.run_states import column, finish, wait_for_owner
from wakeful.state.db.backup import back_up
from wakeful.state.db.copy import copy_tables
from wakeful.state.db.engine import Database, DatabaseError
from wakeful.state.db.store import Store
from wakeful.state.db.transaction import RefusedError
from wakeful.state.memory import bm25, notes
from wakeful.state.memory.collections import Collection
from wakeful.state.outbox import subscriptions
from wakeful.state.queue import admin, definitions
from wakeful.state.tables import all_tables
from wakeful.state.types import CollectionKind

COLLECTION = Collection(CollectionKind.THREAD_NOTES, "a", "main")


def fill(tx):
    subscriptions.update(tx, [("*", "failed", "OPS")], [])
    definitions.save(tx, "a", "Work. 🌙", None)
    admin.pause(tx, "a", True)
    finish(tx, "failed", "provider", content=bytes(range(256)) * 20_000)
    for title in ("Deploys", "Removed"):
        notes.write(tx, COLLECTION, notes.draft(title, "Never on a Friday."))
    notes.remove(tx, COLLECTION, "Removed")
    return wait_for_owner(tx)


def contents(database):
    with database.engine.connect() as connection:
        tables = [table for table in all_tables() if table.name not in ("receipts", "marks")]
        return {table.name: set(map(tuple, connection.execute(select(table)))) for table in tables}


async def assert_work_goes_on(database, waiting):
    store = Store(database)
    await store.write(admin.decide, waiting, "approved")
    await store.write(finish, "failed", "declared", thread="new")
    await store.write(notes.write, COLLECTION, notes.draft("Releases", "Friday is fine."))
    assert await column(store, "SELECT status FROM runs ORDER BY number") == ["failed", "queued", "failed"]
    assert await column(store, "SELECT number FROM passages ORDER BY number") == [1, 3]
    assert len((await store.read(bm25.search, [COLLECTION], "friday")).hits) == 2
    await store.close()


def restored(file, folder):
    folder.mkdir()
    shutil.copy(file, folder / "wakeful.db")
    database = Database(folder)
    database.migrate()
    return database


async def test_a_backup_is_one_private_file_that_restores_everything(store, tmp_path):
    file = tmp_path / "backups/nightly.db"
    back_up(store.database, file)
    waiting = await store.write(fill)
    back_up(store.database, file)
    assert (list(file.parent.iterdir()), file.stat().st_mode & 0o777) == ([file], 0o600)
    copy = restored(file, tmp_path / "restored")
    assert contents(copy) == contents(store.database)
    with copy.engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    await assert_work_goes_on(copy, waiting)


async def test_a_backup_during_writes_holds_one_moment(store, tmp_path):
    await store.write(lambda tx: [finish(tx) for _ in range(100)])
    copying = asyncio.ensure_future(asyncio.to_thread(back_up, store.database, tmp_path / "backup.db"))
    while not copying.done():
        await store.write(finish)
    await copying
    with closing(restored(tmp_path / "backup.db", tmp_path / "restored")) as copy:
        tables = contents(copy)
    assert len(tables["runs"]) == len(tables["events"]) == len(tables["journal"]) >= 100


@pytest.mark.parametrize("database_url", [None])
@pytest.mark.parametrize("name", ["state/wakeful.db", "state/wakeful.db-wal", "link", "wakeful.toml", "state"])
async def test_a_backup_overwrites_nothing_but_a_backup(store, tmp_path, name):
    run_id = await store.write(finish)
    (tmp_path / "link").symlink_to("state/wakeful.db")
    (tmp_path / "wakeful.toml").write_text("concurrency = 2")
    with pytest.raises(RefusedError):
        back_up(store.database, tmp_path / name)
    assert await column(store, "SELECT id FROM runs") == [run_id]
    assert (tmp_path / "wakeful.toml").read_text() == "concurrency = 2"


@pytest.fixture
def target(tmp_path, cluster):
    with closing(Database(tmp_path / "target", cluster.new_database())) as database:
        database.migrate()
        yield database


@pytest.mark.postgres
async def test_a_move_copies_everything_and_only_into_an_empty_database(store, target):
    waiting = await store.write(fill)
    assert copy_tables(store.database, target)["runs"] == 2
    with pytest.raises(RefusedError, match="in use"):
        copy_tables(store.database, target)
    assert contents(target) == contents(store.database)
    await assert_work_goes_on(target, waiting)


@pytest.mark.postgres
@pytest.mark.parametrize("database_url", [None])
async def test_a_move_that_fails_leaves_the_target_empty(store, target):
    await store.write(fill)
    await store.write(lambda tx: tx.execute("UPDATE threads SET last = :text", text="PostgreSQL refuses \0"))
    with pytest.raises(DatabaseError, match="nothing was copied"):
        copy_tables(store.database, target)
    assert not any(contents(target).values())
