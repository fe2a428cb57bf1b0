"""Announcing news to its subscribers. Repeats of one failure collapse into one message, and a recovery is told."""

import re
import zlib
from typing import Any

from ..common.text import encode
from ..db.transaction import Row, Tx
from .messages import AFTER, EVERY_AGENT

NEEDS_OWNER = ("approval", "question")
QUIET_PERIOD = 3600
MAX_WORDINGS = 3
# These strike many agents at once, so their repeats gather in one alarm for all.
SHARED_CAUSES = ("account", "disk")
_FAILURES = "kind IN ('failed', 'stopped')"
# Which alarms an ending clears. A skipped run shows only that its pre-check works again.
_CLEARS = {"done": _FAILURES, "quiet": _FAILURES, "skipped": f"{_FAILURES} AND cause = 'when'"}
# A sub-agent's request holds up the runs that it works for, so their subscribers hear of it too.
_WITH_CALLERS = """WITH RECURSIVE callers (agent, parent) AS (
    SELECT agent, parent FROM runs WHERE id = :run_id
    UNION SELECT runs.agent, runs.parent FROM runs JOIN callers ON runs.id = callers.parent
    ) SELECT agent FROM callers UNION SELECT '*'"""
_WORD_WITH_DIGIT = re.compile(r"\b[^\W\d]*\d\w*")


def announce(
    tx: Tx, agent: str, kind: str, *, run_id: str | None = None, cause: str | None = None, detail: str | None = None
) -> None:
    """Queue a message for each subscriber. `kind` is a run's last status, `quiet`, `waiting` or `problem`."""
    listeners = tx.rows(
        f"""SELECT target, 1 AS subscribed FROM subscriptions
        WHERE agent IN ({_WITH_CALLERS if is_request(kind, cause) else ":agent, '*'"}) AND kind = :kind
        UNION SELECT target, 0 FROM alarms WHERE agent = :agent AND {_CLEARS.get(kind, "false")}""",
        agent=agent,
        kind=kind,
        run_id=run_id,
    )
    if not listeners:
        return
    news = {"agent": agent, "kind": kind, "run_id": run_id, "cause": cause, "detail": detail}
    news["run"] = _snapshot(tx, run_id)
    subscribers = {listener.target for listener in listeners if listener.subscribed}
    alarmed = {listener.target for listener in listeners if not listener.subscribed}
    for target in sorted(subscribers | alarmed):
        failures = _clear_alarms(tx, agent, target, kind) if target in alarmed else 0
        if target not in subscribers:
            if failures:
                _queue(tx, target, news | {"kind": "recovered"}, repeats=failures)
        elif _collapses(target, kind, cause):
            _sound_alarm(tx, target, news)
        else:
            _queue(tx, target, news, repeats=failures)


def is_request(kind: str, cause: str | None) -> bool:
    return kind == "waiting" and cause in NEEDS_OWNER


def _collapses(target: str, kind: str, cause: str | None) -> bool:
    # A broken file is announced only when its problem is new.
    if target.startswith(AFTER) or is_request(kind, cause) or cause in ("definition", "settings"):
        return False
    return kind in ("failed", "stopped", "waiting", "problem")


def _snapshot(tx: Tx, run_id: str | None) -> str | None:
    run = run_id and tx.first(
        """SELECT status, reason, detail, result, output, ended_at, ready_at, node, length, steps, seconds,
        tokens, nanos, input_tokens, cached_tokens FROM runs WHERE id = :id""",
        id=run_id,
    )
    return encode(run._asdict()) if run else None


def _queue(tx: Tx, target: str, news: dict[str, Any], *, repeats: int = 0, held_until: float | None = None) -> int:
    due_at = held_until or tx.now
    tx.signal("outbox", target, due_at)
    return tx.value(
        """INSERT INTO outbox (target, agent, kind, run_id, cause, detail, run, repeats, created_at, due_at, status)
        VALUES (:target, :agent, :kind, :run_id, :cause, :detail, :run, :repeats, :now, :due_at, :status)
        RETURNING number""",
        **news,
        target=target,
        repeats=repeats,
        now=tx.now,
        due_at=due_at,
        status="held" if held_until else "pending",
    )


def _sound_alarm(tx: Tx, target: str, news: dict[str, Any]) -> None:
    """Tell new trouble at once. Its repeats become one message at the end of the quiet period."""
    key = {"agent": news["agent"], "target": target, "kind": news["kind"], "cause": news["cause"] or ""}
    alarm = _count_alarm(tx, key)
    if news["cause"] in SHARED_CAUSES:  # The agent's own alarm then serves only to notice its recovery.
        key["agent"] = EVERY_AGENT
        alarm = _count_alarm(tx, key)
    told_at, wordings, held = alarm.told_at, alarm.wordings.split(), alarm.held
    if told_at + QUIET_PERIOD <= tx.now:
        told_at, wordings = tx.now, []
    # Ids, counts and times differ between repeats of one cause.
    wording = str(zlib.crc32(_WORD_WITH_DIGIT.sub("", (news["detail"] or "")[:2000]).encode()))
    if wording not in wordings and len(wordings) < MAX_WORDINGS:
        wordings.append(wording)
        _queue(tx, target, news)
    else:
        told_at += QUIET_PERIOD if told_at <= tx.now else 0
        held = _queue(tx, target, news, repeats=_withdraw(tx, alarm) + 1, held_until=told_at)
    tx.run(
        """UPDATE alarms SET told_at = :told_at, wordings = :wordings, held = :held
        WHERE agent = :agent AND target = :target AND kind = :kind AND cause = :cause""",
        **key,
        told_at=told_at,
        wordings=" ".join(wordings),
        held=held,
    )


def _count_alarm(tx: Tx, key: dict[str, str]) -> Row:
    return tx.first(
        """INSERT INTO alarms (agent, target, kind, cause, times, told_at, wordings)
        VALUES (:agent, :target, :kind, :cause, 1, 0, '')
        ON CONFLICT (agent, target, kind, cause) DO UPDATE SET times = alarms.times + 1 RETURNING *""",
        **key,
    )


def _withdraw(tx: Tx, alarm: Row) -> int:
    """Take back the alarm's held message, if it has not left, and return the repeats that it stood for."""
    sql = """DELETE FROM outbox WHERE number = :held AND status = 'held' AND :agent IN (agent, '*')
        AND target = :target AND kind = :kind AND COALESCE(cause, '') = :cause RETURNING repeats"""
    return tx.value(sql, **alarm._asdict()) or 0


def _clear_alarms(tx: Tx, agent: str, target: str, kind: str) -> int:
    """How many runs had failed. Of a shared cause that is all agents' runs, and only the first to recover says so."""
    sql = f"DELETE FROM alarms WHERE agent = :agent AND target = :target AND {_CLEARS[kind]} RETURNING *"
    own = tx.rows(sql, agent=agent, target=target)
    alarms = [alarm for alarm in own if alarm.cause not in SHARED_CAUSES]
    if len(alarms) < len(own):
        alarms += tx.rows(sql, agent=EVERY_AGENT, target=target)
    for alarm in alarms:
        _withdraw(tx, alarm)
    return sum(alarm.times for alarm in alarms)
