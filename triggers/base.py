"""The two parts that make a kind of trigger. Each kind has a folder with both, and a line in `registry.py`.

A `Trigger` subclass holds the kind's keys in an agent file, and tells commands and the page about it.
A `Source` runs in the daemon, and turns what happens outside into events.
"""

import asyncio
import heapq
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, NamedTuple, Protocol, TypeVar
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, model_validator

from ..state.common.config_types import AnyCase, Duration, Many, Place, Section
from ..state.common.secrets import Secrets
from ..state.db.transaction import Tx
from ..state.outbox.config import DEFAULT_TRIGGER_EVENTS, NotifyConfig, routes_of
from ..state.outbox.delivery import DeliveryHandler
from ..state.outbox.subscriptions import Subscription
from ..state.queue.inbox import fit_key
from ..state.queue.options import RunOptions
from ..state.triggers.keys import TriggerKey
from ..state.types import MessageKind
from . import filters

if TYPE_CHECKING:
    from ..state.db.store import Store
    from .backpressure import Backpressure
    from .roster import Roster


def _valid_name(value: object) -> str:
    if isinstance(value, bool) or not re.fullmatch(r"\w[\w .-]{0,99}", str(value)):
        raise ValueError(f"{value!r} is not a name: use up to 100 letters, digits, spaces, dots and hyphens")
    return str(value)


Expression = Annotated[str, AfterValidator(filters.validate)]
Overlap = AnyCase[Literal["skip", "queue", "replace"]]


class Debounce(Section):
    period: Duration
    timeout: Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_period(cls, value: object) -> object:
        return value if isinstance(value, dict | Debounce) else {"period": value}

    @property
    def window(self) -> tuple[float, float]:
        """The quiet period that closes a batch, and the longest that a batch stays open."""
        return self.period, self.timeout or max(60, 12 * self.period)


class Trigger(Section):
    """One item under `triggers:` in an agent file, with the keys that all kinds take.

    A subclass sets `kind`, has a field of that name, and implements `describe_event`. The rest is optional.
    """

    kind: ClassVar[str]
    """The key that selects this kind in an agent file."""
    is_schedule: ClassVar[bool] = False
    """Whether time alone fires it. A bare `wakeful run` takes the `prompt` and `when` of an agent's only schedule."""
    preloads_model: ClassVar[bool] = False
    """Whether the daemon loads the agent's model library at its start, so that the first event need not wait."""

    name: Annotated[str, BeforeValidator(_valid_name)] | None = None
    prompt: str | None = None
    filter: Expression | None = None
    debounce: Debounce | None = None
    when: str | None = None
    when_timeout: Duration = 60
    on_change: bool = False
    overlap: Overlap = "queue"
    notify: Many[NotifyConfig] | None = None

    def describe_event(self, home_zone: ZoneInfo) -> str:
        """Say what fires the trigger, as in "On a github webhook"."""
        raise NotImplementedError

    @property
    def canonical_value(self) -> str:
        """The value of the kind's key in one fixed spelling. It is stored, as part of `identity`."""
        return getattr(self, self.kind)

    @property
    def source(self) -> str:
        """Where the trigger's events come from, whatever it is named. It is stored, to recognise a renamed trigger."""
        return f"{self.kind}:{self.canonical_value}"

    def problems(self, secrets: Secrets) -> Iterable[tuple[Place, str]]:
        """Return what is wrong beyond single values, such as a missing secret, each with the key that it concerns."""
        return ()

    def referenced_agents(self) -> Iterable[tuple[Place, str]]:
        """Return the other agents that must exist, each with the key that names it."""
        return ()

    def fire_times(self, tx: Tx, agent: "AgentTriggers", after: float) -> Iterable[float]:
        """Return the times after `after` at which the trigger will fire, in order, if they are known in advance."""
        return ()

    def zone(self, home_zone: ZoneInfo) -> ZoneInfo:
        """Return the time zone in which the trigger's times are read and shown."""
        return home_zone

    @cached_property
    def identity(self) -> str:
        """The name under which the trigger's cursor and events are stored, and within which repeats are detected."""
        return self.name or fit_key(f"{self.kind}:{self.canonical_value}")

    @cached_property
    def options(self) -> RunOptions:
        """The options that the trigger gives to its runs."""
        routes = routes_of(self.notify or (), DEFAULT_TRIGGER_EVENTS)
        replaces_done = self.notify == [] or any(route.kind == MessageKind.DONE for route in routes)
        options = RunOptions(prompt=self.prompt or None, notify=routes, replaces_done=replaces_done)
        precheck = {"when": self.when, "when_timeout": self.when_timeout, "on_change": self.on_change}
        return options.model_copy(update=precheck) if self.when else options

    def describe(self, home_zone: ZoneInfo) -> str:
        """Say what fires the trigger and under which conditions, for commands and the page."""
        conditions = [self.filter] if self.filter else []
        if self.when:
            conditions.append(f"the output of {self.when} {'has changed' if self.on_change else 'is not empty'}")
        event = self.describe_event(home_zone)
        return f"{event}, if {' and '.join(conditions)}" if conditions else event


