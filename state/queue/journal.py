"""Reading and appending to a run's journal. `entries.py` has the kinds of entry."""

import math
from typing import TypeVar, cast

from ..db.transaction import Tx
from ..rows import RunRow
from .entries import (
    ENTRY_TYPES,
    FeedbackEntry,
    IntentEntry,
    JournalEntry,
    PromptEntry,
    ReplyEntry,
    ResultEntry,
    Span,
    StoredCall,
    ThenEntry,
)

E = TypeVar("E", bound=JournalEntry)
END = 2**31 - 1
"""A position past the end of any journal."""


class LeaseLostError(Exception):
    """The run was cancelled or taken over, so this stretch may write nothing more."""


def _insert(tx: Tx, run: int, entry: JournalEntry) -> None:
    tx.execute(
        "INSERT INTO journal (run, position, at, kind, body) VALUES (:run, :position, :at, :kind, :body)",
        run=run,
        position=entry.position,
        at=entry.at,
        kind=entry.kind,
        body=entry.to_json(),
    )


def extend(tx: Tx, run: RunRow, entries: list[JournalEntry], *, steps: int, seconds: float) -> None:
    """Add a stretch's entries. Every commit of a stretch begins here, so none passes once the lease is lost."""
    made_a_step = any(type(entry) is ReplyEntry for entry in entries)
    if not tx.execute(
        """UPDATE runs SET length = length + :added, steps = :steps, seconds = :seconds, cuts = cuts * :keep_crashes
        WHERE number = :number AND epoch = :epoch""",
        number=run.number,
        epoch=run.epoch,
        added=len(entries),
        steps=steps,
        seconds=seconds,
        keep_crashes=int(not made_a_step),
    ):
        raise LeaseLostError
    for entry in entries:
        _insert(tx, run.number, entry)


def append(tx: Tx, run: RunRow, entry: JournalEntry) -> None:
    """Add one entry to a run that no stretch is writing to."""
    sql = "UPDATE runs SET length = length + 1 WHERE number = :number RETURNING length - 1"
    entry.position, entry.at = tx.value(sql, number=run.number), tx.now
    _insert(tx, run.number, entry)


def select(tx: Tx, where: str, /, **values: object) -> list[JournalEntry]:
    """Return the entries that an SQL condition picks."""
    entries = []
    for position, at, kind, body in tx.rows(f"SELECT position, at, kind, body FROM journal WHERE {where}", **values):
        entry = ENTRY_TYPES[kind].from_json(body)
        entry.position, entry.at = position, at
        entries.append(entry)
    return entries


def read(tx: Tx, run: int, start: int = 0, stop: int = END) -> list[JournalEntry]:
    where = "run = :run AND position >= :start AND position < :stop ORDER BY position"
    return select(tx, where, run=run, start=start, stop=stop)


def entry_at(tx: Tx, run: int, position: int) -> JournalEntry | None:
    return next(iter(read(tx, run, position, position + 1)), None)


def latest(tx: Tx, run: RunRow, *types: type[E]) -> E | None:
    kinds = ", ".join(f"'{entry_type.kind}'" for entry_type in types)
    found = select(tx, f"run = :run AND kind IN ({kinds}) ORDER BY position DESC LIMIT 1", run=run.number)
    return cast(E, found[0]) if found else None


def unfinished_call(tx: Tx, run: RunRow) -> str | None:
    """Return the tool of a call that began, cannot be repeated, and has no result."""
    entry = latest(tx, run, IntentEntry, ResultEntry, ThenEntry)
    return entry.tool if isinstance(entry, IntentEntry) else None


def timed_calls(tx: Tx, run: RunRow, *, since: float, last_entries: int) -> list[tuple[StoredCall, float, float]]:
    """Return the run's latest tool calls, each with its start and its end. One in progress ends at infinity."""
    entries = select(
        tx,
        """run = :run AND position >= :first
        AND (kind = 'result' AND at >= :since OR kind = 'intent' AND position = :last)""",
        run=run.number,
        first=run.length - last_entries,
        last=run.length - 1,
        since=since,
    )
    timed = []
    for entry in entries:
        if isinstance(entry, ResultEntry) and (call := _find_call(tx, run, entry.call)):
            timed.append((call, entry.at - (entry.ms or 0) / 1000, entry.at))
        elif isinstance(entry, IntentEntry) and (call := _find_call(tx, run, entry.call)):
            timed.append((call, entry.at, math.inf))
    return timed


def _find_call(tx: Tx, run: RunRow, name: str) -> StoredCall | None:
    position, _, index = name.partition(".")
    reply = entry_at(tx, run.number, int(position)) if index.isdecimal() else None
    return reply.calls[int(index)] if isinstance(reply, ReplyEntry) else None


def in_thread_of(tx: Tx, reader: RunRow, run: int) -> bool:
    sql = "SELECT 1 FROM runs WHERE number = :run AND agent = :agent AND thread = :thread"
    return bool(tx.value(sql, run=run, agent=reader.agent, thread=reader.thread))


def full_result(tx: Tx, reader: RunRow, run: int, position: int) -> str | None:
    """Return the full text of a shortened result, if it belongs to a run in the reader's thread."""
    entry = in_thread_of(tx, reader, run) and entry_at(tx, run, position)
    return entry.full_text if isinstance(entry, FeedbackEntry) else None


def read_conversation(tx: Tx, end: Span | None) -> list[list[JournalEntry]]:
    """Return the kept conversation whose last part is `end`, as one part for each run, oldest first."""
    parts = []
    while end and (entries := read(tx, *end)):
        parts.append(entries)
        end = entries[0].after if isinstance(entries[0], PromptEntry) else None
    return parts[::-1]


def mark_prompt(tx: Tx, run: RunRow, position: int, conversation: int | None) -> None:
    """Note where the run's present prompt begins, which is where its next wake starts to read."""
    sql = "UPDATE runs SET prompt_at = :position, conversation = :conversation WHERE number = :number"
    tx.execute(sql, number=run.number, position=position, conversation=conversation)


def save_snapshot(tx: Tx, digest: str, body: str) -> None:
    tx.execute(
        "INSERT INTO setups (digest, body) VALUES (:digest, :body) ON CONFLICT DO NOTHING", digest=digest, body=body
    )


def read_snapshot(tx: Tx, digest: str) -> str:
    return tx.value("SELECT body FROM setups WHERE digest = :digest", digest=digest)
