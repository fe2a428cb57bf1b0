"""Printing a run entry by entry, for `show` and for following a run live."""

import textwrap
from datetime import tzinfo

from ...state.common.clock import iso
from ...state.common.formatting import spell_duration
from ...state.common.text import shorten
from ...state.queue.entries import (
    BY_CLOCK,
    BY_EVENT,
    BY_OWNER,
    AnswerEntry,
    BilledEntry,
    FaultEntry,
    FeedbackEntry,
    InterruptionEntry,
    JournalEntry,
    LessonEntry,
    PrecheckEntry,
    ProbeEntry,
    ReplyEntry,
    ResultEntry,
    ResumeEntry,
    SummaryEntry,
    ThenEntry,
    VerdictEntry,
    WaitEntry,
    WarningEntry,
)
from ...state.types import NEEDS_OWNER, RESUMABLE, StopReason, WaitReason
from ..formatting import (
    RESTORED_REQUEST,
    decision_commands,
    describe_file,
    format_cost,
    one_line,
    pluralise,
    result_repeats_output,
    save_command,
)
from ..reports.history import to_usd
from ..reports.timeline import call_reports
from ..reports.types import CallReport, EventDetail, RequestReport, RunReport
from .formatting import format_call, format_request, format_status, format_usage, json_text, local_time, summarise_call
from .output import colour_of, say

_MAX_BLOCK = 600
_INDENT = "    "


