"""A thread's state: a few JSON values that every wake shows word for word."""

import json
from typing import Any

from ..common.text import clean
from ..db.transaction import RefusedError, Row, Tx
from . import collections, revisions
from .collections import Collection

MAX_KEY = 200
MAX_STATE = 8000
"""Characters of all keys and values, as a wake shows them."""
VERSIONS_KEPT = 100


def line(key: str, value: str) -> str:
    return f"{key}: {value}"


def draft(key: str, value: Any) -> tuple[str, str | None]:
    """The key and the JSON as `write` takes them. None removes."""
    key = " ".join(clean(key).split())
    if not 0 < len(key) <= MAX_KEY:
        raise RefusedError(f"a key of state has 1 to {MAX_KEY} characters; this one has {len(key):,}")
    try:
        return key, None if value is None else clean(json.dumps(value, ensure_ascii=False, allow_nan=False))
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"the value of {key} is not JSON: {error}") from None


def require_room(tx: Tx, agent: str, thread: str, changes: dict[str, str | None], room: int = MAX_STATE) -> None:
    """Refuse changes that would make the state grow past `room` characters."""
    before = {row.key: row.value for row in values(tx, agent, thread)}
    old, new = (sum(len(line(k, v)) + 1 for k, v in state.items() if v) for state in (before, before | changes))
    if new > max(room, old):
        raise RefusedError(
            f"state holds at most {room:,} characters, and this would make it {new:,}; "
            "remove a key, or keep long text in a note or a file"
        )


def write(tx: Tx, agent: str, thread: str, key: str, value: str | None, run_id: str | None = None) -> bool:
    """Says whether anything changed."""
    book = collections.lock(tx, Collection("state", agent, thread))
    place = {"agent": agent, "thread": thread, "key": key}
    if value is None:
        changed = tx.run("DELETE FROM thread_state WHERE agent = :agent AND thread = :thread AND key = :key", **place)
    else:
        changed = tx.run(
            """INSERT INTO thread_state (agent, thread, key, value, at, run_id)
            VALUES (:agent, :thread, :key, :value, :at, :run_id)
            ON CONFLICT (agent, thread, key) DO UPDATE SET value = :value, at = :at, run_id = :run_id
            WHERE thread_state.value <> :value""",
            **place,
            value=value,
            at=tx.now,
            run_id=run_id,
        )
    if changed:
        revisions.record(tx, book, key, key, value, run_id)
        revisions.keep_last(tx, book, key, VERSIONS_KEPT)
    return bool(changed)


def write_within_room(tx: Tx, agent: str, thread: str, changes: dict[str, str | None]) -> int:
    """The owner's changes, all or none. Returns how many changed something."""
    collections.lock(tx, Collection("state", agent, thread))
    require_room(tx, agent, thread, changes)
    return sum(write(tx, agent, thread, key, value) for key, value in changes.items())


def values(tx: Tx, agent: str, thread: str | None) -> list[Row]:
    """By thread and key; with no thread, of all the agent's threads."""
    narrowed = "" if thread is None else "AND thread = :thread"
    sql = f"SELECT thread, key, value, at, run_id FROM thread_state WHERE agent = :agent {narrowed}"
    return sorted(tx.rows(sql, agent=agent, thread=thread))


def newest(tx: Tx, agent: str, limit: int) -> list[Row]:
    sql = "SELECT thread, key, value, at, run_id FROM thread_state WHERE agent = :agent"
    return tx.rows(f"{sql} ORDER BY at DESC, thread, key LIMIT :limit", agent=agent, limit=limit)
