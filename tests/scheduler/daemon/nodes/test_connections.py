"""Writers that share a PostgreSQL: locks, dead lines and poolers."""

import asyncio
import contextlib
import threading

import psycopg
import pytest

from support.cutting_proxy import CuttingProxy
from support.home import until
from wakeful.state.db import postgres, pubsub
from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store, UnavailableError
from wakeful.state.queue import runs

pytestmark = pytest.mark.postgres


@pytest.fixture
async def open_store(tmp_path):
    stores = []

    async def open_store(url):
        stores.append(store := Store(Database(tmp_path, url)))
        await asyncio.to_thread(store.database.migrate)
        return store

    yield open_store
    for store in stores:
        await store.close()


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(postgres, "SILENCE_TIMEOUT", 0.3)
    monkeypatch.setattr(pubsub, "PING_INTERVAL", 0.3)
    monkeypatch.setattr(pubsub, "PING_TIMEOUT", 0.3)


def enqueue(tx, thread):
    return runs.enqueue(tx, "a", thread, "test")


def queued(tx):
    return tx.value("SELECT COUNT(*) FROM runs")


async def test_a_locked_row_holds_up_only_the_write_that_needs_it(cluster, open_store):
    store = await open_store(url := cluster.new_database())
    await store.write(enqueue, "locked")
    with psycopg.connect(url) as other_node:
        other_node.execute("SELECT 1 FROM threads FOR UPDATE")
        blocked = asyncio.ensure_future(store.try_write(enqueue, "locked"))
        for _ in range(2):
            await asyncio.wait_for(store.write(enqueue, "free"), 10)
        assert not blocked.done() and not store.outage
    await blocked
    assert await store.read(queued) == 4


async def test_batches_that_lock_in_opposite_orders_both_commit_once(cluster, open_store):
    url, both_hold_one = cluster.new_database(), threading.Barrier(2)

    def meet(_):
        with contextlib.suppress(threading.BrokenBarrierError):
            both_hold_one.wait(10)
            both_hold_one.abort()

    async def batch(store, first, second):
        await asyncio.gather(store.write(enqueue, first), store.write(meet), store.write(enqueue, second))

    one, two = await open_store(url), await open_store(url)
    await asyncio.gather(batch(one, "x", "y"), batch(two, "y", "x"))
    assert await one.read(queued) == 4


async def test_a_line_that_falls_silent_is_replaced(cluster, open_store, short_timeouts):
    async with CuttingProxy(cluster.port) as proxy:
        store, heard = await open_store(proxy.before(cluster.new_database())), []
        with store.listening("missed", lambda *_: heard.append("afresh")):
            await store.subscribe()
            await store.write(enqueue, "x")
            await store.read(queued)
            await until(lambda: heard)
            proxy.silence()
            with pytest.raises(UnavailableError, match="silent"):
                await store.try_read(queued)
            await store.write(enqueue, "x")
            assert await store.read(queued) == 2
            await until(lambda: len(heard) == 2, timeout=40)


async def test_a_slow_statement_is_not_taken_for_a_dead_line(cluster, open_store, short_timeouts):
    store = await open_store(cluster.new_database())
    assert await store.try_read(lambda tx: tx.value("SELECT 7 FROM pg_sleep(1.5)")) == 7


async def test_many_rows_in_one_message_stay_text(cluster, open_store):
    store = await open_store(cluster.new_database())
    rows = [{"digest": str(n), "body": body} for n, body in enumerate(["'; DROP TABLE runs; --", "100%s \\", "é"])]
    for some in (rows, []):
        await store.write(lambda tx, some: tx.execute_many("INSERT INTO setups VALUES (:digest, :body)", some), some)
    assert [row._asdict() for row in await store.read(lambda tx: tx.rows("SELECT * FROM setups ORDER BY 1"))] == rows
