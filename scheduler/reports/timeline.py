"""One run in full, read from its journal.

An entry has `position`, `time`, `kind` and the fields that `docs/architecture.md` lists for its kind, with `usd` in
place of `nanos`. A reply's `calls` each have `call` (the name that results, waits and answers refer to), `tool` and
`arguments` (parsed, unless the model wrote no valid JSON).
"""

from typing import Any

from pydantic_core import from_json

from ...state.common.clock import iso
from ...state.common.text import decode
from ...state.db.transaction import Row, Tx
from ...state.queries import lookups
from ...state.queue import journal, live_output
from ...state.queue.entries import JournalEntry, PromptEntry, Span, WaitEntry
from ...state.types import NEEDS_OWNER
from . import NotFoundError
from .blockers import blocker, what_holds
from .history import Report, event_report, run_report, time_of, usd
from .lookup import find_run

SHOWN_EVENTS = 100
_USAGE = ("input", "output", "cache_read", "cache_write")
_FOR_THE_LOOP = ("native", "nanos", "carried", "after", "mark", "limit")


def show(tx: Tx, run_id: str, *, steps: int | None = None, before: int | None = None) -> Report:
    """The run with `events`, `children`, `held_by`, `request` and `timeline`.

    In the timeline a reply has its `step`, and each of its calls has its `result` entry, or None. For one page of
    a long run, `steps` keeps only that many: the last ones, or the last ones `before` a step.
    """
    run = find_run(tx, run_id)
    replies = lookups.reply_positions(tx, run.number) if steps or before else []
    last = min(before - 1, len(replies)) if before else len(replies)
    skipped = max(last - steps, 0) if steps else 0
    stop = replies[last] if last < len(replies) else journal.END
    lines = journal.read(tx, run.number, replies[skipped] if skipped else 0, stop)
    return run_report(run) | {
        "held_by": what_holds(tx, run),
        "request": request_of(tx, run),
        "events": [event_report(row) for row in lookups.events_of_run(tx, run.id, SHOWN_EVENTS)],
        "children": [run_report(row) for row in lookups.children(tx, run.id)],
        "timeline": _by_step([_entry(line) for line in lines], skipped),
    }


def prompts(tx: Tx, run_id: str) -> list[Report]:
    """What the model saw at the start of each prompt, oldest first: `system`, `tools` and `text`.

    With `history: keep`, `follows` is the run whose conversation came before it, unless that has been pruned.
    """
    run = find_run(tx, run_id)
    found = []
    for line in journal.read(tx, run.number):
        if isinstance(line, PromptEntry):
            setup = decode(journal.read_snapshot(tx, line.snapshot))
            follows = _run_of(tx, line.after)
            found.append(_entry(line) | {"system": setup["system"], "tools": setup["tools"], "follows": follows})
    return found


def _run_of(tx: Tx, span: Span | None) -> str | None:
    if not span:
        return None
    return next((run.id for run in lookups.runs(tx, 1, before=span[0] + 1) if run.number == span[0]), None)


def entry(tx: Tx, run_id: str, position: int) -> Report:
    run = find_run(tx, run_id)
    if not 0 <= position < run.length:
        raise NotFoundError(f"run {run.id} has no entry {position}")
    return _entry(journal.read(tx, run.number, position, position + 1)[0])


def progress(tx: Tx, run_id: str, start: int, exclusive: bool = False) -> Report:
    """For following: the `run`, its `entries` from the position `start` on, and the `words` of a reply to come.

    It is `settled` once it has ended or will not go on soon. `request` may be that of a run which it waits for.
    """
    run = find_run(tx, run_id)
    waiting = blocker(tx, run, exclusive)
    position, words = live_output.words(tx, run.id)
    # The journal is cut where the row was read, so that the two agree.
    lines = journal.read(tx, run.number, start, run.length)
    return {
        "run": run_report(run),
        "held_by": what_holds(tx, run, exclusive),
        "settled": bool(waiting) or run.ended_at is not None,
        "request": waiting and request_of(tx, waiting),
        "entries": [_entry(line) for line in lines],
        "position": run.length,
        "words": words if run.status == "running" and position >= run.length else "",
    }


def request_of(tx: Tx, run: Row) -> Report | None:
    """The exact call that waits for approval, or the question that waits for an answer."""
    wait = journal.latest(tx, run, WaitEntry) if run.status == "waiting" and run.reason in NEEDS_OWNER else None
    if not wait:
        return None
    return {
        "run_id": run.id,
        "reason": run.reason,
        "call": wait.call,
        "tool": wait.tool,
        "arguments": wait.arguments,
        "text": wait.text,
        "expires_at": time_of(run.ready_at),
    }


def _parsed(arguments: Any) -> Any:
    try:
        return from_json(arguments or "{}", allow_inf_nan=False) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def _entry(line: JournalEntry) -> Report:
    body = line.model_dump(mode="json", exclude_unset=True)
    entry: Report = {"position": line.position, "time": iso(line.at), "kind": line.kind, "text": ""}
    entry |= {name: value for name, value in body.items() if name not in _FOR_THE_LOOP}
    if line.kind in ("reply", "fault", "summary", "lesson", "cut"):
        entry |= {"tokens": body.get("tokens", 0), "usd": usd(body.get("nanos", 0))}
    if body.get("usage"):
        entry["usage"] = dict(zip(_USAGE, body["usage"], strict=False))
    if "until" in body:
        entry["until"] = time_of(body["until"])
    if "arguments" in body:
        entry["arguments"] = _parsed(body["arguments"])
    if line.kind == "reply":
        entry["calls"] = [
            {"call": f"{line.position}.{index}", "tool": name, "arguments": _parsed(arguments)}
            for index, (_, name, arguments) in enumerate(body.get("calls", ()))
        ]
    return entry


def _by_step(entries: list[Report], steps: int) -> list[Report]:
    timeline: list[Report] = []
    calls: dict[str, Report] = {}
    for entry in entries:
        if entry["kind"] == "reply":
            entry["step"] = steps = steps + 1
            for call in entry["calls"]:
                call["result"] = None
                calls[call["call"]] = call
        if entry["kind"] == "result" and entry.get("call") in calls:
            calls[entry["call"]]["result"] = entry
        elif entry["kind"] != "intent":
            timeline.append(entry)
    return timeline
