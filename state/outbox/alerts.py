"""Queues a message for each subscriber. Repeats of a failure collapse into one message, and a recovery is reported.

An alarm records that a target has been told about a failure. It is cleared when a run of the agent succeeds.
"""

import re
import zlib
from collections.abc import Container
from typing import NamedTuple

from ..db.transaction import Tx
from ..queue.options import NO_OPTIONS, RunOptions
from ..rows import AlarmRow
from ..triggers.keys import FOLLOWER_PREFIX
from ..types import NEEDS_OWNER, EndReason, MessageKind, MessageStatus, Topic, WaitReason, sql_list
from .snapshot import RunSnapshot
from .subscriptions import EVERY_AGENT

QUIET_PERIOD = 3600
MAX_WORDINGS = 3
"""How many differently worded failures with one cause are sent at once, in each quiet period."""
# These causes hit many agents at once, so their repeats are counted in one alarm for all agents.
SHARED_CAUSES = (EndReason.ACCOUNT, "disk", WaitReason.RESTORED)
OUTAGE = "outage"
# A broken file is announced only when its problem is new, so there are no repeats to collapse.
_ANNOUNCED_ONCE = ("definition", "settings", "stranded", "renamed")
_COLLAPSIBLE = (MessageKind.FAILED, MessageKind.STOPPED, MessageKind.WAITING, MessageKind.PROBLEM)
_IS_FAILURE = f"kind IN {sql_list([MessageKind.FAILED, MessageKind.STOPPED])}"
# The alarms that each kind of ending clears, as SQL. A skipped run shows only that its pre-check works again.
_CLEARED_BY = {
    MessageKind.DONE: _IS_FAILURE,
    MessageKind.QUIET: _IS_FAILURE,
    MessageKind.SKIPPED: f"{_IS_FAILURE} AND cause = '{EndReason.WHEN}'",
}
# A sub-agent's request holds up the runs that called it, so their subscribers get the message too.
_AGENT_AND_CALLERS = """WITH RECURSIVE callers (agent, parent) AS (
    SELECT agent, parent FROM runs WHERE id = :run_id
    UNION SELECT runs.agent, runs.parent FROM runs JOIN callers ON runs.id = callers.parent
    ) SELECT agent FROM callers UNION SELECT '*'"""
_WORD_WITH_DIGIT = re.compile(r"\b[^\W\d]*\d\w*")


class _Message(NamedTuple):
    """The part of a message that is the same for all its targets."""

    agent: str
    kind: MessageKind
    run_id: str | None
    cause: str | None
    detail: str | None
    snapshot: str | None
    subject: str | None = None


def announce(
    tx: Tx,
    agent: str,
    kind: MessageKind,
    *,
    run_id: str | None = None,
    cause: str | None = None,
    detail: str | None = None,
    skip: Container[str] = (),
    options: RunOptions = NO_OPTIONS,
) -> None:
    """Queue a message for each subscriber, and a message of recovery for each other target whose alarm this clears.

    `options` are those of the run, which hold its trigger's own `notify` list.
    """
    rows = tx.rows(
        f"""SELECT target, agent, subject FROM subscriptions
        WHERE agent IN ({_AGENT_AND_CALLERS if is_request(kind, cause) else ":agent, '*'"}) AND kind = :kind
        UNION SELECT target, NULL, NULL FROM alarms WHERE agent = :agent AND {_CLEARED_BY.get(kind, "false")}""",
        agent=agent,
        kind=kind,
        run_id=run_id,
    )
    alarmed = {target for target, subscriber, _ in rows if subscriber is None}
    subjects = _subjects_by_target([row for row in rows if row[1] is not None], agent, kind, options)
    if not (subjects or alarmed):
        return
    snapshot = RunSnapshot.take(tx, run_id) if run_id else None
    common = _Message(agent, kind, run_id, cause, detail, snapshot.to_json() if snapshot else None)
    subscribers = {target for target in subjects if target not in skip}
    for target in sorted(subscribers | alarmed):
        failures = _clear_alarms(tx, agent, target, kind) if target in alarmed else 0
        message = common._replace(subject=subjects.get(target))
        if target not in subscribers:
            if failures:
                _enqueue(tx, target, message._replace(kind=MessageKind.RECOVERED), repeats=failures)
        elif _is_collapsible(kind, cause):
            _enqueue_or_collapse(tx, target, message)
        else:
            _enqueue(tx, target, message, repeats=failures)


def _subjects_by_target(
    subscriptions: list[tuple[str, str, str | None]], agent: str, kind: MessageKind, options: RunOptions
) -> dict[str, str | None]:
    """Return the targets to tell. Of several subjects for one, the trigger's counts, then the agent's."""
    is_replaced = options.replaces_done and kind == MessageKind.DONE
    subjects: dict[str, str | None] = {}
    for target, subscriber, subject in sorted(subscriptions, key=lambda row: row[1] == agent):
        if not (is_replaced and subscriber == agent) or target.startswith(FOLLOWER_PREFIX):
            subjects[target] = subject or subjects.get(target)
    for route in options.notify:
        if route.kind == kind:
            subjects[route.target] = route.subject or subjects.get(route.target)
    return subjects


def announce_outage(tx: Tx, agent: str, run_id: str, model: str, detail: str) -> None:
    """Tell each target once that the model is failing, however many runs and agents wait for it."""
    targets = tx.column(
        f"""INSERT INTO alarms (agent, target, kind, cause, times, told_at, wordings)
        SELECT DISTINCT '*', target, kind, :cause, 1, 0, '' FROM subscriptions
        WHERE agent IN ({_AGENT_AND_CALLERS}) AND kind = :kind ON CONFLICT DO NOTHING RETURNING target""",
        run_id=run_id,
        kind=MessageKind.PROBLEM,
        cause=f"{OUTAGE} {model}",
    )
    for target in sorted(targets):
        _enqueue(tx, target, _Message(agent, MessageKind.PROBLEM, None, OUTAGE, detail, None))


