"""Removing what has outlived `retention`. Each transaction is small, and nodes may prune at once."""

from collections.abc import Iterator

from ..common.batching import batched
from ..common.text import decode
from ..queue.inbox import MAIN_THREAD
from .transaction import Row, Tx

BATCH = 200
RECEIPT_LIFE = 7 * 86400

_FREE = """ended_at < :cutoff AND parent IS NULL
    AND NOT EXISTS (SELECT 1 FROM outbox WHERE run_id = runs.id AND due_at IS NOT NULL)
    AND NOT EXISTS (SELECT 1 FROM threads
        WHERE agent = runs.agent AND key = runs.thread AND conversation = runs.conversation)"""


def old_runs(tx: Tx, cutoff: float, after: Row | None) -> list[Row]:
    """The next runs that may go. A sub-agent's run is not among them: it goes with the run that it worked for."""
    return tx.rows(
        f"""SELECT number, ended_at, length FROM runs WHERE ended_at >= :ended_at
        AND (ended_at > :ended_at OR number > :number) AND {_FREE} ORDER BY ended_at, number LIMIT {BATCH}""",
        cutoff=cutoff,
        ended_at=after.ended_at if after else 0.0,
        number=after.number if after else 0,
    )


def quick_groups(runs: list[Row]) -> Iterator[list[int]]:
    """The runs' numbers, in groups that are quick to delete."""
    size = max(1, BATCH // max(10, *(run.length for run in runs)))
    return batched([run.number for run in runs], size)


def prune_runs(tx: Tx, numbers: list[int], cutoff: float) -> None:
    for number in numbers:
        # It may have been resumed since it was found.
        sql = f"SELECT number, id, agent, thread, parent FROM runs WHERE number = :number AND {_FREE} {tx.skip_locked}"
        if run := tx.first(sql, number=number, cutoff=cutoff):
            _delete_run(tx, run)


def _delete_run(tx: Tx, run: Row) -> None:
    for child in tx.rows("SELECT number, id, agent, thread, parent FROM runs WHERE parent = :id", id=run.id):
        _delete_run(tx, child)
    tx.run("DELETE FROM journal WHERE run = :number", number=run.number)
    tx.run("DELETE FROM events WHERE run_id = :id", id=run.id)
    tx.run("DELETE FROM follows WHERE run_id = :id", id=run.id)
    tx.run("DELETE FROM runs WHERE number = :number", number=run.number)
    _delete_idle_thread(tx, run)


def _delete_idle_thread(tx: Tx, run: Row) -> None:
    """A thread's row goes with its last run. Its notes and state lie elsewhere, and stay."""
    key = {"agent": run.agent, "key": run.thread}
    thread = tx.first(f"SELECT * FROM threads WHERE agent = :agent AND key = :key {tx.for_update}", **key)
    if not thread or thread.head or run.thread == MAIN_THREAD or (thread.conversation and not run.parent):
        return
    if not thread.last or decode(thread.last)["id"] == run.id:
        tx.run("DELETE FROM threads WHERE agent = :agent AND key = :key", **key)


def prune_events(tx: Tx, cutoff: float) -> int:
    """Events that got no run."""
    return tx.run(
        f"""DELETE FROM events WHERE at < :cutoff AND number IN (
        SELECT number FROM events WHERE run_id IS NULL ORDER BY run_id, number LIMIT {BATCH})""",
        cutoff=cutoff,
    )


def prune_messages(tx: Tx, cutoff: float) -> int:
    return tx.run(
        f"""DELETE FROM outbox WHERE created_at < :cutoff AND number IN (
        SELECT number FROM outbox WHERE due_at IS NULL ORDER BY number LIMIT {BATCH})""",
        cutoff=cutoff,
    )


def prune_receipts(tx: Tx, cutoff: float) -> int:
    """However short the retention, a writer must find its receipt after a long outage."""
    return tx.run(
        f"""DELETE FROM receipts WHERE writer IN (
        SELECT writer FROM receipts WHERE at < :cutoff LIMIT {BATCH} {tx.skip_locked})""",
        cutoff=min(cutoff, tx.now - RECEIPT_LIFE),
    )


def _snapshots_named(tx: Tx, runs: str, **values: float) -> set[str]:
    setup = "CAST(body AS json) ->> 'setup'" if tx.postgres else "json_extract(body, '$.setup')"
    rows = tx.rows(f"SELECT DISTINCT {setup} FROM journal WHERE kind = 'prompt' AND run IN ({runs})", **values)
    return {row[0] for row in rows}


def unused_snapshots(tx: Tx) -> list[str]:
    """Reads prompts until each setup has been seen, so it is for a reader thread, and for once a day."""
    unseen = {row.digest for row in tx.rows("SELECT digest FROM setups")}
    page = f"SELECT number FROM runs WHERE number > :after ORDER BY number LIMIT {BATCH}"
    after = 0
    while unseen and (last := tx.value(f"SELECT MAX(number) FROM ({page}) AS page", after=after)):
        unseen -= _snapshots_named(tx, "SELECT number FROM runs WHERE number > :a AND number <= :b", a=after, b=last)
        after = last
    return sorted(unseen)


def prune_snapshots(tx: Tx, digests: list[str], since: float) -> None:
    """Delete setups that were unused at `since`, unless a run has taken one up again."""
    if tx.postgres:  # Waits for a prompt that is being stored.
        tx.run("LOCK TABLE setups IN EXCLUSIVE MODE")
    lately = "SELECT number FROM runs WHERE open UNION SELECT number FROM runs WHERE ended_at >= :since"
    unused = set(digests) - _snapshots_named(tx, lately, since=since)
    tx.run_many("DELETE FROM setups WHERE digest = :digest", [{"digest": digest} for digest in unused])
