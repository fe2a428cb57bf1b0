"""A connection to PostgreSQL that neither hangs on a dead line nor holds locks for a frozen node."""

import time
from collections.abc import Iterable
from typing import Any, Self

import psycopg
from psycopg import sql
from psycopg.abc import RV, PQGen

SILENCE = 5.0
"""Seconds without a byte after which the server is asked whether it still works on the statement."""
_AT_WORK = """SELECT 1 FROM pg_stat_activity
    WHERE pid = %s AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'"""


class SingleMessageCursor(psycopg.Cursor[Any]):
    def executemany(self, query: Any, params_seq: Iterable[Any], *, returning: bool = False) -> None:
        """As one message. In the middle of a pipeline, the server waits for a frozen client with no timeout."""
        if returning:
            super().executemany(query, params_seq, returning=True)
            return
        quoting = psycopg.ClientCursor(self.connection)
        self.execute(";".join(quoting.mogrify(query, values) for values in params_seq).encode(), prepare=False)


class WatchedConnection(psycopg.Connection[Any]):
    _options: dict[str, Any] | None = None
    _backend: int | None = None

    @classmethod
    def open(cls, options: dict[str, Any]) -> Self:
        link = cls.connect(**options, autocommit=True, cursor_factory=SingleMessageCursor)
        [(backend,)] = link.execute("SELECT pg_backend_pid()")
        if backend == link.info.backend_pid:
            link._options, link._backend = options, backend
        else:  # A pooler stands between, and the next transaction may go to a server that has prepared nothing.
            link.prepare_threshold = None
            link.add_notify_handler(lambda _: None)  # Or what that server hears for others would pile up here.
        return link

    def commit_and_notify(self, message: str) -> None:
        """Apart, as a transaction that notifies holds a lock on the whole server while it waits for the disk."""
        self.execute(sql.SQL("COMMIT; NOTIFY wakeful, {}").format(message), prepare=False)

    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        return super().wait(self._watched(gen), *args, **kwargs)

    def _watched(self, exchange: PQGen[RV]) -> PQGen[RV]:
        """TCP's own timeouts miss a line that a proxy or a frozen server keeps open."""
        heard, given_up = time.monotonic(), False
        try:
            wanted = next(exchange)
            while True:
                if ready := (yield wanted):
                    heard, given_up = time.monotonic(), False
                elif given_up:  # One more look was taken, in case the answer came while the server was asked.
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"the server has been silent for {SILENCE:g} seconds")
                elif time.monotonic() - heard > SILENCE:
                    heard, given_up = time.monotonic(), not self._is_served()
                wanted = exchange.send(ready)
        except StopIteration as end:
            return end.value

    def _is_served(self) -> bool:
        if self._options is None:
            return False
        try:
            with WatchedConnection.connect(**self._options, autocommit=True) as second:
                return bool(second.execute(_AT_WORK, [self._backend]).fetchone())
        except psycopg.OperationalError:
            return False
