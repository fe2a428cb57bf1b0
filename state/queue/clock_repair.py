"""Brings stored times back after the clock has gone back, so that no work waits for the clock to catch up.

What was stored at a time that now lies ahead counts as stored just now. Doing this twice changes nothing, so every
node may do it. What only records the past keeps its time.
"""

from ..common.clock import MIN_JUMP
from ..db import clock_marks
from ..db.transaction import Tx
from ..outbox.alerts import QUIET_PERIOD
from ..rows import SpendRow
from ..triggers import schedule_cursors, scheduled_runs
from ..types import NEEDS_OWNER, NOT_ENDED, RESUMABLE, MessageStatus, Topic, WaitReason, sql_list
from . import journal, leases, shares
from .entries import WaitEntry

_LONGEST_MESSAGE_WAIT = {MessageStatus.PENDING: 0, MessageStatus.SENDING: 60, MessageStatus.HELD: QUIET_PERIOD}


def repair(tx: Tx, today: str) -> None:
    was_ahead = clock_marks.set_back(tx)
    _queued_runs(tx)
    _waiting_runs(tx, was_ahead)
    _messages(tx)
    _spend(tx, today, was_ahead)
    schedule_cursors.set_back(tx)
    scheduled_runs.set_back(tx)
    if tx.postgres:
        tx.execute("UPDATE nodes SET expires_at = :latest WHERE expires_at > :latest", latest=tx.now + leases.LEASE)
    tx.signal(Topic.MISSED)
    tx.signal(Topic.CLOCK)


def _queued_runs(tx: Tx) -> None:
    tx.execute(
        f"""UPDATE runs SET not_before = not_before - created_at + :now, created_at = :now
        WHERE status IN {sql_list([*NOT_ENDED, *RESUMABLE])} AND created_at > :now""",
        now=tx.now,
    )
    tx.execute(
        f"""UPDATE runs SET not_before = :now
        WHERE status IN {sql_list([*NOT_ENDED, *RESUMABLE])} AND started_at IS NOT NULL AND not_before > :now""",
        now=tx.now,
    )
    tx.execute(
        """UPDATE runs SET ready_at = CASE WHEN open THEN :now ELSE not_before END
        WHERE status = 'queued' AND ready_at > :now""",
        now=tx.now,
    )


def _waiting_runs(tx: Tx, was_ahead: bool) -> None:
    # A run that waits for money or a provider finds out by itself whether it must go on waiting.
    tx.execute(
        f"""UPDATE runs SET not_before = :now, ready_at = CASE WHEN ready_at IS NOT NULL THEN :now END
        WHERE status = 'waiting' AND reason IN {sql_list([WaitReason.BUDGET, WaitReason.PROVIDER])}
        AND (ready_at > :now OR not_before > :now)""",
        now=tx.now,
    )
    sql = f"SELECT number FROM runs WHERE status = 'waiting' AND ready_at > :now {tx.for_update}"
    for run in tx.column(sql, now=tx.now):
        where = "run = :run AND kind = 'wait' AND at > :ahead ORDER BY position"
        for wait in journal.select(tx, where, run=run, ahead=tx.now + MIN_JUMP):
            # If the clock is wrong now, a request that moved with it would expire as soon as the clock is mended.
            if isinstance(wait, WaitEntry) and wait.until and (was_ahead or wait.reason not in NEEDS_OWNER):
                _restart_wait(tx, run, wait, wait.until)


def _restart_wait(tx: Tx, run: int, wait: WaitEntry, old_end: float) -> None:
    wait.until = old_end - wait.at + tx.now
    sql = "UPDATE journal SET at = :now, body = :body WHERE run = :run AND position = :position"
    tx.execute(sql, run=run, position=wait.position, body=wait.to_json(), now=tx.now)
    sql = "UPDATE runs SET ready_at = :until WHERE number = :run AND ready_at = :old_end"
    tx.execute(sql, run=run, until=wait.until, old_end=old_end)


def _messages(tx: Tx) -> None:
    for status, longest in _LONGEST_MESSAGE_WAIT.items():
        sql = "UPDATE outbox SET due_at = :latest WHERE due_at IS NOT NULL AND due_at > :latest AND status = :status"
        tx.execute(sql, status=status, latest=tx.now + longest)
    tx.execute("UPDATE alarms SET told_at = :latest WHERE told_at > :latest", latest=tx.now + QUIET_PERIOD)


def _spend(tx: Tx, today: str, was_ahead: bool) -> None:
    sql = "UPDATE spend SET throttled_until = :latest WHERE day >= :today AND throttled_until > :latest"
    tx.execute(sql, today=today, latest=tx.now + shares.THROTTLE_TIME)
    if not was_ahead:
        return
    # What was booked on days that have not come was spent today.
    columns = [f"{part}{unit}" for part in ("", "delegated_", "presumed_") for unit in ("tokens", "nanos")]
    for row in tx.fetch_all(SpendRow, f"SELECT * FROM spend WHERE day > :today {tx.for_update}", today=today):
        tx.execute(
            f"""INSERT INTO spend (day, scope, node, limits, {", ".join(columns)})
            VALUES (:today, :scope, :node, '', :{", :".join(columns)}) ON CONFLICT (day, scope, node)
            DO UPDATE SET {", ".join(f"{name} = spend.{name} + excluded.{name}" for name in columns)}""",
            today=today,
            scope=row.scope,
            node=row.node,
            **{name: getattr(row, name) for name in columns},
        )
    cleared = ", ".join(f"{name} = 0" for name in (*columns, "granted_tokens", "granted_nanos"))
    tx.execute(f"UPDATE spend SET {cleared} WHERE day > :today", today=today)
    # Shares that were granted before this spend was known could together pass the limit.
    tx.execute("UPDATE spend SET granted_tokens = 0, granted_nanos = 0 WHERE day = :today", today=today)
