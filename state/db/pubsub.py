"""Carries a commit's signals to other processes: by a named pipe beside SQLite, by NOTIFY on PostgreSQL."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..common.tasks import keep_going, stop
from ..common.text import decode, encode
from .engine import Database
from .transaction import Signal, Tx, new_id

if TYPE_CHECKING:
    import psycopg

# A pipe keeps a write whole up to 4,096 bytes, and NOTIFY carries 8,000. Past that, listeners are told to look afresh.
MAX_MESSAGE = 4000
MISSED: list[Signal] = [("missed", "", 0.0)]
CHECK_EVERY, TIMEOUT = 15.0, 5.0


class PubSub:
    def __init__(self, database: Database, deliver: Callable[[list[Signal]], None]) -> None:
        self._database = database
        self._deliver = deliver
        self._sender = new_id()
        self._path = database.folder / "bell"
        self._pipe: int | None = None
        self._listener: asyncio.Task[None] | None = None

    def commit_and_publish(self, tx: Tx) -> None:
        if tx.signals and tx.postgres:
            tx.connection.connection.commit_and_notify(self._message(tx.signals))
            return
        tx.run("COMMIT")
        if tx.signals and self._pipe is None:
            # With no daemon there is no pipe, or nobody reads it.
            with contextlib.suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_NONBLOCK), "w") as pipe:
                pipe.write(self._message(tx.signals) + "\n")

    async def listen(self) -> None:
        if self._database.postgres:
            self._listener = keep_going("signals", self._listen_to_postgres)
            return
        self._path.unlink(missing_ok=True)
        os.mkfifo(self._path, 0o600)
        self._pipe = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pipe, self._read_pipe, self._pipe)

    async def close(self) -> None:
        await stop(self._listener)
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._path.unlink(missing_ok=True)

    def _message(self, signals: list[Signal]) -> str:
        soonest: dict[tuple[str, str], float] = {}
        for topic, subject, at in signals:
            soonest[topic, subject] = min(at, soonest.get((topic, subject), at))
        message = encode([self._sender, [(*about, at) for about, at in soonest.items()]])
        return message if len(message.encode()) < MAX_MESSAGE else encode([self._sender, MISSED])

    def _hear(self, message: str | bytes) -> None:
        sender, signals = decode(message)
        if sender != self._sender:
            self._deliver(signals)

    def _read_pipe(self, pipe: int) -> None:
        for message in os.read(pipe, 1 << 20).splitlines():
            self._hear(message)

    async def _listen_to_postgres(self) -> None:
        import psycopg

        engine = self._database.engine
        _, options = engine.dialect.create_connect_args(engine.url)
        options = {"connect_timeout": 3, "keepalives_idle": 10, "keepalives_interval": 2, **options}
        while True:
            with contextlib.suppress(psycopg.Error, TimeoutError):
                async with await psycopg.AsyncConnection.connect(autocommit=True, **options) as connection:
                    await self._hear_postgres(connection)
            await asyncio.sleep(1)

    async def _hear_postgres(self, connection: "psycopg.AsyncConnection") -> None:
        for round_ in itertools.count():
            # Saying it again changes nothing, and shows whether the line is alive.
            await asyncio.wait_for(connection.execute("LISTEN wakeful", prepare=False), TIMEOUT)
            if not round_:
                self._deliver(MISSED)
            async for notice in connection.notifies(timeout=CHECK_EVERY):
                self._hear(notice.payload)
