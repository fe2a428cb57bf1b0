"""A run's journal, folded into what the model has seen and what is still to be done."""

import json
import zlib
from dataclasses import dataclass, field

from ...state.common.text import decode, encode, shorten
from ...state.queue.entries import (
    BY_OWNER,
    AllowanceEntry,
    AnswerEntry,
    Checkpoint,
    FaultEntry,
    FeedbackEntry,
    IntentEntry,
    JournalEntry,
    LessonEntry,
    NoticeEntry,
    PrecheckEntry,
    PromptEntry,
    ReplyEntry,
    ResultEntry,
    ResumeEntry,
    SummaryEntry,
    ThenEntry,
    VerdictEntry,
    WaitEntry,
    WarningEntry,
)
from ...state.queue.quotes import Amount
from ...state.types import Decision, Effect, FaultKind, NoticeTopic, StopReason, WaitReason
from ..models.messages import Reply, ToolCall, ToolResult, UserMessage
from ..prompt.conversation import Conversation

MAX_CYCLE = 3
READER_TOKENS = 400
"""The most that the declaration of `read_file` adds to a prompt which the provider has already counted."""
_REPLIES_KEPT, _MAX_REQUEST_KEPT, _MAX_REPLY_KEPT = 8, 200, 1000
_KEPT_FINGERPRINTS = 5 * MAX_CYCLE


@dataclass(slots=True)
class PendingCall:
    """Something that the last reply asks for: a tool call, the end of the run by a plain reply, `verify` or `then`."""

    name: str
    """What the journal's entries call it; see `state/queue/entries.py`."""
    tool_call: ToolCall | None = None
    intent: Effect | None = None
    """The effect of an attempt that began and has no result."""
    wait: WaitEntry | None = None
    answers: dict[WaitReason, AnswerEntry] = field(default_factory=dict)
    """The answers so far, by the reason of the wait that each one ended."""
    outcome: FeedbackEntry | VerdictEntry | ThenEntry | None = None

    @property
    def failed(self) -> bool:
        return isinstance(self.outcome, FeedbackEntry) and self.outcome.error

    def fingerprint(self) -> int:
        return zlib.crc32(self.canonical().encode())

    def canonical(self) -> str:
        """Return a text that is equal for calls of one tool with equal arguments."""
        assert self.tool_call
        try:
            arguments = json.dumps(decode(self.tool_call.arguments), sort_keys=True)
        except ValueError:
            arguments = self.tool_call.arguments
        return f"{self.tool_call.name} {arguments}"


@dataclass(slots=True)
class Absence:
    """The waits and restarts since the model's last reply."""

    since: float
    told_at: float
    """When the model last knew the time."""
    told: bool = False
    """Whether the model has been told of the latest wait, or need not be."""
    reasons: set[WaitReason] = field(default_factory=set)
    resumed: bool = False
    notice: UserMessage | None = None


