"""The one writer. All changes of a process share group commits, in which a bad write fails only itself."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import structlog
from sqlalchemy import Connection

from ..common.clock import Clock
from ..types import Topic
from .commit_file import CommitFile
from .engine import Database, DatabaseError, first_line
from .pubsub import PubSub
from .transaction import Signal, Tx, new_id

P = ParamSpec("P")
T = TypeVar("T")
Listener = Callable[[str, float], None]

MAX_BATCH = 256
log = structlog.get_logger()

# A frozen node must not keep its row locks, and nodes whose batches lock rows in opposite orders must give way soon.
_BEGIN_ON_POSTGRES = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = '100ms'"


class UnavailableError(DatabaseError):
    """The database is unreachable or full, and the caller chose not to wait."""


@dataclass(slots=True)
class _Write:
    change: Callable[[Tx], Any]
    waits_out_outage: bool
    done: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None
    blocked: bool = False
    """Whether another node has locked a row that the write needs, so that it waits for the next commit."""


class Store:
    """A transaction is a function of a `Tx`. It may be run more than once, so it changes nothing but the database."""

    def __init__(self, database: Database, clock: Clock | None = None) -> None:
        self.database = database
        self.clock = clock or Clock()
        self.outage: str | None = None
        """The error that makes writes fail at present, if they do."""
        self._pubsub = PubSub(database, self._deliver)
        self._commit_file = CommitFile(database)
        self._listeners: dict[str, list[Listener]] = {}
        self._queue: list[_Write] = []
        self._flusher: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "wakeful-writer")
        self._readers = ThreadPoolExecutor(4, "wakeful-reader")
        self._connection: Connection | None = None
        self._writer, self._batch = new_id(), 0

    async def write(self, change: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Return once the change is on disk, waiting out any outage. Cancelling the wait does not withdraw it."""
        return await self._submit(lambda tx: change(tx, *args, **kwargs), waits_out_outage=True)

    async def try_write(self, change: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `write`, but an outage raises `UnavailableError`."""
        return await self._submit(lambda tx: change(tx, *args, **kwargs), waits_out_outage=False)

    async def read(self, query: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Query in a reader thread, waiting out any outage."""
        while True:
            try:
                return await self.try_read(query, *args, **kwargs)
            except UnavailableError:
                await asyncio.sleep(0.5)

    async def try_read(self, query: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(self.read_now, query, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    def read_now(self, query: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Query in the calling thread."""
        try:
            with self.database.engine.connect() as connection:
                try:
                    return query(Tx(connection, self.clock.now()), *args, **kwargs)
                except Exception as error:
                    if self.database.is_outage(error):
                        connection.invalidate()
                    raise
        except Exception as error:
            if not self.database.is_outage(error):
                raise
            self.database.engine.dispose()
            raise UnavailableError(f"the database is unavailable: {first_line(error)}") from error

    @contextlib.contextmanager
    def listening(self, topic: Topic, listener: Listener) -> Iterator[None]:
        """Call the listener with each signal of the topic, after its commit. See also `Topic.MISSED`."""
        self._listeners.setdefault(topic, []).append(listener)
        try:
            yield
        finally:
            self._listeners[topic].remove(listener)

    async def subscribe(self) -> None:
        """From now on, deliver the signals of other processes too."""
        await self._pubsub.listen()

    async def close(self) -> None:
        if self._flusher:
            if self.outage:
                self._flusher.cancel()
            await asyncio.wait([self._flusher])
        await self._pubsub.close()
        self._thread.shutdown()
        self._readers.shutdown()
        self._disconnect()
        self._commit_file.close()
        self.database.close()

    def _deliver(self, signals: list[Signal]) -> None:
        for topic, subject, at in signals:
            for listener in self._listeners.get(topic, ()):
                try:
                    listener(subject, at)
                except Exception:  # The writers of this commit must still get their answers.
                    log.exception("a listener failed", topic=topic)

    def _submit(self, change: Callable[[Tx], T], *, waits_out_outage: bool) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        write = _Write(change, waits_out_outage, loop.create_future())
        self._queue.append(write)
        if self._flusher is None:
            self._flusher = loop.create_task(self._flush())
        return write.done

    async def _flush(self) -> None:
        try:
            while self._queue:
                batch, self._queue = self._queue[:MAX_BATCH], self._queue[MAX_BATCH:]
                signals = await self._persist(batch)
                self._deliver(signals)
                self._queue[:0] = [write for write in batch if write.blocked and not write.error]
                for write in batch:
                    if not write.blocked:
                        _answer(write)
                # The callers that were just answered get a turn, so that their next writes join the next commit.
                await asyncio.sleep(0)
        finally:
            self._flusher = None

    async def _persist(self, batch: list[_Write]) -> list[Signal]:
        """Commit the batch exactly once, however long the database is away."""
        self._batch += 1
        in_doubt: Tx | None = None
        pause = 0.05
        while True:
            try:
                if not (in_doubt and await self._in_thread(self._was_committed)):
                    in_doubt = None
                    in_doubt = await self._stage(batch)
                    await self._in_thread(self._commit, in_doubt)
                if self.outage:
                    log.info("the database is back")
                    self.outage = None
                return in_doubt.signals
            except Exception as error:
                await self._in_thread(self._disconnect)
                if not self.outage:
                    log.error("cannot write to the database; holding results", cause=first_line(error))
                self.outage = first_line(error)
                self._fail_impatient(batch)
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)

    def _fail_impatient(self, batch: list[_Write]) -> None:
        for write in (*batch, *self._queue):
            if not write.waits_out_outage:
                write.error = UnavailableError(f"the database is unavailable: {self.outage}")
                _answer(write)
        self._queue = [write for write in self._queue if write.waits_out_outage]

    async def _stage(self, batch: list[_Write]) -> Tx:
        if self.database.postgres:
            return await self._in_thread(self._apply, batch)
        # SQLite's statements take microseconds, less than handing the interpreter to a thread and back for each.
        if not self.database.lock(wait=False):
            await self._in_thread(self.database.lock)
        return self._apply(batch)

    def _apply(self, batch: list[_Write]) -> Tx:
        """Run the batch in one open transaction. After a failure it starts over, with a savepoint for each write."""
        isolated = False
        while True:
            tx = self._begin()
            try:
                if isolated and tx.postgres:
                    tx.execute("SET LOCAL lock_timeout = '2ms'")
                for write in batch:
                    write.blocked = False
                    if write.error is None:
                        self._apply_one(tx, write, isolated)
                return tx
            except Exception as error:
                if isolated or self.database.is_outage(error):
                    raise
                tx.execute("ROLLBACK")
                isolated = True

    def _apply_one(self, tx: Tx, write: _Write, isolated: bool) -> None:
        if not isolated:
            write.result = write.change(tx)
            return
        signalled = len(tx.signals)
        tx.execute("SAVEPOINT one")
        try:
            write.result = write.change(tx)
        except Exception as error:
            if self.database.is_outage(error):
                raise
            tx.execute("ROLLBACK TO one")
            del tx.signals[signalled:]
            write.blocked = self.database.is_conflict(error)
            write.error = None if write.blocked else error
        tx.execute("RELEASE one")

    def _begin(self) -> Tx:
        tx = Tx(self._connect(), self.clock.now())
        tx.execute(_BEGIN_ON_POSTGRES if tx.postgres else "BEGIN IMMEDIATE")
        database_time = tx.value(
            f"""INSERT INTO receipts (writer, batch, at) VALUES (:writer, :batch, :now)
            ON CONFLICT (writer) DO UPDATE SET batch = excluded.batch, at = excluded.at
            RETURNING {"date_part('epoch', clock_timestamp())" if tx.postgres else "NULL"}""",
            writer=self._writer,
            batch=self._batch,
            now=tx.now,
        )
        if database_time:
            self.clock.align(database_time)
            tx.now = self.clock.now()
        return tx

    def _commit(self, tx: Tx) -> None:
        self._pubsub.commit_and_publish(tx)
        self._commit_file.write(self._writer, self._batch, tx.now)
        self.database.unlock()

    def _was_committed(self) -> bool:
        # An upsert waits for a commit that is still on its way; a plain read would not.
        sql = """INSERT INTO receipts (writer, batch, at) VALUES (:writer, 0, :now)
            ON CONFLICT (writer) DO UPDATE SET at = excluded.at RETURNING batch"""
        tx = Tx(self._connect(), self.clock.now())
        self.database.lock()
        try:
            return tx.value(sql, writer=self._writer, now=tx.now) == self._batch
        finally:
            self.database.unlock()

    def _connect(self) -> Connection:
        self._connection = self._connection or self.database.engine.connect()
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.invalidate()
            self._connection.close()
            self._connection = None
            self.database.engine.dispose()
        self.database.unlock()

    def _in_thread(self, work: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *args)


def _answer(write: _Write) -> None:
    if write.done.done():
        return
    if write.error:
        write.done.set_exception(write.error)
    else:
        write.done.set_result(write.result)