T = TypeVar("T", bound=Trigger)


class UpcomingFire(NamedTuple):
    at: float
    trigger: Trigger


@dataclass(frozen=True, slots=True)
class AgentTriggers:
    """An agent's triggers, with all that they need to know about the agent."""

    agent: str
    triggers: Sequence[Trigger]
    thread: str | None
    """The expression that gives an event its thread."""
    own_threads: bool
    """Whether the file says `thread: null`, which gives each event a thread of its own."""
    workspace: Path
    zone: ZoneInfo
    keeps_history: bool
    predecessors: Mapping[str, Sequence[TriggerKey]] = field(default_factory=dict)
    """By identity, the triggers whose place each one has taken. The daemon fills it in."""

    @property
    def identities(self) -> list[str]:
        return [trigger.identity for trigger in self.triggers]

    def next_fires(self, tx: Tx, after: float, count: int) -> list[UpcomingFire]:
        """Return the next fires of all its triggers, strictly after a time and soonest first."""
        fires = [map(UpcomingFire, trigger.fire_times(tx, self, after), repeat(trigger)) for trigger in self.triggers]
        return list(islice(heapq.merge(*fires, key=lambda fire: fire.at), max(count, 0)))


def triggers_of_kind(kind: type[T], agents: Iterable[AgentTriggers]) -> Iterator[tuple[AgentTriggers, T]]:
    return ((agent, trigger) for agent in agents for trigger in agent.triggers if isinstance(trigger, kind))


@dataclass(frozen=True, slots=True)
class SourceContext:
    """The parts of the daemon that sources may use."""

    store: "Store"
    secrets: Secrets
    backpressure: "Backpressure"
    tracked_tools: Collection[str]
    """The names of the tools that write no files, or that record each file before they write it."""
    roster: "Roster"


class Source(Protocol):
    """Produces the events of one kind of trigger, for all agents. The daemon makes one of each registered class.

    A source builds an event with `routing.route`. It stores it with `inbox.accept`, or with `cursors.advance` if it
    has to remember how far it has read.
    """

    def __init__(self, context: SourceContext) -> None: ...

    async def configure(self, agents: Mapping[str, AgentTriggers]) -> None:
        """Serve the triggers of exactly these agents from now on. It is called before `run`, and at each reload."""
        ...

    async def run(self) -> None:
        """Do the background work, if there is any, until cancelled. After an error it is called again."""
        await asyncio.Event().wait()

    async def close(self) -> None:
        """Release what the source holds, if anything. It is called after `run` has been cancelled."""
        return


class OutboxSource(DeliveryHandler, Protocol):
    """Takes the place of a `Source` for a kind whose events come from Wakeful's own outbox."""

    def __init__(self, store: "Store") -> None: ...

    def configure(self, agents: Mapping[str, AgentTriggers]) -> set[Subscription]:
        """Serve the triggers of exactly these agents from now on, and return the subscriptions that they need."""
        ...

    def source_of(self, subscription: Subscription) -> str:
        """Return the `Trigger.source` of the triggers that need the subscription."""
        ...

    def owns(self, target: str) -> bool:
        """Whether a stored target belongs to this kind."""
        ...
