"""The home's lock. On SQLite, one process at a time executes runs. On PostgreSQL any number do, each with a lease."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from ...state.db.store import Store
from ...state.queue import leases
from ..errors import HomeBusyError

STANDALONE_PREFIX = "run:"
"""The prefix of the node id of a command that executes one run, and so is not a daemon."""


@contextlib.contextmanager
def home_lock(home: Path, timeout: float = 0.0) -> Iterator[None]:
    path = home / "state" / "daemon.lock"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    deadline = time.monotonic() + timeout
    with open(path, "a+") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    holder = path.read_text().strip() or "unknown"
                    raise HomeBusyError(f"another Wakeful (process {holder}) is already running on {home}") from None
                time.sleep(0.02)
        with contextlib.suppress(OSError):  # A full disk must not keep the daemon from starting.
            file.truncate(0)
            os.write(file.fileno(), str(os.getpid()).encode())
        yield


def daemon_is_up(home: Path, store: Store) -> bool:
    if store.database.shared:
        return any(not node.id.startswith(STANDALONE_PREFIX) for node in store.read_now(leases.live_nodes))
    try:
        with open(home / "state" / "daemon.lock") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False
