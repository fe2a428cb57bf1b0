"""The writer under faults, and its signals."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from support.home import until
from support.lossy_proxy import LossyProxy
from support.postgres import Cluster
from support.run_states import column
from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store, UnavailableError

PRELUDE = """
import asyncio, sys
from pathlib import Path
from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store, UnavailableError
store = Store(Database(Path(sys.argv[1]), sys.argv[2] or None))
"""

# The limit on file size binds the whole process, so this runs in a child.
FULL_DISK = """
import resource

def put(tx, name, size):
    tx.execute("INSERT INTO setups (digest, body) VALUES (:name, :body)", name=name, body="x" * size)

async def main():
    await store.write(put, "before", 10)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, usual[1]))
    held = asyncio.ensure_future(store.write(put, "held", int(sys.argv[3])))
    answers = await asyncio.gather(store.try_write(put, "refused", 10), return_exceptions=True)
    assert isinstance(answers[0], UnavailableError), answers
    await asyncio.sleep(0.2)
    assert store.outage and not held.done()
    assert await store.read(lambda tx: tx.value("SELECT COUNT(*) FROM setups")) == 1
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    await held
    assert not store.outage
    await store.try_write(put, "after", 10)
    await store.close()

asyncio.run(main())
"""

RING = """
async def main():
    await store.write(lambda tx: tx.signal("ready", "digest", 7.0))
    await store.write(lambda tx: [tx.signal("ready", f"agent-{number}") for number in range(1000)])
    await store.close()

asyncio.run(main())
"""


def count(tx):
    """A change that shows when it is made twice."""
    return tx.value(
        """INSERT INTO nodes (id, started_at, expires_at) VALUES ('counter', 1, 0)
        ON CONFLICT (id) DO UPDATE SET started_at = nodes.started_at + 1 RETURNING started_at"""
    )


async def in_child(store, url, code, *arguments):
    command = [sys.executable, "-c", PRELUDE + code, store.database.folder, url or "", *arguments]
    child = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
    assert child.returncode == 0, child.stderr


@asynccontextmanager
async def opened(folder, url):
    store = Store(Database(folder, url))
    await asyncio.to_thread(store.database.migrate)
    try:
        yield store
    finally:
        await store.close()


async def test_a_bad_write_fails_alone_and_signals_nothing(store):
    def bad(tx):
        count(tx)
        tx.signal("ready", "bad")
        tx.execute("INSERT INTO nodes (id) VALUES (NULL)")

    heard = []
    with store.listening("ready", lambda subject, _: heard.append(subject)):
        first, failed, second = await asyncio.gather(*map(store.write, (count, bad, count)), return_exceptions=True)
    assert (first, second, heard) == (1, 2, [])
    assert isinstance(failed, Exception)


async def test_a_listener_that_fails_keeps_no_answer_from_a_writer(store):
    heard = []
    with store.listening("ready", lambda *_: 1 / 0), store.listening("ready", lambda subject, _: heard.append(subject)):
        assert await store.write(lambda tx: tx.signal("ready", "a") or count(tx)) == 1
    assert heard == ["a"]


@pytest.mark.parametrize("database_url", [None])
async def test_sqlite_syncs_each_commit_to_disk(store):
    full = 2
    assert await store.write(lambda tx: tx.value("PRAGMA synchronous")) == full


# The smaller write fails at its commit; the larger one outgrows SQLite's cache and fails in its statement.
@pytest.mark.parametrize("size", ["1500000", "5000000"])
@pytest.mark.parametrize("database_url", [None])
async def test_a_full_disk_loses_nothing_and_recovers(store, size):
    await in_child(store, None, FULL_DISK, size)
    assert await column(store, "SELECT digest FROM setups ORDER BY digest") == ["after", "before", "held"]
    assert await column(store, "PRAGMA integrity_check") == ["ok"]


async def test_signals_reach_another_process_and_too_many_become_missed(store, database_url):
    heard = []
    with (
        store.listening("ready", lambda *signal: heard.append(signal)),
        store.listening("missed", lambda *_: heard.append("missed")),
    ):
        await store.subscribe()
        await until(lambda: heard or not database_url)
        heard.clear()
        await in_child(store, database_url, RING)
        await until(lambda: len(heard) == 2)
    assert heard == [("digest", 7.0), "missed"]


@pytest.mark.postgres
@pytest.mark.parametrize("losses", [["answer"], ["request"], ["request", "answer"]])
async def test_a_commit_that_is_cut_off_happens_exactly_once(tmp_path, cluster, losses):
    async with LossyProxy(cluster.port) as proxy:
        url = cluster.new_database().replace(f":{cluster.port}/", f":{proxy.port}/")
        async with opened(tmp_path, url) as store:
            assert await store.write(count) == 1
            proxy.losses += losses
            assert await asyncio.gather(store.write(count), store.write(count)) == [2, 3]
            assert not proxy.losses
            assert await column(store, "SELECT started_at FROM nodes") == [3]


@pytest.mark.postgres
async def test_a_database_that_is_away_is_waited_for(tmp_path):
    missed = []
    with Cluster() as cluster:
        async with opened(tmp_path, cluster.new_database()) as store:
            with store.listening("missed", lambda *_: missed.append(True)):
                await store.subscribe()
                await store.write(count)
                await until(lambda: missed)
                cluster.stop()
                held = asyncio.ensure_future(store.write(count))
                reading = asyncio.ensure_future(column(store, "SELECT id FROM nodes"))
                for impatient in (store.try_write(count), store.try_read(lambda tx: tx.value("SELECT 1"))):
                    with pytest.raises(UnavailableError):
                        await impatient
                assert store.outage
                cluster.start()
                assert (await held, await reading, store.outage) == (2, ["counter"], None)
                await until(lambda: len(missed) == 2)
