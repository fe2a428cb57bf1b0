"""Runs and events. For the next page, give the `number` of the last one as `before`."""

from typing import Any

from ...state.common.clock import iso
from ...state.common.text import clean, decode
from ...state.db.transaction import Row, Tx
from ...state.queries import lookups
from ...state.queue.ledger import NANOS_PER_USD
from ...state.queue.options import RunOptions
from . import NotFoundError
from .lookup import check_status, find_run

Report = dict[str, Any]

PAGE = 50


def usd(nanos: float) -> float:
    return round(nanos) / NANOS_PER_USD


def time_of(moment: float | None) -> str | None:
    return None if moment is None else iso(moment)


def run_report(row: Row) -> Report:
    return {
        "id": row.id,
        "number": row.number,
        "agent": row.agent,
        "status": row.status,
        "reason": row.reason,
        "detail": row.detail,
        "result": row.result,
        "output": None if row.output is None else decode(row.output),
        "steps": row.steps,
        "tokens": row.tokens,
        "usd": usd(row.nanos),
        "cached_share": round(row.cached_tokens / row.input_tokens, 4) if row.input_tokens else 0.0,
        "seconds": round(row.seconds, 3),
        "thread": row.thread,
        "trigger": row.trigger,
        "dry_run": RunOptions.from_json(row.options).dry_run,
        "parent": row.parent,
        "node": row.node,
        "created_at": iso(row.created_at),
        "started_at": time_of(row.started_at),
        "ended_at": time_of(row.ended_at),
        "wakes_at": time_of(row.ready_at) if row.status == "waiting" else None,
    }


def event_report(row: Row) -> Report:
    report = {
        "id": row.id,
        "number": row.number,
        "agent": row.agent,
        "trigger": row.trigger,
        "kind": row.kind,
        "time": iso(row.at),
        "fate": row.fate,
        "reason": row.reason,
        "run_id": row.run_id,
    }
    return report | {"data": decode(row.data)} if "data" in row._fields else report


def runs(
    tx: Tx, *, agent: str | None = None, status: str | None = None, before: int | None = None, limit: int = PAGE
) -> list[Report]:
    return [run_report(row) for row in lookups.runs(tx, limit, before, agent and clean(agent), check_status(status))]


def run(tx: Tx, run_id: str) -> Report:
    return run_report(find_run(tx, run_id))


def events(tx: Tx, *, agent: str | None = None, before: int | None = None, limit: int = PAGE) -> list[Report]:
    return [event_report(row) for row in lookups.events(tx, limit, before, agent and clean(agent))]


def event(tx: Tx, number: int) -> Report:
    """With `data`: the event as filters, commands and the model see it."""
    if row := lookups.event(tx, number):
        return event_report(row)
    raise NotFoundError(f"there is no event number {number}")
