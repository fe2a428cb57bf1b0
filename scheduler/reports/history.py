"""Lists of runs and events. For the next page, give the `number` of the last one as `before`."""

from ...state.common.clock import iso
from ...state.common.text import clean, decode
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue import run_files
from ...state.queue.ledger import NANOS_PER_USD
from ...state.queue.options import RunOptions
from ...state.rows import RunRow
from ...state.types import RunStatus
from . import NotFoundError
from .lookup import check_status, find_run
from .types import EventDetail, EventReport, FileReport, RunReport, Spend

PAGE = 50


def to_usd(nanos: float) -> float:
    return round(nanos) / NANOS_PER_USD


def spend_report(tokens: int = 0, nanos: int = 0, presumed_tokens: int = 0, presumed_nanos: int = 0) -> Spend:
    presumed_usd = to_usd(presumed_nanos)
    return {"tokens": tokens, "usd": to_usd(nanos), "presumed_tokens": presumed_tokens, "presumed_usd": presumed_usd}


def iso_or_none(moment: float | None) -> str | None:
    return None if moment is None else iso(moment)


def wake_time(run: RunRow) -> float | None:
    """Return when a waiting run goes on. One that sleeps through an outage may go on later than this."""
    if run.status != RunStatus.WAITING:
        return None
    return run.not_before if run.awaited_models and run.ready_at is None else run.ready_at


def file_report(file: run_files.RunFile) -> FileReport:
    return {"name": file.name, "path": file.path, "size": file.size, "sha256": file.sha256}


def run_report(row: RunRow) -> RunReport:
    return {
        "id": row.id,
        "number": row.number,
        "agent": row.agent,
        "status": row.status,
        "reason": row.reason,
        "detail": row.detail,
        "result": row.result,
        "output": None if row.output is None else decode(row.output),
        "files": [file_report(file) for file in run_files.from_column(row.files)],
        "steps": row.steps,
        **spend_report(row.tokens, row.nanos, row.presumed_tokens, row.presumed_nanos),
        "cached_share": round(row.cached_tokens / row.input_tokens, 4) if row.input_tokens else 0.0,
        "seconds": round(row.seconds, 3),
        "thread": row.thread,
        "trigger": row.trigger,
        "dry_run": RunOptions.from_json(row.options).dry_run,
        "parent": row.parent,
        "node": row.node,
        "created_at": iso(row.created_at),
        "started_at": iso_or_none(row.started_at),
        "ended_at": iso_or_none(row.ended_at),
        "wakes_at": iso_or_none(wake_time(row)),
    }


def event_report(row: lookups.EventHeader) -> EventReport:
    return {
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


def event_detail(header: lookups.EventHeader, data: str) -> EventDetail:
    return {**event_report(header), "data": decode(data)}


def runs(
    tx: Tx, *, agent: str | None = None, status: str | None = None, before: int | None = None, limit: int = PAGE
) -> list[RunReport]:
    return [run_report(row) for row in lookups.runs(tx, limit, before, agent and clean(agent), check_status(status))]


def run(tx: Tx, run_id: str) -> RunReport:
    return run_report(find_run(tx, run_id))


def file_content(tx: Tx, run_id: str, name: str) -> bytes:
    row = find_run(tx, run_id)
    files = {file.name: file for file in run_files.from_column(row.files)}
    if name not in files or (content := run_files.content_of(tx, row.number, files[name])) is None:
        raise no_file(row.id, name, list(files))
    return content


def no_file(run_id: str, name: str, known: list[str]) -> NotFoundError:
    return NotFoundError(f"run {run_id} has no file {name!r}; it has {', '.join(known) or 'none'}")


def events(tx: Tx, *, agent: str | None = None, before: int | None = None, limit: int = PAGE) -> list[EventReport]:
    return [event_report(row) for row in lookups.events(tx, limit, before, agent and clean(agent))]


def event(tx: Tx, number: int) -> EventDetail:
    if found := lookups.event(tx, number):
        return event_detail(*found)
    raise NotFoundError(f"there is no event number {number}")
