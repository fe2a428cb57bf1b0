"""The closed sets of values that Wakeful stores and signals. A member's value is part of the stored format."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import Literal


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    DONE = "done"
    SKIPPED = "skipped"
    STOPPED = "stopped"
    FAILED = "failed"
    CANCELLED = "cancelled"


NOT_ENDED = (RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.WAITING)
ENDED = tuple(status for status in RunStatus if status not in NOT_ENDED)
RESUMABLE = (RunStatus.STOPPED, RunStatus.FAILED)


class Priority(IntEnum):
    """Among an agent's ready runs, a higher priority goes first, so that begun work ends before more is begun."""

    NEW = 0
    SUBAGENT = 1
    """The run has made no step, but a run that has begun waits for it."""
    BEGUN = 2


class WaitReason(StrEnum):
    APPROVAL = "approval"
    QUESTION = "question"
    SLEEP = "sleep"
    REST = "rest"
    BUDGET = "budget"
    PROVIDER = "provider"
    SUBAGENT = "subagent"
    RESTORED = "restored"
    """The database is a restored copy, so the run may have been done already."""


class EndReason(StrEnum):
    """Why a run ended as it did. `docs/runs.md` says which reasons go with which status."""

    QUIET = "quiet"
    NO_OUTPUT = "no output"
    UNCHANGED = "unchanged"
    STEPS = "steps"
    TOKENS = "tokens"
    USD = "usd"
    TIME = "time"
    REPETITION = "repetition"
    DECLARED = "declared"
    ACCOUNT = "account"
    PROVIDER = "provider"
    CONTEXT = "context"
    WHEN = "when"
    VERIFY = "verify"
    THEN = "then"
    TOOLS = "tools"
    INTERRUPTED = "interrupted"
    ERROR = "error"
    CANCELLED = "cancelled"
    REPLACED = "replaced"


class Decision(StrEnum):
    """How a request to the owner, or a wait for a time, was settled."""

    APPROVED = "approved"
    DENIED = "denied"
    ANSWERED = "answered"
    EXPIRED = "expired"


NEEDS_OWNER = {
    WaitReason.APPROVAL: (Decision.APPROVED, Decision.DENIED),
    WaitReason.QUESTION: (Decision.ANSWERED, Decision.DENIED),
}
"""The waits that the owner ends, each with the decisions that fit it. A new one needs a migration for its index."""


class NoticeTopic(StrEnum):
    """What the harness tells a model between two steps."""

    WAKE = "wake"
    LIMIT = "limit"
    LAST_STEP = "last step"


class Fate(StrEnum):
    """What became of an event."""

    ACCEPTED = "accepted"
    FILTERED = "filtered"
    SKIPPED = "skipped"
    MISSED = "missed"


class StopReason(StrEnum):
    """How a model's reply ended. Only the calls of a complete reply are run."""

    COMPLETE = "complete"
    TRUNCATED = "cut"
    REFUSED = "refused"
    EMPTY = "empty"
    PAUSED = "paused"
    """The provider wants the reply sent back, so that it can go on."""
    MALFORMED = "malformed"
    """The model tried to call a tool, but no valid call arrived."""
    INTERRUPTED = "interrupted"
    """The server gave a finish reason that is not known to be a clean end."""


class FaultKind(StrEnum):
    """Why a model call gave no reply."""

    TRANSIENT = "passing"
    """Another try may succeed."""
    ACCOUNT = "account"
    """The key is bad or the account is empty."""
    OVERFLOW = "overflow"
    """The prompt is larger than the context window."""
    REJECTED = "rejected"
    """The request will never succeed, for any other cause."""


Effect = Literal["read", "idempotent", "local", "unsafe"]
"""What a tool call may change, which decides what happens when it is interrupted.

`read` and `idempotent` calls run again. A `local` call touches only the workspace, so the model is told and decides.
After an `unsafe` one, the next call of that tool needs the owner's approval. Tool authors write these as strings.
"""


class MessageKind(StrEnum):
    """What a message in the outbox tells: how a run ended, that it waits, or news of the agent."""

    DONE = "done"
    QUIET = "quiet"
    SKIPPED = "skipped"
    STOPPED = "stopped"
    FAILED = "failed"
    CANCELLED = "cancelled"
    WAITING = "waiting"
    PROBLEM = "problem"
    RECOVERED = "recovered"


class MessageStatus(StrEnum):
    HELD = "held"
    """The message gathers repeats until the quiet period ends."""
    PENDING = "pending"
    SENDING = "sending"
    SENT = "sent"
    DROPPED = "dropped"
    GIVEN_UP = "given up"


class CollectionKind(StrEnum):
    """What a collection in an agent's memory holds."""

    THREAD_NOTES = "thread"
    AGENT_NOTES = "agent"
    """The notes that all threads of one agent share."""
    NAMED_NOTES = "named"
    """The notes of all agents that have the same `notes: {book: NAME}`."""
    STATE = "state"
    """It has no chunks. Its row is the lock for a thread's state, and the state's revisions refer to it."""
    FOLDER = "folder"
    """The documents of a `knowledge` folder."""
    SKILLS = "skills"
    """The descriptions of an agent's skills."""


class Mark(StrEnum):
    """What has happened to a copy of the database."""

    BACKUP = "backup"
    """It is a backup that no home has used yet."""
    RESTORED = "restored"
    MOVED = "moved"
    """Its content lives on in another database."""


class Topic(StrEnum):
    """What a signal is about. A signal also has a subject and a time."""

    READY = "ready"
    """The agent may have a run to claim at that time."""
    TAKEN = "taken"
    """The run was cancelled or taken over, so its stretch must stop."""
    FOLLOWED = "followed"
    """Someone watches the run until that time."""
    OUTBOX = "outbox"
    """A message to the target is due at that time."""
    SCHEDULED_RUN = "wake"
    """A run that an agent scheduled for itself is due at that time."""
    CHUNKS = "passages"
    """Notes or documents were added, and may need vectors."""
    OUTAGE = "outage"
    """A run has begun to wait for the end of a provider's outage."""
    CLOCK = "clock"
    """A clock has jumped, so schedules must read their cursors and set their timers again."""
    MISSED = "missed"
    """Signals may have been lost, so listeners must look at the database."""


def sql_list(members: Iterable[StrEnum]) -> str:
    """The members as SQL literals, because a partial index is not used for a bound parameter."""
    return "(" + ", ".join(f"'{member}'" for member in members) + ")"
