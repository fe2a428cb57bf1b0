"""Opening SQLite or PostgreSQL, and bringing its tables up to date."""

import contextlib
import fcntl
import os
import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

MIGRATIONS = Path(__file__).parents[1] / "migrations"
_MIGRATION_LOCK = 0x77616B65


class DatabaseError(Exception):
    """The database cannot be used. The message is one line for the owner."""


def first_line(error: BaseException) -> str:
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


class Database:
    """`folder` is the home's `state/`; with no URL, the database is the SQLite file in it."""

    def __init__(self, folder: Path, url: str | None = None) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.engine = _engine(url, folder)
        self.postgres = self.engine.dialect.name == "postgresql"
        self.shared = self.postgres
        """Whether other nodes may be at work on the same database."""
        self._write_lock = None if self.postgres else os.open(folder / "write.lock", os.O_CREAT | os.O_RDWR, 0o600)

    def make_private(self) -> None:
        """Let only their owner read the SQLite files, even if the folder is open to others."""
        for file in self.folder.glob("wakeful.db*"):
            with contextlib.suppress(FileNotFoundError):
                file.chmod(0o600)

    def lock(self, *, wait: bool = True) -> bool:
        """Take the turn to write.

        SQLite before 3.51.3 can corrupt a WAL when one connection writes while another checkpoints. Checkpoints
        happen inside commits, so a file lock around every write keeps the daemon and the commands apart.
        """
        try:
            if self._write_lock is not None:
                fcntl.flock(self._write_lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    def unlock(self) -> None:
        if self._write_lock is not None:
            fcntl.flock(self._write_lock, fcntl.LOCK_UN)

    def is_outage(self, error: BaseException) -> bool:
        """Whether the database is in trouble, as against one statement being wrong."""
        error = getattr(error, "orig", None) or error
        if isinstance(error, sqlite3.Error):
            return getattr(error, "sqlite_errorcode", 0) & 0xFF in _SQLITE_OUTAGES
        driver = self.engine.dialect.loaded_dbapi
        code = getattr(error, "sqlstate", None)
        if code:
            return code.startswith(_POSTGRES_OUTAGES)
        return isinstance(error, driver.OperationalError | driver.InterfaceError)

    def is_conflict(self, error: BaseException) -> bool:
        """Whether a transaction lost a race for a lock, and only needs to be run again."""
        return getattr(getattr(error, "orig", None) or error, "sqlstate", None) in ("40001", "40P01", "55P03")

    def revision(self) -> str | None:
        """Return the database's format, or None if it is missing, empty or away. Nothing is created or changed."""
        if not self.postgres and not Path(str(self.engine.url.database)).exists():
            return None
        try:
            with self.engine.connect() as connection:
                return _revision(connection)
        except (DBAPIError, sqlite3.Error):
            return None

    def is_current(self) -> bool:
        return self.revision() == _known_revisions()[-1]

    def migrate(self) -> None:
        """Apply what is missing. A database from a newer release is refused untouched."""
        known = _known_revisions()
        try:
            with self.engine.connect() as connection:
                found = _revision(connection)
                if found is not None and found not in known:
                    raise DatabaseError(
                        f"the database was written by a newer release of Wakeful (format {found}; this one knows "
                        f"up to {known[-1]}); upgrade Wakeful"
                    )
                if found != known[-1]:
                    self._upgrade(connection)
        except (DBAPIError, sqlite3.Error) as error:
            raise DatabaseError(f"cannot open {self.engine.url.render_as_string()}: {first_line(error)}") from error

    def _upgrade(self, connection: Connection) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        self.lock()
        try:
            if self.postgres:
                connection.exec_driver_sql("BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            else:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            command.upgrade(config, "head")
            connection.exec_driver_sql("COMMIT")
        except BaseException:
            connection.invalidate()
            raise
        finally:
            self.unlock()

    def close(self) -> None:
        self.engine.dispose()
        if self._write_lock is not None:
            os.close(self._write_lock)
            self._write_lock = None


_SQLITE_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
# Connection, read-only standby, idle timeout, resources, shutdown and system errors.
_POSTGRES_OUTAGES = ("08", "25006", "25P03", "53", "57", "58")


def _known_revisions() -> list[str]:
    return sorted(path.name[1:5] for path in (MIGRATIONS / "versions").glob("v*.py"))


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _engine(address: str | None, folder: Path) -> Engine:
    try:
        url = make_url(address) if address else URL.create("sqlite", database=str(folder / "wakeful.db"))
    except (ArgumentError, ValueError) as error:
        raise DatabaseError("database is not a URL like postgresql://user@host/name") from error
    backend = url.get_backend_name()
    if backend == "sqlite" and url.database:
        return _sqlite(url.set(database=str(folder.parent / url.database)))
    if backend in ("postgres", "postgresql"):
        return _postgres(url.set(drivername="postgresql+psycopg"))
    raise DatabaseError("database must be a postgresql:// URL, or be left out for SQLite")


# Both engines are in autocommit: the store says BEGIN and COMMIT itself.
def _sqlite(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < (3, 35):
        raise DatabaseError(f"SQLite 3.35 or later is needed; this Python has {sqlite3.sqlite_version}")
    arguments = {"check_same_thread": False, "cached_statements": 512}
    engine = create_engine(url, isolation_level="AUTOCOMMIT", connect_args=arguments, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA journal_size_limit = 16777216")

    return engine


def _postgres(url: URL) -> Engine:
    timeout = {"connect_timeout": 3, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 10_000}
    arguments = {name: value for name, value in timeout.items() if name not in url.query}
    try:
        from .postgres import WatchedConnection
    except ImportError as error:
        raise DatabaseError("PostgreSQL needs the `postgres` extra; in a clone: pip install '.[postgres]'") from error
    engine = create_engine(url, isolation_level="AUTOCOMMIT", connect_args=arguments, max_overflow=-1)
    event.listen(engine, "do_connect", lambda _dialect, _record, _arguments, options: WatchedConnection.open(options))
    return engine