class RunPrinter:
    def __init__(self, zone: tzinfo, *, full: bool = False) -> None:
        self._zone = zone
        self._full = full
        self._steps = 0
        self._calls: dict[str, CallReport] = {}
        self._streamed = ""
        """What has been printed of a reply that is not yet in the journal."""
        self._withheld: list[CallReport] = []
        """The calls that a dry run did not execute."""

    def heading(self, run: RunReport) -> None:
        say(f"{'Dry run' if run['dry_run'] else 'Run'} {run['id']} of {run['agent']}", bold=True)

    def events(self, events: list[EventDetail]) -> None:
        for event in events:
            say(f"Event {event['id']} ({event['trigger']}) at {local_time(event['time'], self._zone)}", dim=True)
            self._block(json_text(event["data"]), dim=True)

    def partial_reply(self, text: str) -> None:
        """Print the part of a streaming reply that has not been printed yet."""
        if not text.startswith(self._streamed):  # The model call was retried, so the reply starts over.
            self._end_stream()
        if not self._streamed and text:
            say(f"Step {self._steps + 1}", bold=True)
            say(_INDENT, nl=False)
        say(text[len(self._streamed) :].replace("\n", "\n" + _INDENT), nl=False)
        self._streamed = text

    def entry(self, entry: JournalEntry) -> None:
        if isinstance(entry, ReplyEntry):
            self._reply(entry)
            return
        self._end_stream()
        if isinstance(entry, ResultEntry) and entry.call in self._calls:
            self._result(entry)
        elif description := self._describe(entry):
            label, detail = description
            notable = isinstance(entry, FaultEntry | WarningEntry | WaitEntry | InterruptionEntry)
            say(f"  {label}", fg="yellow" if notable else None)
            self._block(detail)

    def outcome(self, run: RunReport, request: RequestReport | None, why_queued: str | None) -> None:
        """Print the run's status, its result, and what the owner can do next."""
        self._end_stream()
        if self._withheld:
            say("\nWould have done:", bold=True)
            for call in self._withheld:
                self._block(format_call(call), whole=True)
        say(f"\n{format_status(run)}", nl=False, bold=True, fg=colour_of(run["status"]))
        say(f": {format_usage(run)}, {spell_duration(run['seconds'])} awake")
        texts = (why_queued, None if request else run["detail"], None if result_repeats_output(run) else run["result"])
        for text in dict.fromkeys(filter(None, texts)):
            say(text)
        if run["output"] is not None:
            say(json_text(run["output"]))
        if run["files"]:
            say(f"Files: {', '.join(describe_file(file['name'], file['size']) for file in run['files'])}")
            say(f"To save them: {save_command(run['id'])}", dim=True)
        if request:
            print_request(request)
        elif run["wakes_at"] and run["reason"] == WaitReason.PROVIDER:
            say(f"It goes on when its provider answers, not before {local_time(run['wakes_at'], self._zone)}.")
        elif run["wakes_at"]:
            say(f"It goes on at {local_time(run['wakes_at'], self._zone)}.")
        elif run["reason"] == WaitReason.RESTORED:
            say(f"Go on with: wakeful resume {run['id']}\nOr end it with: wakeful cancel {run['id']}", dim=True)
        elif run["status"] in RESUMABLE and not run["parent"]:
            say(f"To go on with it: wakeful resume {run['id']}", dim=True)

    def _reply(self, reply: ReplyEntry) -> None:
        if self._streamed:
            self.partial_reply(reply.text)
        if self._streamed:
            self._end_stream()
        else:
            say(f"Step {self._steps + 1}", bold=True)
            self._block(reply.text, whole=True)
        self._steps += 1
        stop = None if reply.stop == StopReason.COMPLETE else f"the reply was {reply.stop}"
        say(f"  [{', '.join(filter(None, [reply.model, _bill(reply), _duration(reply.ms), stop]))}]", dim=True)
        for call in call_reports(reply):
            self._calls[call["call"]] = call
            say(f"  → {format_call(call) if self._full else summarise_call(call)}", fg="cyan")

    def _result(self, result: ResultEntry) -> None:
        call = self._calls[result.call]
        trouble = "outcome unknown" if result.outcome_unknown else "error" if result.error else None
        if call["tool"] == "finish" and not trouble:  # `outcome` prints what an accepted `finish` said.
            return
        if result.withheld:
            self._withheld.append(call)
        info = ", ".join(filter(None, [trouble, _duration(result.ms)]))
        say(f"  ← {one_line(call['tool'])}" + (f" ({info})" if info else ""), fg="red" if trouble else "cyan")
        self._block((self._full and result.full_text) or result.text, dim=True)

    def _describe(self, entry: JournalEntry) -> tuple[str, str] | None:
        """Return the entry's label and the text under it, or None if the entry is not shown.

        The text is left out where the call above it or the result below it says the same.
        """
        match entry:
            case PrecheckEntry():
                return "The pre-check let it go on", entry.output
            case FaultEntry():
                billed = f"; {_bill(entry)}" if entry.tokens else ""
                return f"No reply from {entry.model} ({entry.fault}{billed})", entry.text
            case FeedbackEntry() if entry.text:
                return "The model is told", entry.text
            case WaitEntry():
                until = f" until {local_time(iso(entry.until), self._zone)}" if entry.until else ""
                return f"Waits ({entry.reason}){until}", "" if entry.reason in NEEDS_OWNER else entry.text
            case AnswerEntry() if entry.by in (BY_OWNER, BY_EVENT, BY_CLOCK):
                return f"{entry.verdict.capitalize()}, by {entry.by}", entry.text
            case AnswerEntry():
                return f"Run {entry.by} ended: {entry.verdict}", ""
            case VerdictEntry(passed=True):
                return "The verifier passed it", entry.text
            case VerdictEntry():
                return "The verifier failed it", ""
            case ThenEntry():
                return "The last step, `then`, ran", entry.text
            case SummaryEntry() | LessonEntry():
                return f"{entry.kind.capitalize()} ({_bill(entry)})", entry.text
            case ProbeEntry():
                return f"A probe found that {entry.model} answers ({_bill(entry)})", ""
            case WarningEntry():
                return "Warning", entry.text
            case InterruptionEntry():
                billed = f" (the model call counts as its worst case: {_bill(entry)})" if entry.tokens else ""
                return f"Cut off{billed}", ""
            case ResumeEntry():
                return "Resumed by the owner", ""
        return None

    def _block(self, text: str, *, whole: bool = False, dim: bool = False) -> None:
        if text.strip():
            shown = text if whole or self._full else shorten(text, _MAX_BLOCK, "; --full shows them")
            say(textwrap.indent(shown.rstrip(), _INDENT), dim=dim or None)

    def _end_stream(self) -> None:
        if self._streamed:
            say()
        self._streamed = ""


def print_request(request: RequestReport) -> None:
    is_question = request["reason"] == WaitReason.QUESTION
    if not is_question:
        say("It asks for approval of:")
    say(format_request(request), bold=True)
    if request["restored"]:
        say(RESTORED_REQUEST, fg="yellow")
    say("Reply with:" if is_question else "Decide with one of these; `deny` also takes a text for the model:", dim=True)
    for command in decision_commands(request["run_id"], request["call"], is_question=is_question):
        say(_INDENT + command, dim=True)


def _bill(entry: BilledEntry) -> str:
    cost = format_cost({"tokens": entry.tokens, "usd": to_usd(entry.nanos)})
    return f"{pluralise(entry.tokens, 'token')}, {cost}{' presumed' if entry.is_presumed else ''}"


def _duration(ms: int | None) -> str | None:
    return spell_duration(ms / 1000) if ms else None
