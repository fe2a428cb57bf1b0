"""A run told entry by entry, for `show` and for following."""

import textwrap
from datetime import tzinfo

from ...state.common.formatting import spell_duration
from ...state.common.text import shorten
from ...state.types import NEEDS_OWNER
from ..formatting import Report, cost_of, counted, one_line, repeats_output
from .formatting import as_json, call_of, gist_of, local, spent_by, status_of
from .output import colour_of, say

_SHORT = 600
_INDENT = "    "


class RunPrinter:
    def __init__(self, zone: tzinfo, *, full: bool = False) -> None:
        self._zone = zone
        self._full = full
        self._steps = 0
        self._calls: dict[str, Report] = {}
        self._words = ""
        """What has been printed of a reply that is not yet in the journal."""
        self._withheld: list[Report] = []

    def heading(self, run: Report) -> None:
        say(f"{'Dry run' if run['dry_run'] else 'Run'} {run['id']} of {run['agent']}", bold=True)

    def events(self, events: list[Report]) -> None:
        for event in events:
            say(f"Event {event['id']} ({event['trigger']}) at {local(event['time'], self._zone)}", dim=True)
            self._block(as_json(event["data"]), dim=True)

    def words(self, words: str) -> None:
        """Print what is new of a reply in the making."""
        if not words.startswith(self._words):  # The call was tried again.
            self._end_words()
        if not self._words and words:
            say(f"Step {self._steps + 1}", bold=True)
            say(_INDENT, nl=False)
        say(words[len(self._words) :].replace("\n", "\n" + _INDENT), nl=False)
        self._words = words

    def entry(self, entry: Report) -> None:
        if entry["kind"] == "reply":
            self._reply(entry)
            return
        self._end_words()
        if entry["kind"] == "result" and entry["call"] in self._calls:
            self._result(entry)
        elif label := self._label(entry):
            say(f"  {label}", fg="yellow" if entry["kind"] in ("fault", "warning", "wait", "cut") else None)
            self._block(self._detail(entry))

    def ending(self, run: Report, request: Report | None, held_by: str | None) -> None:
        self._end_words()
        if self._withheld:
            say("\nWould have done:", bold=True)
            for call in self._withheld:
                self._block(call_of(call), whole=True)
        say(f"\n{status_of(run)}", nl=False, bold=True, fg=colour_of(run["status"]))
        say(f": {spent_by(run)}, {spell_duration(run['seconds'])} awake")
        texts = (held_by, None if request else run["detail"], None if repeats_output(run) else run["result"])
        for text in dict.fromkeys(filter(None, texts)):
            say(text)
        if run["output"] is not None:
            say(as_json(run["output"]))
        if request:
            tell_request(request)
        elif run["wakes_at"]:
            say(f"It goes on at {local(run['wakes_at'], self._zone)}.")
        elif run["status"] in ("stopped", "failed") and not run["parent"]:
            say(f"To go on with it: wakeful resume {run['id']}", dim=True)

    def _reply(self, entry: Report) -> None:
        if self._words:
            self.words(entry["text"])
        if self._words:
            self._end_words()
        else:
            say(f"Step {self._steps + 1}", bold=True)
            self._block(entry["text"], whole=True)
        self._steps += 1
        info = [entry.get("model"), _bill(entry), _took(entry)]
        stop = [f"the reply was {entry['stop']}"] if entry.get("stop", "complete") != "complete" else []
        say(f"  [{', '.join(filter(None, [*info, *stop]))}]", dim=True)
        for call in entry["calls"]:
            self._calls[call["call"]] = call
            say(f"  → {call_of(call) if self._full else gist_of(call)}", fg="cyan")

    def _result(self, entry: Report) -> None:
        call = self._calls[entry["call"]]
        if entry["text"].startswith("Dry run:"):
            self._withheld.append(call)
        outcome = "outcome unknown" if entry.get("unknown") else "error" if entry.get("error") else None
        if call["tool"] == "finish" and not outcome:  # The ending tells it.
            return
        info = ", ".join(filter(None, [outcome, _took(entry)]))
        say(f"  ← {one_line(call['tool'])}" + (f" ({info})" if info else ""), fg="red" if outcome else "cyan")
        self._block((self._full and entry.get("whole")) or entry["text"], dim=True)

    def _label(self, entry: Report) -> str | None:
        match entry["kind"]:
            case "checked":
                return "The pre-check let it go on"
            case "fault":
                return f"No reply from {entry.get('model')} ({entry.get('fault')})"
            case "notice" | "result" if entry["text"]:
                return "The model is told"
            case "wait":
                until = f" until {local(entry['until'], self._zone)}" if entry.get("until") else ""
                return f"Waits ({entry['reason']}){until}"
            case "answer" if _from_sub_agent(entry):
                return f"Run {entry['by']} ended: {entry['verdict']}"
            case "answer":
                return f"{str(entry.get('verdict')).capitalize()}, by {entry.get('by')}"
            case "verdict":
                return "The verifier passed it" if entry.get("passed") else "The verifier failed it"
            case "then":
                return "The last step, `then`, ran"
            case "summary" | "lesson":
                return f"{entry['kind'].capitalize()} ({_bill(entry)})"
            case "warning":
                return "Warning"
            case "cut":
                kept = f" (the model call counts as its worst case: {_bill(entry)})" if entry["tokens"] else ""
                return f"Cut off{kept}"
            case "resumed":
                return "Resumed by the owner"
        return None

    def _detail(self, entry: Report) -> str:
        """What stands under a label, unless the call above or the result below says the same."""
        if entry["kind"] == "checked":
            return entry.get("output", "")
        in_result = (entry["kind"] == "verdict" and not entry.get("passed")) or _from_sub_agent(entry)
        return "" if entry.get("reason") in NEEDS_OWNER or in_result else entry["text"]

    def _block(self, text: str, *, whole: bool = False, dim: bool = False) -> None:
        if text.strip():
            shown = text if whole or self._full else shorten(text, _SHORT, "; --full shows them")
            say(textwrap.indent(shown.rstrip(), _INDENT), dim=dim or None)

    def _end_words(self) -> None:
        if self._words:
            say()
        self._words = ""


def in_order(timeline: list[Report]) -> list[Report]:
    """The entries as they happened, so that a result comes after the approval that it waited for."""
    results = [call["result"] for entry in timeline for call in entry.get("calls", ()) if call["result"]]
    return sorted(timeline + results, key=lambda entry: entry["position"])


def tell_request(request: Report) -> None:
    """The call is shown whole, since that is what the owner would approve."""
    run_id = request["run_id"]
    if request["reason"] == "approval":
        say("It asks for approval of:")
        say(textwrap.indent(request["text"], _INDENT), bold=True)
        say(f"Decide with: wakeful approve {run_id}, or wakeful deny {run_id} [TEXT]", dim=True)
    else:
        say(textwrap.indent(request["text"], _INDENT), bold=True)
        say(f"Reply with: wakeful answer {run_id} TEXT", dim=True)


def _from_sub_agent(entry: Report) -> bool:
    return entry["kind"] == "answer" and entry.get("by") not in (None, "owner", "event", "clock")


def _bill(entry: Report) -> str:
    return f"{counted(entry['tokens'], 'token')}, {cost_of(entry)}"


def _took(entry: Report) -> str | None:
    return spell_duration(entry["ms"] / 1000) if entry.get("ms") else None