class Transcript:
    def __init__(self) -> None:
        self.checkpoint = Checkpoint()
        self.precheck: PrecheckEntry | None = None
        self.conversation = Conversation()
        self.opening = 0
        """The index of this run's own prompt among the turns, which may begin with a kept conversation."""
        self.opening_size = 0
        self.reply: Reply | None = None
        self.calls: dict[str, PendingCall] = {}
        """All that the last reply asks for, by name."""
        self.unanswered: list[PendingCall] = []
        self.last_entry: JournalEntry | None = None
        self.reflected = False
        self.summarised = False
        self.must_compact = False
        self.failed_summaries = 0
        self.prompt: PromptEntry | None = None
        self.absence: Absence | None = None
        self.informed_at = 0.0
        """When the model last saw its state and notes, or what had changed in them."""
        self.limit_notices: set[NoticeTopic] = set()
        self.last_bill: Amount | None = None
        self._held_notices: list[str] = []

    def continue_from(self, parts: list[list[JournalEntry]]) -> None:
        """Put the conversation of earlier runs before this run's prompt."""
        earlier = Transcript()
        for entries in parts:
            for entry in entries:
                earlier.apply(entry)
            earlier._abandon_calls()
        self.conversation = earlier.conversation
        self.checkpoint.summary, self.checkpoint.voice_tag = earlier.checkpoint.summary, earlier.checkpoint.voice_tag
        self.checkpoint.unknown_outcome_tools = earlier.checkpoint.unknown_outcome_tools
        self.checkpoint.needs_reader = earlier.checkpoint.needs_reader

    def note_absence(self, at: float) -> Absence:
        """Note that the run has not been at work since its last entry, or since `at` if it has none."""
        since = self.last_entry.at if self.last_entry else at
        self.absence = self.absence or Absence(since, since)
        self.absence.told = False
        return self.absence

    def call(self, name: str) -> PendingCall:
        return self.calls.setdefault(name, PendingCall(name))

    def repeats(self, upcoming: int | None = None) -> int:
        """Count how often the latest call has come round with the same result, alone or in a short cycle.

        `upcoming` is the fingerprint of a result that is not yet recorded, and counts as the latest.
        """
        recent = self.checkpoint.recent_fingerprints + ([] if upcoming is None else [upcoming])
        best = min(len(recent), 1)
        for period in range(1, MAX_CYCLE + 1):
            matched = 0
            while matched + period < len(recent) and recent[-1 - matched] == recent[-1 - matched - period]:
                matched += 1
            if matched:
                best = max(best, 2 + (matched - 1) // period)
        return best

    def apply(self, entry: JournalEntry) -> None:
        match entry:
            case ReplyEntry():
                self._on_reply(entry)
            case ResultEntry():
                self._on_result(entry)
            case PromptEntry():
                self._on_prompt(entry)
            case AllowanceEntry():
                self.checkpoint.allowance = entry
            case IntentEntry():
                call = self.call(entry.call)
                # An approval is for one attempt.
                call.intent, call.wait, call.answers = entry.effect, None, {}
            case NoticeEntry():
                self._on_notice(entry)
            case WaitEntry():
                self._on_wait(entry)
            case AnswerEntry():
                self._on_answer(entry)
            case FaultEntry():
                self._on_fault(entry)
            case PrecheckEntry():
                self.precheck, self.checkpoint.precheck_position = entry, entry.position
            case VerdictEntry():
                self.call(entry.call).outcome = entry
                if not entry.passed:
                    self.checkpoint.correction = f"The verifier refused a result:\n{entry.text}"
            case ThenEntry():
                call = self.call(entry.call)
                call.intent, call.outcome = None, entry
            case SummaryEntry():
                self._on_summary(entry)
            case LessonEntry():
                self.reflected = True
                self._clear_faults()
            case WarningEntry():
                self.checkpoint.warned_causes.append(entry.cause)
            case ResumeEntry():
                self._on_resume(entry)
        self.last_entry = entry

    def _on_prompt(self, entry: PromptEntry) -> None:
        if not entry.after:
            self.conversation = Conversation()
        # The entry may not be written yet, so its checkpoint must not change.
        self.checkpoint = entry.checkpoint.fork()
        self.prompt, self.opening, self.reply = entry, len(self.conversation.turns), None
        self.absence, self.limit_notices, self.informed_at = None, set(), entry.at
        self.summarised, self.must_compact = False, entry.summarise_first
        attachments = self.conversation.attach(entry.attachments) if entry.attachments else []
        self._note_result_paths(entry.text)
        self.conversation.add(UserMessage(entry.text, attachments), len(entry.text.encode()))
        self.opening_size = len(entry.text.encode())

    def _on_reply(self, entry: ReplyEntry) -> None:
        tool_calls = [ToolCall(*call) for call in entry.calls]
        self.reply = Reply(entry.text, tool_calls, entry.stop, native=entry.native, problem=entry.problem)
        for place, reason in entry.withheld:
            for attachment in self.conversation.attachments[place:][:1]:
                attachment.withheld, attachment.is_recorded = reason, True
        if entry.usage:
            self.conversation.measure(entry.model, entry.usage.input)
        size = len(encode([entry.text, entry.calls or None, entry.native]).encode())
        self.conversation.add(self.reply, max(size, entry.usage.output if entry.usage else 0))
        self.unanswered = [PendingCall(entry.call_name(index), call) for index, call in enumerate(tool_calls)]
        if not tool_calls and entry.stop != StopReason.PAUSED:
            self.unanswered = [PendingCall(f"{entry.position}.reply")]
        self.calls = {call.name: call for call in self.unanswered}
        if self.absence and self.absence.notice:
            self.informed_at = self.absence.told_at
        self.absence, self.last_bill = None, Amount(entry.tokens, entry.nanos)
        self.checkpoint.steps_since_rest += 1
        self.checkpoint.overflows = 0
        self._clear_faults()

    def _on_summary(self, entry: SummaryEntry) -> None:
        if entry.text:
            self.checkpoint.summary, self.summarised = entry.text, True
        self.failed_summaries = 0 if entry.text else self.failed_summaries + 1
        self._clear_faults()

    def _on_fault(self, entry: FaultEntry) -> None:
        if entry.fault == FaultKind.OVERFLOW:
            self.must_compact, self.checkpoint.window = True, entry.window or self.checkpoint.window
            self.checkpoint.overflows += 1
        else:
            self.checkpoint.faults += 1
            self.checkpoint.failing_since = self.checkpoint.failing_since or entry.at

    def _on_result(self, entry: ResultEntry) -> None:
        call, checkpoint = self.calls[entry.call], self.checkpoint
        assert call.tool_call
        if entry.outcome_unknown:
            self._mark_outcome_unknown(call)
        if entry.retry_key:
            checkpoint.retry_keys[str(call.fingerprint())] = entry.retry_key
        elif checkpoint.retry_keys and not entry.error:
            checkpoint.retry_keys.pop(str(call.fingerprint()), None)
        if entry.canned:
            checkpoint.canned_used[call.tool_call.name] = checkpoint.canned_used.get(call.tool_call.name, 0) + 1
        self._answer(call, entry)

    def _on_notice(self, entry: NoticeEntry) -> None:
        self.checkpoint.planned |= entry.planned
        if entry.call:
            self._answer(self.calls[entry.call], entry)
        elif entry.topic == NoticeTopic.WAKE:
            absence = self.note_absence(entry.at)
            if absence.notice:  # The model has not seen it, so a long outage leaves one notice and not many.
                self.conversation.withdraw(absence.notice)
            absence.notice, absence.told, absence.told_at = UserMessage(entry.text), True, entry.at
            absence.reasons.clear()
            self.conversation.add(absence.notice, len(entry.text.encode()))
        elif entry.text:
            if entry.topic:
                self.limit_notices.add(entry.topic)
            self._held_notices.append(entry.text)
            self._release_notices()

    def _on_wait(self, entry: WaitEntry) -> None:
        self.note_absence(entry.at).reasons.add(entry.reason)
        if entry.call:
            self.call(entry.call).wait = entry
        if entry.reason in (WaitReason.SLEEP, WaitReason.REST):
            self.checkpoint.steps_since_rest = 0
        if entry.reason == WaitReason.PROVIDER:
            self.checkpoint.failing_since = self.checkpoint.failing_since or entry.at
        if entry.reason == WaitReason.SLEEP:
            self.checkpoint.recent_fingerprints = []

    def _on_answer(self, entry: AnswerEntry) -> None:
        call, uncertain = self.call(entry.call), self.checkpoint.unknown_outcome_tools
        assert call.wait
        call.answers[call.wait.reason] = entry
        if entry.verdict == Decision.APPROVED and call.tool_call and call.tool_call.name in uncertain:
            uncertain.remove(call.tool_call.name)
        if entry.by == BY_OWNER and entry.text:
            reply = shorten(call.wait.text, _MAX_REQUEST_KEPT), shorten(entry.text, _MAX_REPLY_KEPT)
            self.checkpoint.owner_replies = [*self.checkpoint.owner_replies, reply][-_REPLIES_KEPT:]
        if entry.verdict == Decision.DENIED and entry.by == BY_OWNER:
            self.checkpoint.correction = f"The owner denied: {call.wait.text}\n{entry.text}".strip()

    def _on_resume(self, entry: ResumeEntry) -> None:
        checkpoint = self.checkpoint
        if entry.afresh:
            self.prompt, self.summarised, checkpoint.summary = None, False, None
            self.conversation = Conversation()
        checkpoint.allowance, checkpoint.recent_fingerprints, checkpoint.overflows = None, [], 0
        self.failed_summaries, self.limit_notices = 0, set()
        self.note_absence(entry.at).resumed = True
        self._clear_faults()
        # `verify` and `then` are tried again, but a `then` of unknown outcome still needs approval.
        for name, call in self.calls.items():
            if name.endswith((":verify", ":then")):
                self.calls[name] = PendingCall(name, intent=call.intent)

    def _abandon_calls(self) -> None:
        """Give the calls of a run that has ended their results, since providers refuse a call that has none."""
        for call in list(self.unanswered):
            if call.intent == "unsafe":
                self._mark_outcome_unknown(call)
            text = "The run ended first; the outcome is unknown." if call.intent else "Not run: the run ended."
            self._answer(call, FeedbackEntry(text=text, error=True))

    def _mark_outcome_unknown(self, call: PendingCall) -> None:
        if call.tool_call and call.tool_call.name not in self.checkpoint.unknown_outcome_tools:
            self.checkpoint.unknown_outcome_tools.append(call.tool_call.name)

    def _answer(self, call: PendingCall, feedback: FeedbackEntry) -> None:
        if feedback.fingerprint is not None:
            recent = self.checkpoint.recent_fingerprints
            self.checkpoint.recent_fingerprints = [*recent[-_KEPT_FINGERPRINTS:], feedback.fingerprint]
        call.outcome = feedback
        self._note_result_paths(feedback.text)
        self.unanswered.remove(call)
        if self.unanswered:
            return
        # Results follow their reply in the order of its calls, whatever order they came in.
        for answered in self.calls.values():
            if not isinstance(outcome := answered.outcome, FeedbackEntry):
                continue
            if answered.tool_call:
                files = outcome.files if isinstance(outcome, ResultEntry) else []
                attachments = self.conversation.attach(files) if files else []
                result = ToolResult(answered.tool_call, outcome.text, outcome.error, attachments)
                self.conversation.add(result, len(outcome.text.encode()))
            elif outcome.text:
                self._held_notices.insert(0, outcome.text)
        self._release_notices()

    def _note_result_paths(self, text: str) -> None:
        if not self.checkpoint.needs_reader and 'read_file(path="result:' in text:
            self.checkpoint.needs_reader = True
            self.conversation.size += READER_TOKENS

    def _release_notices(self) -> None:
        """Add the notices that were held back, since no message may stand between a call and its result."""
        while self._held_notices and not self.unanswered:
            text = self._held_notices.pop(0)
            self.conversation.add(UserMessage(text), len(text.encode()))

    def _clear_faults(self) -> None:
        self.checkpoint.faults, self.checkpoint.failing_since = 0, None
