"""The shapes of the reports. Their keys are the JSON of `--json` and of the API, so a key cannot be renamed.

Times are ISO text, in UTC unless a field says otherwise. Days are `YYYY-MM-DD` in the home's time zone.
"""

from typing import Any, Literal, NotRequired, TypedDict

from ...state.types import Fate, MessageKind, RunStatus, WaitReason

AgentStatus = Literal["active", "paused", "disabled", "broken", "removed"]


class Cost(TypedDict):
    tokens: int
    usd: float


class Spend(Cost):
    presumed_tokens: int
    presumed_usd: float
    """The part of `usd` for which no bill came, so that the worst case was charged."""


class FileReport(TypedDict):
    name: str
    path: str
    """Where the file was in the workspace."""
    size: int
    sha256: str


class RunReport(Spend):
    id: str
    number: int
    agent: str
    status: RunStatus
    reason: str | None
    """A `WaitReason` or an `EndReason`."""
    detail: str | None
    result: str | None
    output: Any
    files: list[FileReport]
    steps: int
    cached_share: float
    """The fraction of the input tokens that came from the provider's cache."""
    seconds: float
    thread: str
    trigger: str
    dry_run: bool
    parent: str | None
    node: str | None
    created_at: str
    started_at: str | None
    ended_at: str | None
    wakes_at: str | None


class EventReport(TypedDict):
    id: str
    number: int
    agent: str
    trigger: str
    kind: str
    time: str
    fate: Fate
    reason: str | None
    run_id: str | None


class EventDetail(EventReport):
    data: dict[str, Any]
    """The event as filters, commands and the model see it."""
    shortened: NotRequired[bool]
    """It is set if `data` is only a preview. The JSON of the commands and the API always has the whole event."""


class EventWithRun(EventReport):
    run: RunReport | None


class RequestReport(TypedDict):
    """A call that waits for the owner's approval, or a question that waits for an answer."""

    run_id: str
    reason: WaitReason
    call: str
    """The id by which a decision names this request."""
    tool: str | None
    arguments: dict[str, Any]
    text: str
    expires_at: str | None
    restored: bool
    """Whether the request comes from a restored copy of the database, and may have been decided since."""


class DecidedRun(RunReport):
    decided: RequestReport


class RunWithRequest(RunReport):
    request: RequestReport | None


class CallReport(TypedDict):
    call: str
    """The name by which results, waits and answers refer to the call."""
    tool: str
    arguments: Any
    """The parsed arguments, or their text if the model wrote no valid JSON."""
    result: NotRequired["EntryReport | None"]


class EntryReport(TypedDict):
    """A journal entry. It also has the stored keys of its kind, which `state/queue/entries.py` lists."""

    position: int
    time: str
    kind: str
    text: str
    tokens: NotRequired[int]
    usd: NotRequired[float]
    presumed: NotRequired[bool]
    """Whether `tokens` and `usd` are the worst case of a call for which no bill came."""
    usage: NotRequired[dict[str, int]]
    until: NotRequired[str | None]
    whole: NotRequired[str | None]
    """The full text of a result, where `text` is shortened."""
    calls: NotRequired[list[CallReport]]
    step: NotRequired[int]


class RunDetail(RunWithRequest):
    held_by: str | None
    """Why a queued run cannot start."""
    events: list[EventDetail]
    children: list[RunReport]
    timeline: list[EntryReport]
    """The journal, in which each reply has its `step` and each result is nested under its call."""


class PromptReport(EntryReport):
    system: str
    tools: list[dict[str, Any]]
    follows: str | None
    """With `history: keep`, the run whose conversation came before this prompt, unless it has been pruned."""


class DaySpend(Spend):
    day: str


class TodaySpend(DaySpend):
    daily_usd: float | None
    daily_tokens: int | None


class AgentDaySpend(DaySpend):
    agent: str


class Projection(Spend):
    """What was spent so far in this month, and what the whole month is expected to cost."""

    projected_usd: float
    most_usd: float
    """The most that the daily limits allow in the whole month."""


class AgentProjection(Projection):
    agent: str


class HomeProjection(Projection):
    month: str


class CostReport(TypedDict):
    """An agent's figures here are its own. What its sub-agents spent is listed under their names."""

    days: list[AgentDaySpend]
    agents: list[AgentProjection]
    today: TodaySpend
    unpriced: list[str]
    """The models for which no price is known."""
    month: HomeProjection


class AgentReport(TypedDict):
    name: str
    description: str
    status: AgentStatus
    enabled: bool
    paused: bool
    problem: str | None
    model: list[str]
    schedule: list[str]
    """Each trigger in words."""
    next_fire: str | None
    last_run: RunReport | None
    today: TodaySpend


class AgentDetail(AgentReport):
    instructions: str
    tools: list[str]
    budget: dict[str, float] | None
    open: dict[RunStatus, int]
    """How many of the agent's runs are queued, running and waiting."""


class UpcomingFireReport(TypedDict):
    time: str
    """The time in the trigger's zone."""
    trigger: str


class NextFire(TypedDict):
    agent: str
    time: str


class ScheduledRunReport(TypedDict):
    """A run that an agent has scheduled for itself. The commands and the API call it a wake."""

    agent: str
    thread: str
    key: str
    time: str
    prompt: str


class NodeRun(TypedDict):
    id: str
    agent: str


class NodeReport(TypedDict):
    id: str
    started_at: str | None
    """None for a node that still has runs although its lease has expired."""
    runs: list[NodeRun]


class UndeliveredMessage(TypedDict):
    agent: str
    kind: MessageKind
    run_id: str | None
    time: str
    attempts: int
    error: str | None
    retry_at: str | None
    held: bool
    """Whether it waits for the owner, after a restore."""


class StrandedAgent(TypedDict):
    """An agent that has unfinished runs, and that no node works on."""

    agent: str
    runs: int
    blocks: list[str]
    """The agents whose runs wait for these."""
    summary: str
    advice: str


class Restored(TypedDict):
    """What is held because the database is a restored copy."""

    runs: int
    notifications: int
    summary: str
    advice: str


class RenameResult(TypedDict):
    agent: str
    to: str
    runs: int
    """How many unfinished runs were moved."""
    left_behind: str | None
    """The old workspace, if it could not be moved in full."""


class Overview(TypedDict):
    needs_owner: list[RunWithRequest]
    stranded: list[StrandedAgent]
    restored: Restored | None
    failed: list[RunReport]
    """The runs that failed or were stopped in the last day."""
    problems: list[str]
    undelivered: list[UndeliveredMessage]
    today: TodaySpend
    next: list[NextFire]
    open: dict[RunStatus, int]
    agents: int
    paused: list[str]
    nodes: list[NodeReport]


class WhyReport(AgentDetail):
    holds: list[str]
    """One sentence for each thing that blocks the agent."""
    requests: list[RequestReport]
    stranded: list[StrandedAgent]
    """The agent itself or its sub-agents, if no node works on them."""
    events: list[EventWithRun]
    wakes: list[ScheduledRunReport]
    undelivered: list[UndeliveredMessage]
    nodes: list[NodeReport]


class PauseResult(TypedDict):
    agent: str
    paused: bool
    queued: int


class CancelledRuns(TypedDict):
    """How many self-scheduled runs with this key were cancelled."""

    agent: str
    key: str
    cancelled: int


class EvalResult(TypedDict):
    case: str
    """The case's file, relative to the home."""
    agent: str
    passed: bool
    failures: list[str]
    run: RunDetail | None
