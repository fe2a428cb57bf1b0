"""A run's journal, folded into what the model has seen and what is still to be done."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any

from ...state.common.text import decode, encode
from ...state.queue.journal import Line
from ..models.messages import Attachment, Reply, ToolCall, ToolResult, Turn, UserMessage

TURN_OVERHEAD = 32
MAX_CYCLE = 3
_REMEMBERED_MARKS = 5 * MAX_CYCLE


@dataclass(slots=True)
class PendingCall:
    """Something that the last reply asks for: a call, a plain reply's claim to be done, or the checks of that claim."""

    key: str
    call: ToolCall | None = None
    intent: str | None = None
    """The effect of an attempt that began and has no result."""
    wait: dict[str, Any] | None = None
    answers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By the reason of the wait that each one ended."""
    outcome: dict[str, Any] | None = None

    def fingerprint(self) -> int:
        """Equal for calls of one tool with equal arguments."""
        assert self.call
        try:
            arguments = json.dumps(decode(self.call.arguments), sort_keys=True)
        except ValueError:
            arguments = self.call.arguments
        return zlib.crc32(f"{self.call.name} {arguments}".encode())


@dataclass(slots=True)
class Checkpoint:
    """What outlives a prompt. Each new prompt records it, so that a wake need not read what came before."""

    checked_at: int | None = None
    allowance: dict[str, Any] | None = None
    """The budget and the models, and the steps and seconds already used when they were given."""
    planned: bool = False
    doubted: list[str] = field(default_factory=list)
    """Tools with a call of unknown outcome."""
    unsettled: dict[str, str] = field(default_factory=dict)
    """The idempotency keys of calls that were cut off, by fingerprint. The same call gets the same key again."""
    marks: list[int] = field(default_factory=list)
    """Fingerprints of the latest calls with their results."""
    steps_since_rest: int = 0
    window: int | None = None
    """The context window, as learnt from an overflow."""
    overflows: int = 0
    correction: str | None = None
    summary: str | None = None
    warned: list[str] = field(default_factory=list)
    canned: dict[str, int] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value or (name, value) == ("checked_at", 0)}


class Transcript:
    def __init__(self) -> None:
        self.carried = Checkpoint()
        self.check: dict[str, Any] | None = None
        self.setup: str | None = None
        self.turns: list[Turn] = []
        self.opening = 0
        """The index in `turns` of this run's own prompt."""
        self.attachments: list[tuple[dict[str, Any], Attachment]] = []
        self.tasks: dict[str, PendingCall] = {}
        self.open: list[PendingCall] = []
        """The last reply's tasks that have no outcome."""
        self.reply: Reply | None = None
        self.last: Line | None = None
        self.reflected = False
        self.summarised = False
        self.must_compact = False
        self.faults = 0
        self.failing_since: float | None = None
        self.size = 0
        """Bytes in all turns."""
        self.measured: tuple[str, int, int] | None = None
        """The last model that counted this prompt, its count, and `size` at that time."""
        self.measured_turns = 0
        self._held_notices: list[str] = []

    def continue_from(self, parts: list[list[Line]]) -> None:
        """Put the conversation of earlier runs before this run's prompt."""
        earlier = Transcript()
        for lines in parts:
            for line in lines:
                earlier.apply(line)
            earlier._abandon_tasks()
        self.turns, self.attachments, self.size = earlier.turns, earlier.attachments, earlier.size
        self.measured, self.measured_turns = earlier.measured, earlier.measured_turns
        self.carried.summary, self.carried.doubted = earlier.carried.summary, earlier.carried.doubted

    def _abandon_tasks(self) -> None:
        for task in list(self.open):
            if task.intent == "unsafe":
                self._doubt(task)
            text = "The run ended first; the outcome is unknown." if task.intent else "Not run: the run ended."
            self._close(task, {"text": text, "error": True})

    def task(self, key: str) -> PendingCall:
        return self.tasks.setdefault(key, PendingCall(key))

    def repeats(self, mark: int | None = None) -> int:
        """How often the latest call (or this next one) has come round, alone or in a short cycle, with nothing new."""
        marks = self.carried.marks if mark is None else [*self.carried.marks, mark]
        best = min(len(marks), 1)
        for period in range(1, MAX_CYCLE + 1):
            matched = 0
            while matched + period < len(marks) and marks[-1 - matched] == marks[-1 - matched - period]:
                matched += 1
            if matched:
                best = max(best, 2 + (matched - 1) // period)
        return best

    def apply(self, line: Line) -> None:
        if handler := getattr(self, f"_on_{line.kind}", None):
            handler(line, line.body)
        self.last = line

    def _on_checked(self, line: Line, body: dict[str, Any]) -> None:
        self.check, self.carried.checked_at = body | {"at": line.at}, line.position

    def _on_allowed(self, _: Line, body: dict[str, Any]) -> None:
        self.carried.allowance = body

    def _on_lesson(self, _: Line, __: dict[str, Any]) -> None:
        self.reflected = True
        self._recovered()

    def _on_prompt(self, _: Line, body: dict[str, Any]) -> None:
        if "after" not in body:
            self._forget_turns()
        self.carried = Checkpoint(**body.get("carried", {}))
        self.setup, self.opening, self.reply = body["setup"], len(self.turns), None
        self.summarised, self.must_compact = False, body.get("stale", False)
        attached = [(ref, Attachment(ref["name"], ref["media_type"], b"")) for ref in body.get("attachments", ())]
        self.attachments += attached
        self._add(UserMessage(body["text"], [attachment for _, attachment in attached]), len(body["text"].encode()))

    def _on_reply(self, line: Line, body: dict[str, Any]) -> None:
        calls = [ToolCall(*call) for call in body.get("calls", ())]
        self.reply = Reply(body.get("text", ""), calls, body.get("stop", "complete"), native=body.get("native"))
        usage = body.get("usage")
        if usage:
            self.measured, self.measured_turns = (body["model"], usage[0], self.size), len(self.turns)
        size = len(encode([self.reply.text, body.get("calls"), self.reply.native]).encode())
        self._add(self.reply, max(size, usage[1] if usage else 0))
        self.open = [PendingCall(f"{line.position}.{index}", call) for index, call in enumerate(calls)]
        if not calls and self.reply.stop != "paused":
            self.open = [PendingCall(f"{line.position}.reply")]
        self.tasks = {task.key: task for task in self.open}
        self.carried.steps_since_rest += 1
        self.carried.overflows = 0
        self._recovered()

    def _on_fault(self, line: Line, body: dict[str, Any]) -> None:
        if body["fault"] == "overflow":
            self.must_compact, self.carried.window = True, body.get("window", self.carried.window)
            self.carried.overflows += 1
        else:
            self.faults += 1
            self.failing_since = self.failing_since or line.at

    def _on_intent(self, _: Line, body: dict[str, Any]) -> None:
        task = self.task(body["call"])
        # An approval is for one attempt.
        task.intent, task.wait, task.answers = body["effect"], None, {}

    def _on_result(self, _: Line, body: dict[str, Any]) -> None:
        task = self.tasks[body["call"]]
        if body.get("unknown"):
            self._doubt(task)
        if "key" in body:
            self.carried.unsettled[str(task.fingerprint())] = body["key"]
        elif task.call and self.carried.unsettled and not body.get("error"):
            self.carried.unsettled.pop(str(task.fingerprint()), None)
        if task.call and body.get("canned"):
            self.carried.canned[task.call.name] = self.carried.canned.get(task.call.name, 0) + 1
        if "mark" in body:
            self.carried.marks = [*self.carried.marks[-_REMEMBERED_MARKS:], body["mark"]]
        self._close(task, body)

    def _on_notice(self, line: Line, body: dict[str, Any]) -> None:
        self.carried.planned |= body.get("planned", False)
        if "call" in body:
            self._on_result(line, body)
        elif "text" in body:
            self._held_notices.append(body["text"])
            self._release_notices()

    def _on_wait(self, _: Line, body: dict[str, Any]) -> None:
        if "call" in body:
            self.task(body["call"]).wait = body
        if body["reason"] in ("sleep", "rest"):
            self.carried.steps_since_rest = 0
        if body["reason"] == "sleep":
            self.carried.marks = []

    def _on_answer(self, _: Line, body: dict[str, Any]) -> None:
        task = self.task(body["call"])
        assert task.wait
        task.answers[task.wait["reason"]] = body
        if body["verdict"] == "approved" and task.call and task.call.name in self.carried.doubted:
            self.carried.doubted.remove(task.call.name)
        if body["verdict"] == "denied" and body["by"] == "owner":
            self.carried.correction = f"The owner denied: {task.wait.get('text', '')}\n{body.get('text', '')}".strip()

    def _on_verdict(self, _: Line, body: dict[str, Any]) -> None:
        self.task(body["call"]).outcome = body
        if not body.get("passed"):
            self.carried.correction = f"The verifier refused a result:\n{body.get('text', '')}"

    def _on_then(self, _: Line, body: dict[str, Any]) -> None:
        task = self.task(body["call"])
        task.intent, task.outcome = None, body

    def _on_summary(self, _: Line, body: dict[str, Any]) -> None:
        self.carried.summary, self.summarised = body.get("text"), True
        self._recovered()

    def _on_warning(self, _: Line, body: dict[str, Any]) -> None:
        self.carried.warned.append(body["cause"])

    def _on_resumed(self, _: Line, body: dict[str, Any]) -> None:
        if body.get("afresh"):
            self.setup, self.summarised, self.carried.summary = None, False, None
            self._forget_turns()
        self.carried.allowance, self.carried.marks, self.carried.overflows = None, [], 0
        self._recovered()
        # The checks of a result are made afresh, but a `then` of unknown outcome stays one.
        for key, task in self.tasks.items():
            if ":" in key:
                self.tasks[key] = PendingCall(key, intent=task.intent)

    def _doubt(self, task: PendingCall) -> None:
        if task.call and task.call.name not in self.carried.doubted:
            self.carried.doubted.append(task.call.name)

    def _close(self, task: PendingCall, outcome: dict[str, Any]) -> None:
        task.outcome = outcome
        self.open.remove(task)
        if self.open:
            return
        # Results follow their reply in the order of its calls, however they came in.
        for done in self.tasks.values():
            text = done.outcome.get("text", "") if done.outcome else ""
            if done.call and done.outcome:
                self._add(ToolResult(done.call, text, done.outcome.get("error", False)), len(text.encode()))
            elif text and done.key.endswith(".reply"):
                self._held_notices.insert(0, text)
        self._release_notices()

    def _release_notices(self) -> None:
        while self._held_notices and not self.open:
            text = self._held_notices.pop(0)
            self._add(UserMessage(text), len(text.encode()))

    def _forget_turns(self) -> None:
        self.turns, self.attachments, self.size, self.measured, self.measured_turns = [], [], 0, None, 0

    def _add(self, turn: Turn, size: int) -> None:
        self.turns.append(turn)
        self.size += size + TURN_OVERHEAD

    def _recovered(self) -> None:
        self.faults, self.failing_since = 0, None
