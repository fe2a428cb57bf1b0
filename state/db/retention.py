"""Removing what has outlived `retention`. Each transaction is small, and nodes may prune at once."""

from collections.abc import Iterator
from typing import NamedTuple

from ..common.batching import batched
from ..queue.threads import MAIN_THREAD, LastRun
from ..rows import RunRow, ThreadRow
from .transaction import Tx

BATCH = 200
LAST_COMMIT_RETENTION = 7 * 86400

_PRUNABLE = """ended_at < :cutoff AND parent IS NULL
    AND NOT EXISTS (SELECT 1 FROM outbox WHERE run_id = runs.id AND due_at IS NOT NULL)
    AND NOT EXISTS (SELECT 1 FROM threads
        WHERE agent = runs.agent AND key = runs.thread AND conversation = runs.conversation)"""


class OldRun(NamedTuple):
    number: int
    ended_at: float
    length: int


def old_runs(tx: Tx, cutoff: float, after: OldRun | None) -> list[OldRun]:
    """Return the next runs that may be deleted. A sub-agent's run is left out, because it goes with its parent."""
    return tx.fetch_all(
        OldRun,
        f"""SELECT number, ended_at, length FROM runs WHERE ended_at >= :ended_at
        AND (ended_at > :ended_at OR number > :number) AND {_PRUNABLE} ORDER BY ended_at, number LIMIT {BATCH}""",
        cutoff=cutoff,
        ended_at=after.ended_at if after else 0.0,
        number=after.number if after else 0,
    )


