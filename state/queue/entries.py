"""The kinds of journal entry. `docs/architecture.md` describes them by their stored keys.

A `call` names what an entry is about: `POSITION.INDEX` for a tool call (the reply's position in the journal and the
call's index in the reply), `POSITION.reply` for a reply with no call, and either with `:verify` or `:then` added.
"""

from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from ..common.text import encode
from ..stored import Stored, key
from ..types import Decision, Effect, EndReason, FaultKind, NoticeTopic, RunStatus, StopReason, WaitReason

BY_OWNER, BY_EVENT, BY_CLOCK = "owner", "event", "clock"
ENTRY_TYPES: dict[str, type["JournalEntry"]] = {}


class JournalEntry(Stored):
    """`position` and `at` are columns of their own, and are set when the entry is recorded or read."""

    kind: ClassVar[str]
    position: int = Field(default=0, exclude=True)
    at: float = Field(default=0.0, exclude=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "kind" in vars(cls):
            ENTRY_TYPES[cls.kind] = cls


class Span(NamedTuple):
    """A part of a run's journal: the run's number, the first position and the one after the last."""

    run: int
    start: int
    stop: int


class StoredCall(NamedTuple):
    id: str
    name: str
    arguments: str


class ResultFileRef(NamedTuple):
    """An image or a PDF in a tool's result. Its content is in the table `result_files`."""

    run: int
    call: str
    name: str
    media_type: str


class Withheld(NamedTuple):
    """An attachment that the model is never sent, by its place from the end of the conversation's, with the reason."""

    place: int
    reason: str


class TokenCounts(NamedTuple):
    input: int
    output: int
    cache_read: int
    cache_write: int


class RunBudget(Stored):
    """These defaults are part of the stored format. They do not follow the defaults of an agent's file."""

    steps: Annotated[int, key("steps")] = 20
    tokens: Annotated[int, key("tokens")] = 500_000
    usd: Annotated[float, key("usd")] = 1
    seconds: Annotated[float, key("time")] = 600
    daily_usd: Annotated[float, key("daily_usd")] = 10
    daily_tokens: Annotated[int, key("daily_tokens")] = 10_000_000


class AllowanceEntry(JournalEntry):
    """A new or resumed run is given its budget and its models. What it has used so far does not count."""

    kind = "allowed"
    steps_used: Annotated[int, key("steps")]
    seconds_used: Annotated[float, key("seconds")]
    budget: Annotated[RunBudget, key("budget")] = Field(default_factory=RunBudget)
    default_tokens: Annotated[bool, key("default_tokens")] = False
    """Whether the token limit is the default, which binds only calls that cost no money."""
    models: Annotated[list[str], key("models")] = Field(default_factory=list)


class PrecheckEntry(JournalEntry):
    """The trigger's pre-check found work."""

    kind = "checked"
    output: Annotated[str, key("output")] = ""
    previous_output: Annotated[str | None, key("previous")] = None


class Checkpoint(Stored):
    """The state that outlives a prompt. Each prompt entry holds it, so a wake reads no earlier part of the journal."""

    precheck_position: Annotated[int | None, key("checked_at")] = None
    allowance: Annotated[AllowanceEntry | None, key("allowance")] = None
    planned: Annotated[bool, key("planned")] = False
    unknown_outcome_tools: Annotated[list[str], key("doubted")] = Field(default_factory=list)
    """The next call of each of these tools needs approval."""
    retry_keys: Annotated[dict[str, str], key("unsettled")] = Field(default_factory=dict)
    """The idempotency keys of interrupted calls, by the call's fingerprint. The same call gets the same key again."""
    recent_fingerprints: Annotated[list[int], key("marks")] = Field(default_factory=list)
    """The fingerprints of the latest calls with their results, by which a loop is found."""
    steps_since_rest: Annotated[int, key("steps_since_rest")] = 0
    window: Annotated[int | None, key("window")] = None
    """The size of the context window, where an overflow showed it to be smaller than was thought."""
    overflows: Annotated[int, key("overflows")] = 0
    faults: Annotated[int, key("faults")] = 0
    """How many model calls have failed in a row."""
    failing_since: Annotated[float | None, key("failing_since")] = None
    correction: Annotated[str | None, key("correction")] = None
    """The latest refusal by the verifier or the owner, which the thread's next run is told."""
    summary: Annotated[str | None, key("summary")] = None
    voice_tag: Annotated[str | None, key("tag")] = None
    """The random part of the tags around the owner's and the harness's words."""
    owner_replies: Annotated[list[tuple[str, str]], key("replies")] = Field(default_factory=list)
    """The latest requests that the owner answered with words, each with those words. No summary replaces them."""
    warned_causes: Annotated[list[str], key("warned")] = Field(default_factory=list)
    canned_used: Annotated[dict[str, int], key("canned")] = Field(default_factory=dict)
    """How many of a test case's results each tool has given."""
    needs_reader: Annotated[bool, key("reader")] = False
    """Whether the model was given a `result:` path, so that it needs `read_file` even if its agent lists none."""

    def fork(self) -> "Checkpoint":
        """Return a copy that can change while this one stays as it is."""
        return self.model_copy(update={name: value.copy() for name, value in self if isinstance(value, list | dict)})


class AttachmentRef(Stored):
    """A file that goes to the model with a prompt. Its content is its event's, unless it names a `file`."""

    run: Annotated[int, key("run")]
    event: Annotated[str, key("event")]
    name: Annotated[str, key("name")]
    media_type: Annotated[str, key("media_type")]
    pages: Annotated[int, key("pages")] = 0
    file: Annotated[str, key("file")] = ""
    """The name of its content in the table `result_files`."""


class PromptEntry(JournalEntry):
    """A prompt begins: a run's first, or the one that follows a summary."""

    kind = "prompt"
    snapshot: Annotated[str, key("setup")]
    """The digest of the stored definition, system prompt and tool declarations."""
    text: Annotated[str, key("text")] = ""
    attachments: Annotated[list[AttachmentRef], key("attachments")] = Field(default_factory=list)
    after: Annotated[Span | None, key("after")] = None
    """With `history: keep`, the end of the conversation that this prompt continues."""
    summarise_first: Annotated[bool, key("stale")] = False
    checkpoint: Annotated[Checkpoint, key("carried")] = Field(default_factory=Checkpoint)


class BilledEntry(JournalEntry):
    tokens: Annotated[int, key("tokens")] = 0
    nanos: Annotated[int, key("nanos")] = 0

    @property
    def is_presumed(self) -> bool:
        """Whether no bill came, so that the call was charged at its worst case."""
        return self.tokens > 0 and not (isinstance(self, ModelCallEntry) and self.usage)


class ModelCallEntry(BilledEntry):
    """`usage` is None where the provider reported none, and `ms` is how long the call took."""

    model: Annotated[str, key("model")] = ""
    text: Annotated[str, key("text")] = ""
    usage: Annotated[TokenCounts | None, key("usage")] = None
    ms: Annotated[int | None, key("ms")] = None


class ReplyEntry(ModelCallEntry):
    """The model's reply in one step."""

    kind = "reply"
    calls: Annotated[list[StoredCall], key("calls")] = Field(default_factory=list)
    stop: Annotated[StopReason, key("stop")]
    native: Annotated[dict[str, Any] | None, key("native")] = None
    """What the provider needs back beside the text and the calls, such as signed reasoning."""
    problem: Annotated[str | None, key("problem")] = None
    """What was wrong with a reply that cannot be used."""
    withheld: Annotated[list[Withheld], key("withheld")] = Field(default_factory=list)

    def call_name(self, index: int) -> str:
        return f"{self.position}.{index}"


class SummaryEntry(ModelCallEntry):
    """A summary that replaces the conversation in the next prompt. With no text, the model gave none."""

    kind = "summary"


class LessonEntry(ModelCallEntry):
    """With `reflect`, what the model learnt from the thread's last run."""

    kind = "lesson"


class ProbeEntry(ModelCallEntry):
    """A tiny call has shown that a failing model answers again."""

    kind = "probe"


class FaultEntry(ModelCallEntry):
    """A model call gave no reply. `text` is the error."""

    kind = "fault"
    fault: Annotated[FaultKind, key("fault")]
    window: Annotated[int | None, key("window")] = None
    """After repeated overflows, the smaller context window to keep to."""


class IntentEntry(JournalEntry):
    """A call that must not be repeated is about to start."""

    kind = "intent"
    call: Annotated[str, key("call")]
    tool: Annotated[str, key("tool")]
    effect: Annotated[Effect, key("effect")]


class FeedbackEntry(JournalEntry):
    """Text that the model is given."""

    text: Annotated[str, key("text")] = ""
    full_text: Annotated[str | None, key("whole")] = None
    """The whole text, if `text` was shortened."""
    error: Annotated[bool, key("error")] = False
    fingerprint: Annotated[int | None, key("mark")] = None
    """A hash of the call and this text. It is None where repeating the call is no sign of a loop."""


class ResultEntry(FeedbackEntry):
    """The result of a tool call."""

    kind = "result"
    call: Annotated[str, key("call")]
    files: Annotated[list[ResultFileRef], key("files")] = Field(default_factory=list)
    outcome_unknown: Annotated[bool, key("unknown")] = False
    retry_key: Annotated[str | None, key("key")] = None
    """The idempotency key of a call that was interrupted."""
    canned: Annotated[bool, key("canned")] = False
    ms: Annotated[int | None, key("ms")] = None
    """How long the tool ran. It is None if no tool ran to its end."""

    @property
    def withheld(self) -> bool:
        """Whether the call was accepted although no tool ran, as with `finish` and the effects of a dry run."""
        return self.ms is None and not (self.error or self.canned)


class NoticeEntry(FeedbackEntry):
    """The harness speaks to the model. With a `call`, it answers a reply that called no tool."""

    kind = "notice"
    call: Annotated[str | None, key("call")] = None
    planned: Annotated[bool, key("planned")] = False
    """The model's plan is accepted."""
    topic: Annotated[NoticeTopic | None, key("topic")] = None


def describe_call(tool: str, arguments: dict[str, Any]) -> str:
    return f"{tool}({encode(arguments)})"


class WaitEntry(JournalEntry):
    """The run goes dormant. A request for approval has the `tool` and `arguments` that would run."""

    kind = "wait"
    reason: Annotated[WaitReason, key("reason")]
    text: Annotated[str, key("text")] = ""
    until: Annotated[float | None, key("until")] = None
    call: Annotated[str | None, key("call")] = None
    tool: Annotated[str | None, key("tool")] = None
    arguments: Annotated[dict[str, Any], key("arguments")] = Field(default_factory=dict)
    limit: Annotated[str | None, key("limit")] = None
    """In a wait for budget, which limit holds the run: `reserved`, or a daily limit as `UNIT:SCOPE`."""

    @property
    def spent_scope(self) -> str | None:
        """The agent, or the home, whose daily limit is used up."""
        _, is_daily, scope = (self.limit or "").partition(":")
        return scope if is_daily else None


class AnswerEntry(JournalEntry):
    """A wait has ended. An answer by a sub-agent has that run's status as its verdict, its `reason` and `output`."""

    kind = "answer"
    call: Annotated[str, key("call")]
    by: Annotated[str, key("by")]
    """`BY_OWNER`, `BY_EVENT`, `BY_CLOCK` or the id of a sub-agent's run."""
    verdict: Annotated[Decision | RunStatus, key("verdict")]
    reason: Annotated[EndReason | None, key("reason")] = None
    text: Annotated[str, key("text")] = ""
    output: Annotated[Any, key("output")] = None
    event: Annotated[dict[str, Any] | None, key("event")] = None

    def to_json(self) -> str:
        """Write empty values too, because `wakeful show --json` always gives a sub-agent's `reason` and `output`."""
        return self.model_dump_json(exclude_unset=True)


class VerdictEntry(JournalEntry):
    """The verifier passed or refused a result."""

    kind = "verdict"
    call: Annotated[str, key("call")]
    passed: Annotated[bool, key("passed")] = False
    text: Annotated[str, key("text")] = ""


class ThenEntry(JournalEntry):
    """The agent's `then` command has ended."""

    kind = "then"
    call: Annotated[str, key("call")]
    exit_code: Annotated[int | None, key("code")] = None
    text: Annotated[str, key("text")] = ""


class WarningEntry(JournalEntry):
    """Something happened that the owner should know, such as a server that ignored the output limit."""

    kind = "warning"
    cause: Annotated[str, key("cause")]
    text: Annotated[str, key("text")] = ""


class InterruptionEntry(BilledEntry):
    """The stretch was interrupted. A model call in flight is billed at all that was reserved for it."""

    kind = "cut"


class EndEntry(JournalEntry):
    kind = "end"
    status: Annotated[RunStatus, key("status")]
    reason: Annotated[EndReason | None, key("reason")]
    detail: Annotated[str | None, key("detail")]


class ResumeEntry(JournalEntry):
    """The owner resumed the run. One that had made no step starts `afresh`, with a new prompt."""

    kind = "resumed"
    afresh: Annotated[bool, key("afresh")]