def announce_end_of_outage(tx: Tx, agent: str, model: str) -> None:
    sql = "DELETE FROM alarms WHERE agent = '*' AND kind = :kind AND cause = :cause RETURNING target"
    for target in sorted(tx.column(sql, kind=MessageKind.PROBLEM, cause=f"{OUTAGE} {model}")):
        _enqueue(tx, target, _Message(agent, MessageKind.RECOVERED, None, OUTAGE, f"{model} answers again.", None))


def is_request(kind: MessageKind, cause: str | None) -> bool:
    """Whether the message asks the owner for an approval or an answer."""
    return kind == MessageKind.WAITING and cause in NEEDS_OWNER


def _is_collapsible(kind: MessageKind, cause: str | None) -> bool:
    return kind in _COLLAPSIBLE and not is_request(kind, cause) and cause not in _ANNOUNCED_ONCE


def _enqueue(tx: Tx, target: str, message: _Message, *, repeats: int = 0, held_until: float | None = None) -> int:
    """Put the message into the outbox, and return its number."""
    due_at = held_until or tx.now
    tx.signal(Topic.OUTBOX, target, due_at)
    return tx.value(
        """INSERT INTO outbox
        (target, agent, kind, run_id, cause, detail, subject, run, repeats, created_at, due_at, status)
        VALUES (:target, :agent, :kind, :run_id, :cause, :detail, :subject, :snapshot, :repeats, :now, :due_at, :status)
        RETURNING number""",
        **message._asdict(),
        target=target,
        repeats=repeats,
        now=tx.now,
        due_at=due_at,
        status=MessageStatus.HELD if held_until else MessageStatus.PENDING,
    )


def _enqueue_or_collapse(tx: Tx, target: str, message: _Message) -> None:
    """Send a new failure at once. Its repeats become one message, which is held until the quiet period ends."""
    alarm = _increment_alarm(tx, message.agent, target, message)
    if message.cause in SHARED_CAUSES:  # The agent's own alarm then serves only to notice its recovery.
        alarm = _increment_alarm(tx, EVERY_AGENT, target, message)
    told_at, wordings, held = alarm.told_at, alarm.wordings.split(), alarm.held
    if told_at + QUIET_PERIOD <= tx.now:
        told_at, wordings = tx.now, []
    # Words with digits are left out, because ids, counts and times differ between repeats of one failure.
    wording = str(zlib.crc32(_WORD_WITH_DIGIT.sub("", (message.detail or "")[:2000]).encode()))
    if wording not in wordings and len(wordings) < MAX_WORDINGS:
        wordings.append(wording)
        _enqueue(tx, target, message)
    else:
        told_at += QUIET_PERIOD if told_at <= tx.now else 0
        held = _enqueue(tx, target, message, repeats=_delete_held_message(tx, alarm) + 1, held_until=told_at)
    tx.execute(
        """UPDATE alarms SET told_at = :told_at, wordings = :wordings, held = :held
        WHERE agent = :agent AND target = :target AND kind = :kind AND cause = :cause""",
        **_primary_key(alarm),
        told_at=told_at,
        wordings=" ".join(wordings),
        held=held,
    )


def _increment_alarm(tx: Tx, agent: str, target: str, message: _Message) -> AlarmRow:
    """Count one more failure in the alarm, which is created if need be."""
    (alarm,) = tx.fetch_all(
        AlarmRow,
        """INSERT INTO alarms (agent, target, kind, cause, times, told_at, wordings)
        VALUES (:agent, :target, :kind, :cause, 1, 0, '')
        ON CONFLICT (agent, target, kind, cause) DO UPDATE SET times = alarms.times + 1 RETURNING *""",
        agent=agent,
        target=target,
        kind=message.kind,
        cause=message.cause or "",
    )
    return alarm


def _delete_held_message(tx: Tx, alarm: AlarmRow) -> int:
    """Delete the alarm's held message, if it has not been sent, and return the repeats that it stood for."""
    sql = """DELETE FROM outbox WHERE number = :number AND status = :status AND :agent IN (agent, '*')
        AND target = :target AND kind = :kind AND COALESCE(cause, '') = :cause RETURNING repeats"""
    return tx.value(sql, **_primary_key(alarm), number=alarm.held, status=MessageStatus.HELD) or 0


def _clear_alarms(tx: Tx, agent: str, target: str, kind: MessageKind) -> int:
    """Delete the alarms that this kind of ending clears, and return how many runs had failed.

    For a shared cause the count covers the runs of all agents, and only the first agent to recover reports it.
    """
    sql = f"DELETE FROM alarms WHERE agent = :agent AND target = :target AND {_CLEARED_BY[kind]} RETURNING *"
    own = tx.fetch_all(AlarmRow, sql, agent=agent, target=target)
    alarms = [alarm for alarm in own if alarm.cause not in SHARED_CAUSES]
    if len(alarms) < len(own):
        alarms += tx.fetch_all(AlarmRow, sql, agent=EVERY_AGENT, target=target)
    for alarm in alarms:
        _delete_held_message(tx, alarm)
    return sum(alarm.times for alarm in alarms)


def _primary_key(alarm: AlarmRow) -> dict[str, str]:
    return {"agent": alarm.agent, "target": alarm.target, "kind": alarm.kind, "cause": alarm.cause}
