"""Publishes a commit's signals to other processes: through a named pipe with SQLite, with NOTIFY on PostgreSQL."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..common.tasks import keep_going, stop
from ..common.text import decode, encode
from ..types import Topic
from .engine import Database
from .transaction import Signal, Tx, new_id

if TYPE_CHECKING:
    import psycopg

# A write to a pipe is atomic up to 4,096 bytes, and NOTIFY carries 8,000. A longer message is replaced by `MISSED`.
MAX_MESSAGE = 4000
MISSED: list[Signal] = [(Topic.MISSED, "", 0.0)]
"""Tells listeners that signals may have been lost, so that they read the database again."""
PING_INTERVAL, PING_TIMEOUT = 15.0, 5.0


class PubSub:
    """Publishes this process's signals and, after `listen`, passes those of other processes to `deliver`."""

    def __init__(self, database: Database, deliver: Callable[[list[Signal]], None]) -> None:
        self._database = database
        self._deliver = deliver
        self._sender_id = new_id()
        self._pipe_path = database.folder / "bell"
        self._pipe: int | None = None
        self._listener: asyncio.Task[None] | None = None

    def commit_and_publish(self, tx: Tx) -> None:
        if tx.signals and tx.postgres:
            tx.connection.connection.commit_and_notify(self._encode(tx.signals))
            return
        tx.execute("COMMIT")
        if tx.signals and self._pipe is None:
            # Only the daemon listens. If none is running, the pipe is missing or has no reader, and opening it fails.
            with contextlib.suppress(OSError), open(os.open(self._pipe_path, os.O_WRONLY | os.O_NONBLOCK), "w") as pipe:
                pipe.write(self._encode(tx.signals) + "\n")

    async def listen(self) -> None:
        if self._database.postgres:
            self._listener = keep_going("signals", self._listen_to_postgres)
            return
        self._pipe_path.unlink(missing_ok=True)
        os.mkfifo(self._pipe_path, 0o600)
        self._pipe = os.open(self._pipe_path, os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pipe, self._read_pipe, self._pipe)

    async def close(self) -> None:
        await stop(self._listener)
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe_path.unlink(missing_ok=True)

    def _encode(self, signals: list[Signal]) -> str:
        """Encode the signals, keeping only the earliest time for each topic and subject."""
        earliest: dict[tuple[str, str], float] = {}
        for topic, subject, at in signals:
            earliest[topic, subject] = min(at, earliest.get((topic, subject), at))
        message = encode([self._sender_id, [(topic, subject, at) for (topic, subject), at in earliest.items()]])
        return message if len(message.encode()) < MAX_MESSAGE else encode([self._sender_id, MISSED])

    def _receive(self, message: str | bytes) -> None:
        sender_id, signals = decode(message)
        if sender_id != self._sender_id:
            self._deliver(signals)

    def _read_pipe(self, pipe: int) -> None:
        for message in os.read(pipe, 1 << 20).splitlines():
            self._receive(message)

    async def _listen_to_postgres(self) -> None:
        import psycopg

        engine = self._database.engine
        _, options = engine.dialect.create_connect_args(engine.url)
        options = {"connect_timeout": 3, "keepalives_idle": 10, "keepalives_interval": 2, **options}
        while True:
            with contextlib.suppress(psycopg.Error, TimeoutError):
                async with await psycopg.AsyncConnection.connect(autocommit=True, **options) as connection:
                    await self._receive_notifications(connection)
            await asyncio.sleep(1)

    async def _receive_notifications(self, connection: "psycopg.AsyncConnection") -> None:
        for pings in itertools.count():
            # Repeating LISTEN has no effect, so it also serves to check that the connection is alive.
            await asyncio.wait_for(connection.execute("LISTEN wakeful", prepare=False), PING_TIMEOUT)
            if pings == 0:  # Signals that were sent while there was no connection are lost.
                self._deliver(MISSED)
            async for notification in connection.notifies(timeout=PING_INTERVAL):
                self._receive(notification.payload)
