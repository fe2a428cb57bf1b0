"""A psycopg connection that does not hang if the server goes silent, nor keep its locks if this process freezes."""

import time
from collections.abc import Iterable
from typing import Any, Self

import psycopg
from psycopg import sql
from psycopg.abc import RV, PQGen

SILENCE_TIMEOUT = 5.0
"""After this many seconds without data, a second connection checks whether the statement is still running."""
_IS_ACTIVE_QUERY = """SELECT 1 FROM pg_stat_activity
    WHERE pid = %s AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'"""


class SingleMessageCursor(psycopg.Cursor[Any]):
    def executemany(self, query: Any, params_seq: Iterable[Any], *, returning: bool = False) -> None:
        """Send all the statements in one message.

        psycopg would use a pipeline. If the client freezes in the middle of one, no timeout on the server ends the
        transaction, and its locks stay held.
        """
        if returning:
            super().executemany(query, params_seq, returning=True)
            return
        client_cursor = psycopg.ClientCursor(self.connection)
        self.execute(";".join(client_cursor.mogrify(query, values) for values in params_seq).encode(), prepare=False)


class WatchedConnection(psycopg.Connection[Any]):
    """A connection that raises `OperationalError` when the server is silent and not working on its statement.

    TCP's own timeouts miss a connection that a proxy or a frozen server keeps open.
    """

    _options: dict[str, Any] | None = None
    """How to open a second connection to the same server. It is None behind a pooler, where no check is possible."""
    _backend_pid: int | None = None

    @classmethod
    def open(cls, options: dict[str, Any]) -> Self:
        connection = cls.connect(**options, autocommit=True, cursor_factory=SingleMessageCursor)
        [(backend_pid,)] = connection.execute("SELECT pg_backend_pid()")
        if backend_pid == connection.info.backend_pid:
            connection._options, connection._backend_pid = options, backend_pid
        else:  # Behind a pooler, the next transaction may go to a backend that lacks our prepared statements.
            connection.prepare_threshold = None
            # The backend may be listening for another client. Without a handler, its notifications would pile up.
            connection.add_notify_handler(lambda _: None)
        return connection

    def commit_and_notify(self, message: str) -> None:
        """Commit, and then notify outside the transaction.

        A transaction that notifies holds a server-wide lock while its commit waits for the disk.
        """
        self.execute(sql.SQL("COMMIT; NOTIFY wakeful, {}").format(message), prepare=False)

    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        """Run one exchange with the server. psycopg calls this for every statement.

        psycopg has no read timeout, and this hook is not in its documented API. Its version is therefore bounded, and
        `test_postgres.py` checks the assumption in `_with_silence_check`.
        """
        return super().wait(self._with_silence_check(gen), *args, **kwargs)

    def _with_silence_check(self, exchange: PQGen[RV]) -> PQGen[RV]:
        """Wrap psycopg's generator. psycopg resumes it at short intervals, with a false value if no data has come."""
        silent_since, presumed_dead = time.monotonic(), False
        try:
            wait_for = next(exchange)
            while True:
                if ready := (yield wait_for):
                    silent_since, presumed_dead = time.monotonic(), False
                elif presumed_dead:  # The socket was polled once more, in case the answer came during the check.
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"the server has been silent for {SILENCE_TIMEOUT:g} seconds")
                elif time.monotonic() - silent_since > SILENCE_TIMEOUT:
                    silent_since, presumed_dead = time.monotonic(), not self._statement_is_running()
                wait_for = exchange.send(ready)
        except StopIteration as end:
            return end.value

    def _statement_is_running(self) -> bool:
        """Ask the server, on a second connection, whether it is still running this connection's statement."""
        if self._options is None:
            return False
        try:
            with WatchedConnection.connect(**self._options, autocommit=True) as probe:
                return bool(probe.execute(_IS_ACTIVE_QUERY, [self._backend_pid]).fetchone())
        except psycopg.OperationalError:
            return False
