"""Changes that the launcher makes to a daemon from outside. The product has no switch for any of them."""

import os
import signal
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from wakeful.agents.loop import finish, tool_calls
from wakeful.agents.loop.recorder import Recorder
from wakeful.state.db.store import Store
from wakeful.state.db.transaction import Tx
from wakeful.state.queue.entries import IntentEntry, JournalEntry


def drop_intents() -> None:
    record = Recorder.record

    def record_all_but_intents(recorder: Recorder, entry: JournalEntry) -> None:
        if not isinstance(entry, IntentEntry):
            record(recorder, entry)

    Recorder.record = record_all_but_intents


def freeze_after(sql: str) -> None:
    """Stop the daemon, once, between the commit that makes the query find a row and its word to those who wait."""

    def commit_and_freeze(store: Store, tx: Tx) -> None:
        found = tx.value(sql)
        commit(store, tx)
        if found:
            Store._commit = commit
            signal.raise_signal(signal.SIGSTOP)

    commit, Store._commit = Store._commit, commit_and_freeze


def die_at(countdown: Path, *others: Callable[[], None]) -> None:
    """Kill the daemon at a point: either side of a commit, of a tool's call or of `then`.

    It counts down from the number in the file, from when it finds and removes that.
    """
    left = None
    turn = threading.Lock()

    def point() -> None:
        nonlocal left
        with turn:
            if left is None and countdown.exists():
                left = int(countdown.read_text())
                countdown.unlink()
            if left == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            left = left and left - 1

    def around_commit(store: Store, tx: Tx) -> None:
        point()
        commit(store, tx)
        point()

    def around(effect: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def between_points(*args: Any, **kwargs: Any) -> Any:
            point()
            result = await effect(*args, **kwargs)
            point()
            return result

        return between_points

    commit, Store._commit = Store._commit, around_commit
    tool_calls._run, finish.run_command = around(tool_calls._run), around(finish.run_command)
    for patch in others:
        patch()
