"""Reports on one run in full, read from its journal."""

from typing import Any, NamedTuple, cast

from pydantic_core import from_json

from ...state.common.clock import iso
from ...state.common.text import decode
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue import journal, live_output, requests
from ...state.queue.entries import (
    BilledEntry,
    IntentEntry,
    JournalEntry,
    ModelCallEntry,
    PromptEntry,
    ReplyEntry,
    ResultEntry,
    WaitEntry,
)
from ...state.rows import RunRow
from ...state.types import RunStatus
from . import NotFoundError
from .batches import event_previews
from .blockers import blocking_run, why_queued
from .history import iso_or_none, run_report, to_usd
from .lookup import find_run
from .types import CallReport, EntryReport, PromptReport, RequestReport, RunDetail, RunReport, RunWithRequest

_USAGE_KEYS = ("input", "output", "cache_read", "cache_write")
# Only the agent loop needs these stored keys, so reports leave them out.
_INTERNAL_KEYS = ("native", "nanos", "carried", "after", "mark", "limit")


class Progress(NamedTuple):
    """What someone who follows a run learns from one poll."""

    run: RunReport
    why_queued: str | None
    settled: bool
    """Whether the run has ended or will not go on soon."""
    request: RequestReport | None
    """The open request of this run, or of another run that blocks it."""
    entries: list[JournalEntry]
    next_position: int
    partial_reply: str
    """The text so far of a reply that is not yet in the journal."""


def show(tx: Tx, run_id: str, *, steps: int | None = None, before: int | None = None) -> RunDetail:
    """Report the run with its timeline.

    For one page of a long run, `steps` keeps only that many steps: the last ones, or the last ones `before` a step.
    """
    run = find_run(tx, run_id)
    replies = lookups.reply_positions(tx, run.number) if steps or before else []
    last = min(before - 1, len(replies)) if before else len(replies)
    skipped = max(last - steps, 0) if steps else 0
    stop = replies[last] if last < len(replies) else journal.END
    return _run_detail(tx, run, journal.read(tx, run.number, replies[skipped] if skipped else 0, stop), skipped)


def show_with_journal(tx: Tx, run_id: str) -> tuple[RunDetail, list[JournalEntry]]:
    """Return the report of `show` together with the journal entries that it was made from."""
    run = find_run(tx, run_id)
    entries = journal.read(tx, run.number)
    return _run_detail(tx, run, entries, 0), entries


def prompts(tx: Tx, run_id: str) -> list[PromptReport]:
    """List what the model saw at the start of each prompt, oldest first."""
    entries = journal.read(tx, find_run(tx, run_id).number)
    return [_prompt_report(tx, entry) for entry in entries if isinstance(entry, PromptEntry)]


def full_text(tx: Tx, run_id: str, position: int) -> str:
    """Return the text of a journal entry, unshortened."""
    run = find_run(tx, run_id)
    if not 0 <= position < run.length or not (entry := journal.entry_at(tx, run.number, position)):
        raise NotFoundError(f"run {run.id} has no entry {position}")
    report = _entry_report(entry)
    return report.get("whole") or report["text"]


def progress(tx: Tx, run_id: str, start: int, exclusive: bool = False) -> Progress:
    """Report the state of a run and its journal entries from the position `start` on."""
    run = find_run(tx, run_id)
    blocker = blocking_run(tx, run, exclusive)
    reply_position, reply_text = live_output.words(tx, run.id)
    return Progress(
        run=run_report(run),
        why_queued=why_queued(tx, run, exclusive),
        settled=blocker is not None or run.ended_at is not None,
        request=open_request(tx, blocker) if blocker else None,
        # Entries written after the run's row was read are left for the next poll, so that the two agree.
        entries=journal.read(tx, run.number, start, run.length),
        next_position=run.length,
        partial_reply=reply_text if run.status == RunStatus.RUNNING and reply_position >= run.length else "",
    )


def open_request(tx: Tx, run: RunRow) -> RequestReport | None:
    """Return the call for which the run awaits approval, or the question to which it awaits an answer."""
    request = requests.current(tx, run)
    return request and request_report(run, request)


def request_report(run: RunRow, request: requests.Request) -> RequestReport:
    wait = request.wait
    return {
        "run_id": run.id,
        "reason": wait.reason,
        "call": request.id,
        "tool": wait.tool,
        "arguments": wait.arguments,
        "text": wait.text,
        "expires_at": iso_or_none(run.ready_at),
        "restored": run.quarantine is not None,
    }


def run_with_request(tx: Tx, run: RunRow) -> RunWithRequest:
    return {**run_report(run), "request": open_request(tx, run)}


def call_reports(reply: ReplyEntry) -> list[CallReport]:
    return [
        {"call": reply.call_name(index), "tool": call.name, "arguments": _parse_arguments(call.arguments)}
        for index, call in enumerate(reply.calls)
    ]


def _parse_arguments(arguments: str) -> Any:
    try:
        return from_json(arguments or "{}", allow_inf_nan=False)
    except ValueError:
        return arguments


def _run_detail(tx: Tx, run: RunRow, entries: list[JournalEntry], skipped_steps: int) -> RunDetail:
    return {
        **run_report(run),
        "held_by": why_queued(tx, run),
        "request": open_request(tx, run),
        "events": event_previews(tx, run.id),
        "children": [run_report(child) for child in lookups.children(tx, run.id)],
        "timeline": _timeline(entries, skipped_steps),
    }


def _prompt_report(tx: Tx, entry: PromptEntry) -> PromptReport:
    snapshot = decode(journal.read_snapshot(tx, entry.snapshot))
    follows = lookups.run_id(tx, entry.after.run) if entry.after else None
    return {**_entry_report(entry), "system": snapshot["system"], "tools": snapshot["tools"], "follows": follows}


def _entry_report(entry: JournalEntry) -> EntryReport:
    """Return the entry under its stored keys, with costs in dollars and times as ISO text."""
    stored = entry.model_dump(mode="json", exclude_unset=True)
    public = {key: value for key, value in stored.items() if key not in _INTERNAL_KEYS}
    report = cast(
        EntryReport, {"position": entry.position, "time": iso(entry.at), "kind": entry.kind, "text": "", **public}
    )
    if isinstance(entry, BilledEntry):
        report["tokens"], report["usd"] = entry.tokens, to_usd(entry.nanos)
        if entry.is_presumed:
            report["presumed"] = True
    if isinstance(entry, ModelCallEntry) and entry.usage:
        report["usage"] = dict(zip(_USAGE_KEYS, entry.usage, strict=True))
    if isinstance(entry, WaitEntry) and "until" in report:
        report["until"] = iso_or_none(entry.until)
    if isinstance(entry, ReplyEntry):
        report["calls"] = call_reports(entry)
    return report


def _timeline(entries: list[JournalEntry], skipped_steps: int) -> list[EntryReport]:
    """Number the replies as steps, nest each result under its call, and leave out the intents."""
    timeline: list[EntryReport] = []
    calls: dict[str, CallReport] = {}
    step = skipped_steps
    for entry in entries:
        report = _entry_report(entry)
        if isinstance(entry, ReplyEntry):
            report["step"] = step = step + 1
            for call in report.get("calls", ()):
                call["result"] = None
                calls[call["call"]] = call
        if isinstance(entry, ResultEntry) and entry.call in calls:
            calls[entry.call]["result"] = report
        elif not isinstance(entry, IntentEntry):
            timeline.append(report)
    return timeline
