"""The tables of runs and events."""

from sqlalchemy import Index, Text
from sqlmodel import Field, SQLModel

from ..types import NEEDS_OWNER, EndReason, Fate, Mark, RunStatus, WaitReason, sql_list
from .columns import NEVER_REUSES_NUMBERS, big, choice, counter, flag, moment, partial, serial


class AgentRow(SQLModel, table=True):
    __tablename__ = "agents"  # pyright: ignore[reportAssignmentType]

    name: str = Field(primary_key=True)
    source: str | None = Field(sa_type=Text)
    """The last file that loaded, which stays in use while the present one is broken. It is None once removed."""
    problem: str | None
    paused: bool = flag()
    removed_source: str | None = Field(sa_type=Text)
    """The file as it was when it was removed, by which the agent is recognised under a new name."""
    renamed_to: str | None
    renaming: bool = flag()
    """Whether the agent's runs and data have yet to be moved to `renamed_to`."""
    reported_stranded: bool = flag()
    """Whether the owner has been told that no node works on the agent's runs."""


class ThreadRow(SQLModel, table=True):
    __tablename__ = "threads"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    head: str | None
    """The run whose turn it is."""
    last: str | None
    """A `LastRun` as JSON."""
    conversation: int | None = big()
    """With `history: keep`, the first run of the conversation that goes on. Its runs are not pruned."""


class RunRow(SQLModel, table=True):
    __tablename__ = "runs"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        Index("runs_by_agent", "agent", "number"),
        Index("runs_by_status", "status", "agent", "number"),
        partial("runs_ready", "agent", "ready_at", "number", where="ready_at IS NOT NULL"),
        partial(
            "runs_ready_first", "agent", "priority", "ready_at", "number", where="priority > 0 AND ready_at IS NOT NULL"
        ),
        partial("runs_keeping_slots", "agent", where="keeps_slot"),
        partial(
            "runs_in_outage",
            "awaited_models",
            "priority",
            "not_before",
            where="awaited_models IS NOT NULL AND ready_at IS NULL",
        ),
        partial("runs_in_line", "agent", "thread", "number", where="ended_at IS NULL"),
        partial("runs_one_open_per_thread", "agent", "thread", where="open", unique=True),
        partial("runs_by_parent", "parent", where="parent IS NOT NULL"),
        partial("runs_needing_owner", "number", where=f"reason IN {sql_list(NEEDS_OWNER)}"),
        partial("runs_by_outcome", "status", "number", where="ended_at IS NOT NULL"),
        partial("runs_in_quarantine", "number", where="quarantine IS NOT NULL"),
        partial("runs_by_end", "ended_at", where="ended_at IS NOT NULL"),
        NEVER_REUSES_NUMBERS,
    )

    number: int = serial()
    id: str = Field(unique=True)
    agent: str
    thread: str
    trigger: str
    options: str
    """`RunOptions` as JSON."""
    status: RunStatus = choice()
    reason: WaitReason | EndReason | None = choice()
    detail: str | None
    """The reason in a sentence: the error, the question, or the call that waits for approval."""
    result: str | None
    output: str | None
    files: str | None
    """The files that the run ended with, as a JSON array of `RunFile`."""
    created_at: float = moment()
    started_at: float | None = moment()
    ended_at: float | None = moment()
    not_before: float = moment()
    """The end of the run's debounce period or, while it waits for a provider, the earliest time for its next try."""
    ready_at: float | None = moment()
    """When the run may be claimed. Only the head of a thread has this set."""
    open: bool = flag()
    """Whether the run has begun and not ended, and so holds its thread."""
    node: str | None
    epoch: int = counter()
    """A fencing token. It rises whenever the run changes hands, and every write of a stretch must match it."""
    cuts: int = counter()
    """How many crashes have interrupted the run since its last step."""
    length: int = counter()
    """The number of entries in the run's journal."""
    prompt_at: int = counter()
    """Where in the journal its present prompt begins; a wake reads from there."""
    conversation: int | None = big()
    parent: str | None
    depth: int = counter()
    """How many runs caused one another before this one."""
    steps: int = counter()
    seconds: float = moment(sa_column_kwargs={"server_default": "0"})
    tokens: int = counter()
    nanos: int = counter()
    """`tokens` and `nanos` are what the run and its sub-agents have spent."""
    input_tokens: int = counter()
    cached_tokens: int = counter()
    held_tokens: int = counter()
    held_nanos: int = counter()
    presumed_tokens: int = counter()
    presumed_nanos: int = counter()
    max_tokens: int = counter()
    max_nanos: int = counter()
    default_tokens: bool = flag()
    """Whether `max_tokens` comes from the default. Paid calls then ignore it, and raise it by what they use."""
    check_cursor: str | None
    """The pre-check's cursor as JSON, until the run is done. It may hold secrets, so it stays out of the journal."""
    hold: str | None
    """The `Reservation` of the model call in flight, as JSON."""
    priority: int = counter()
    """A `Priority`, which orders the agent's ready runs."""
    keeps_slot: bool = flag()
    """Whether the run waits for sub-agents that are at work, and so still counts against its agent's concurrency."""
    awaited_models: str | None
    """While the run waits for a provider: the models, separated by spaces, of which any could answer it."""
    quarantine: str | None
    """While the run is held after a restore: its `HeldState` as JSON."""