def quick_groups(runs: list[OldRun]) -> Iterator[list[int]]:
    """Return the runs' numbers in groups that are quick to delete."""
    size = max(1, BATCH // max(10, *(run.length for run in runs)))
    return batched([run.number for run in runs], size)


def prune_runs(tx: Tx, numbers: list[int], cutoff: float) -> None:
    for number in numbers:
        # It may have been resumed since it was found.
        sql = f"SELECT * FROM runs WHERE number = :number AND {_PRUNABLE} {tx.skip_locked}"
        if run := tx.fetch_one(RunRow, sql, number=number, cutoff=cutoff):
            _delete_run(tx, run)


def _delete_run(tx: Tx, run: RunRow) -> None:
    for child in tx.fetch_all(RunRow, "SELECT * FROM runs WHERE parent = :id", id=run.id):
        _delete_run(tx, child)
    tx.execute("DELETE FROM journal WHERE run = :number", number=run.number)
    tx.execute("DELETE FROM result_files WHERE run = :number", number=run.number)
    tx.execute("DELETE FROM run_files WHERE run = :number", number=run.number)
    tx.execute("DELETE FROM events WHERE run_id = :id", id=run.id)
    tx.execute("DELETE FROM follows WHERE run_id = :id", id=run.id)
    tx.execute("DELETE FROM runs WHERE number = :number", number=run.number)
    _delete_idle_thread(tx, run)


def _delete_idle_thread(tx: Tx, run: RunRow) -> None:
    """A thread's row goes with its last run. Its notes and state lie elsewhere, and stay."""
    key = {"agent": run.agent, "key": run.thread}
    sql = f"SELECT * FROM threads WHERE agent = :agent AND key = :key {tx.for_update}"
    thread = tx.fetch_one(ThreadRow, sql, **key)
    if not thread or thread.head or run.thread == MAIN_THREAD or (thread.conversation and not run.parent):
        return
    if not thread.last or LastRun.from_json(thread.last).id == run.id:
        tx.execute("DELETE FROM threads WHERE agent = :agent AND key = :key", **key)


def agents_with_conversations(tx: Tx) -> list[str]:
    return tx.column("SELECT DISTINCT agent FROM threads WHERE conversation IS NOT NULL")


def conversations(tx: Tx, agent: str) -> list[str]:
    """Return the agent's threads that have a kept conversation."""
    return tx.column("SELECT key FROM threads WHERE agent = :agent AND conversation IS NOT NULL", agent=agent)


def end_conversations(tx: Tx, agent: str, threads: list[str], cutoff: float) -> None:
    """End these threads' conversations if even their last part is old, so that their runs can be pruned together."""
    by_key = "agent = :agent AND key = :key"
    for key in threads:
        thread = tx.fetch_one(ThreadRow, f"SELECT * FROM threads WHERE {by_key} {tx.for_update}", agent=agent, key=key)
        last = LastRun.from_json(thread.last) if thread and thread.last else None
        if not (thread and last and last.conversation_end):
            continue
        if tx.value(
            """SELECT 1 FROM runs WHERE (number = :last_part OR id = :head) AND conversation IS NOT NULL
            AND (ended_at IS NULL OR ended_at >= :cutoff)""",
            last_part=last.conversation_end.run,
            head=thread.head,
            cutoff=cutoff,
        ):
            continue
        last.conversation_end = None
        sql = f"UPDATE threads SET conversation = NULL, last = :last WHERE {by_key}"
        tx.execute(sql, agent=agent, key=key, last=last.to_json())


def prune_events(tx: Tx, cutoff: float) -> int:
    """Delete old events that got no run. The others are deleted with their runs."""
    return tx.execute(
        f"""DELETE FROM events WHERE at < :cutoff AND number IN (
        SELECT number FROM events WHERE run_id IS NULL AND at <= :now ORDER BY run_id, number LIMIT {BATCH})""",
        now=tx.now,
        cutoff=cutoff,
    )


def prune_messages(tx: Tx, cutoff: float) -> int:
    return tx.execute(
        f"""DELETE FROM outbox WHERE created_at < :cutoff AND number IN (
        SELECT number FROM outbox WHERE due_at IS NULL AND created_at <= :now ORDER BY number LIMIT {BATCH})""",
        now=tx.now,
        cutoff=cutoff,
    )


def prune_last_commits(tx: Tx, cutoff: float) -> int:
    """However short the retention, a writer must find the record of its last commit after a long outage."""
    return tx.execute(
        f"""DELETE FROM receipts WHERE writer IN (
        SELECT writer FROM receipts WHERE at < :cutoff LIMIT {BATCH} {tx.skip_locked})""",
        cutoff=min(cutoff, tx.now - LAST_COMMIT_RETENTION),
    )


def _snapshots_named(tx: Tx, runs: str, **values: float) -> set[str]:
    digest = "CAST(body AS json) ->> 'setup'" if tx.postgres else "json_extract(body, '$.setup')"
    return set(tx.column(f"SELECT DISTINCT {digest} FROM journal WHERE kind = 'prompt' AND run IN ({runs})", **values))


def unused_snapshots(tx: Tx) -> list[str]:
    """Return the snapshots that no prompt names. It may read every prompt, so run it rarely, in a reader thread."""
    unseen = set(tx.column("SELECT digest FROM setups"))
    page = f"SELECT number FROM runs WHERE number > :after ORDER BY number LIMIT {BATCH}"
    after = 0
    while unseen and (last := tx.value(f"SELECT MAX(number) FROM ({page}) AS page", after=after)):
        unseen -= _snapshots_named(tx, "SELECT number FROM runs WHERE number > :a AND number <= :b", a=after, b=last)
        after = last
    return sorted(unseen)


def prune_snapshots(tx: Tx, digests: list[str], since: float) -> None:
    """Delete snapshots that were unused at `since`, unless a run has taken one up again."""
    if tx.postgres:  # The lock waits for any prompt that is being stored.
        tx.execute("LOCK TABLE setups IN EXCLUSIVE MODE")
    lately = "SELECT number FROM runs WHERE open UNION SELECT number FROM runs WHERE ended_at >= :since"
    unused = set(digests) - _snapshots_named(tx, lately, since=since)
    tx.execute_many("DELETE FROM setups WHERE digest = :digest", [{"digest": digest} for digest in unused])
