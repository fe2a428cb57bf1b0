"""A thread's state: a few JSON values that the first prompt of every run in the thread shows in full."""

import json
from collections.abc import Mapping

from ..common.text import clean
from ..db.transaction import RefusedError, Tx
from ..rows import StateValueRow
from ..types import CollectionKind
from . import collections, revisions
from .collections import Collection

MAX_KEY = 200
MAX_STATE = 8000
"""A thread's state has at most this many characters, counted over the lines that the prompt shows."""
VERSIONS_KEPT = 100

Changes = dict[str, str | None]
"""The new JSON for each key, or None to remove the key."""


def line(key: str, value: str) -> str:
    """Return the value's line in the prompt."""
    return f"{key}: {value}"


def draft(key: str, value: object) -> tuple[str, str | None]:
    """Return the normalized key and the value's JSON, for `write`. A value of None stays None, and removes the key."""
    key = " ".join(clean(key).split())
    if not 0 < len(key) <= MAX_KEY:
        raise RefusedError(f"a key of state has 1 to {MAX_KEY} characters; this one has {len(key):,}")
    try:
        return key, None if value is None else clean(json.dumps(value, ensure_ascii=False, allow_nan=False))
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"the value of {key} is not JSON: {error}") from None


def check_size(tx: Tx, agent: str, thread: str, changes: Changes, max_chars: int = MAX_STATE) -> None:
    """Raise `RefusedError` if the changes would make the state grow past `max_chars`. Shrinking is always allowed."""
    before = {row.key: row.value for row in values(tx, agent, thread)}
    new_size = _size(before | changes)
    if new_size > max(max_chars, _size(before)):
        raise RefusedError(
            f"state holds at most {max_chars:,} characters, and this would make it {new_size:,}; "
            "remove a key, or keep long text in a note or a file"
        )


def write(tx: Tx, agent: str, thread: str, key: str, value: str | None, run_id: str | None = None) -> bool:
    """Set the key, or remove it if `value` is None, and return whether that changed anything. No size is checked."""
    collection_number = collections.lock(tx, Collection(CollectionKind.STATE, agent, thread))
    where = {"agent": agent, "thread": thread, "key": key}
    if value is None:
        changed = tx.execute(
            "DELETE FROM thread_state WHERE agent = :agent AND thread = :thread AND key = :key", **where
        )
    else:
        changed = tx.execute(
            """INSERT INTO thread_state (agent, thread, key, value, at, run_id)
            VALUES (:agent, :thread, :key, :value, :at, :run_id)
            ON CONFLICT (agent, thread, key) DO UPDATE SET value = :value, at = :at, run_id = :run_id
            WHERE thread_state.value <> :value""",
            **where,
            value=value,
            at=tx.now,
            run_id=run_id,
        )
    if changed:
        revisions.record(tx, collection_number, key, key, value, run_id)
        revisions.keep_last(tx, collection_number, key, VERSIONS_KEPT)
    return bool(changed)


def write_all(tx: Tx, agent: str, thread: str, changes: Changes) -> int:
    """Check the size and write all of the owner's changes or none. Return how many of them changed something."""
    collections.lock(tx, Collection(CollectionKind.STATE, agent, thread))
    check_size(tx, agent, thread, changes)
    return sum(write(tx, agent, thread, key, value) for key, value in changes.items())


def values(tx: Tx, agent: str, thread: str | None) -> list[StateValueRow]:
    """Return the thread's values, or those of all the agent's threads if it is None, sorted by thread and key."""
    thread_filter = "" if thread is None else "AND thread = :thread"
    sql = f"SELECT * FROM thread_state WHERE agent = :agent {thread_filter}"
    return sorted(tx.fetch_all(StateValueRow, sql, agent=agent, thread=thread), key=lambda row: (row.thread, row.key))


def newest(tx: Tx, agent: str, limit: int) -> list[StateValueRow]:
    sql = "SELECT * FROM thread_state WHERE agent = :agent ORDER BY at DESC, thread, key LIMIT :limit"
    return tx.fetch_all(StateValueRow, sql, agent=agent, limit=limit)


def _size(state: Mapping[str, str | None]) -> int:
    return sum(len(line(key, value)) + 1 for key, value in state.items() if value)