class JournalRow(SQLModel, table=True):
    __tablename__ = "journal"  # pyright: ignore[reportAssignmentType]

    run: int = big(primary_key=True)
    position: int = Field(primary_key=True)
    at: float = moment()
    kind: str
    body: str


class RunFileRow(SQLModel, table=True):
    """A file that a call of `finish` handed in. It counts only once the run has ended with it."""

    __tablename__ = "run_files"  # pyright: ignore[reportAssignmentType]

    run: int = big(primary_key=True, sa_column_kwargs={"autoincrement": False})
    call: str = Field(primary_key=True)
    position: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    listing: str
    """The `RunFile` as JSON."""
    content: bytes


class SnapshotRow(SQLModel, table=True):
    """The definition, system prompt and tool declarations that runs began with, stored once for all of them."""

    __tablename__ = "setups"  # pyright: ignore[reportAssignmentType]

    digest: str = Field(primary_key=True)
    body: str


class EventRow(SQLModel, table=True):
    __tablename__ = "events"  # pyright: ignore[reportAssignmentType]
    __table_args__ = (
        Index("events_by_agent", "agent", "number"),
        Index("events_by_run", "run_id", "number"),
        partial("events_once", "agent", "key", "trigger", where="key IS NOT NULL", unique=True),
        NEVER_REUSES_NUMBERS,
    )

    number: int = serial()
    id: str
    agent: str
    trigger: str
    kind: str
    key: str | None
    """What makes a repeat recognisable: a delivery id or a schedule's tick."""
    at: float = moment()
    fate: Fate = choice()
    reason: str | None
    run_id: str | None
    data: str
    """The event as JSON, as filters, commands and the model see it."""
    content: bytes | None


class PrecheckRow(SQLModel, table=True):
    """What a trigger's pre-check saw on its last good run."""

    __tablename__ = "check_cursors"  # pyright: ignore[reportAssignmentType]

    agent: str = Field(primary_key=True)
    trigger: str = Field(primary_key=True)
    output: str
    cursor: str
    checked_at: float = moment(sa_column_kwargs={"server_default": "0"})


class SpendRow(SQLModel, table=True):
    """One node's account of one day, for an agent or (scope '') the whole home."""

    __tablename__ = "spend"  # pyright: ignore[reportAssignmentType]

    day: str = Field(primary_key=True)
    scope: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    limits: str
    """The daily limits under which the node's share was granted."""
    granted_tokens: int = counter()
    granted_nanos: int = counter()
    held_tokens: int = counter()
    held_nanos: int = counter()
    tokens: int = counter()
    nanos: int = counter()
    delegated_tokens: int = counter()
    delegated_nanos: int = counter()
    """The `delegated_` columns are the part that sub-agents spent, which their own rows hold too."""
    presumed_tokens: int = counter()
    presumed_nanos: int = counter()
    """The `presumed_` columns are the part for which no bill came, so that the whole reservation was charged."""
    delegated_presumed_tokens: int = counter()
    delegated_presumed_nanos: int = counter()
    paid_tokens: int = counter()
    """The tokens of calls that cost money, which a default token limit does not count."""
    bill_due: float = moment(sa_column_kwargs={"server_default": "0"})
    """The row of a prepaid call, whose `node` is the call's id, counts as in flight until then."""
    throttled_until: float = moment(sa_column_kwargs={"server_default": "0"})
    """Until then, fewer calls may be in flight, because broken calls have used up much of the day's limit."""


class LiveOutputRow(SQLModel, table=True):
    """A run that someone watches, with the words of its reply so far."""

    __tablename__ = "follows"  # pyright: ignore[reportAssignmentType]

    run_id: str = Field(primary_key=True)
    until: float = moment()
    position: int = counter()
    words: str


class NodeRow(SQLModel, table=True):
    __tablename__ = "nodes"  # pyright: ignore[reportAssignmentType]

    id: str = Field(primary_key=True)
    started_at: float = moment()
    expires_at: float = moment()


class NodeAgentsRow(SQLModel, table=True):
    """The agents of one node of a shared database. Each set of names is a JSON array."""

    __tablename__ = "node_agents"  # pyright: ignore[reportAssignmentType]

    node: str = Field(primary_key=True)
    home: str
    """The path of the node's home."""
    enabled: str
    present: str
    """The agents that have a file there."""
    known: str
    """The agents that have or once had a file there."""
    at: float = moment()


class MarkRow(SQLModel, table=True):
    """A fact about this copy of the database, such as that it is a backup."""

    __tablename__ = "marks"  # pyright: ignore[reportAssignmentType]

    name: Mark = choice(primary_key=True)
    at: float = moment()
    detail: str


class LastCommitRow(SQLModel, table=True):
    """A writer's last commit, which tells it whether a commit went through when the answer was lost."""

    __tablename__ = "receipts"  # pyright: ignore[reportAssignmentType]

    writer: str = Field(primary_key=True)
    batch: int = big()
    at: float = moment()
