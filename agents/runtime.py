"""What the stretches of one node share."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from zoneinfo import ZoneInfo

from ..state.common.secrets import Secrets
from ..state.db.store import Store
from ..state.queue.entries import JournalEntry
from ..state.queue.options import RunOptions
from ..state.rows import RunRow
from .accounts import Accounts
from .config import DailyBudget
from .definition import Agent
from .memory.service import Memory
from .models.circuit_breaker import CircuitBreaker
from .models.client import Models
from .tools.mcp.servers import McpServers
from .tools.registry import Toolbox


@dataclass(eq=False)
class Runtime:
    store: Store
    home_store: Store
    """The database in which the daily limits are kept. It is `store`, except for a test case."""
    secrets: Secrets
    models: Models
    memory: Memory
    mcp: McpServers
    agents: Mapping[str, Agent]
    """The agents that are enabled, by name."""
    budget: DailyBudget
    zone: ZoneInfo
    node: str
    observe: Callable[[RunRow, list[JournalEntry]], None] = lambda run, entries: None
    """It is called with a stretch's new entries after each commit."""
    draining: bool = False
    expected_until: Mapping[str, float] = field(default_factory=dict)
    """The agents that have just gone, each with the time until which its file may simply be put back."""
    renaming: Mapping[str, str] = field(default_factory=dict)
    """The new name of each agent whose runs and data are about to be moved."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The new name of each agent that has been moved. The mapping is replaced when it changes."""
    trigger_options: Callable[[str, str], RunOptions | None] = lambda agent, trigger: None
    """It returns what a trigger, as the agent's file has it now, asks of its runs."""
    breaker: CircuitBreaker = field(default_factory=CircuitBreaker)
    recovers_from_outages: bool = False
    """Whether this process wakes the runs that wait for a provider. If not, each of them needs a timer."""
    awaiting_money: Counter[str] = field(default_factory=Counter)
    """How many begun runs wait for other calls' reservations, by the scope of the daily limit that they need."""
    followed: dict[str, float] = field(default_factory=dict)
    """The time until which someone follows each run, by its id."""
    overshoot: dict[tuple[str, str], tuple[int, float]] = field(default_factory=dict)
    """By agent and model: the length of a reply that ignored its output limit, and until when that counts."""
    answering_models: set[str] = field(default_factory=set)
    """The models that have answered since the daemon started."""

    def __post_init__(self) -> None:
        # The cache is bounded, so that an idle agent costs only its definition.
        self.toolbox = lru_cache(maxsize=256)(lambda agent: Toolbox(agent, self))

    @property
    def accounts(self) -> Accounts:
        return Accounts(self.home_store, self.zone, self.budget, self.agents)

    def present_name(self, agent: str) -> str:
        """Return the name that an agent, which older runs may know by a former one, has now."""
        return agent if agent in self.agents else self.renaming.get(agent) or self.renamed.get(agent, agent)

    def takes_tasks(self, agent: str) -> bool:
        """Whether the agent is here, or is expected back so soon that a task can wait for it."""
        is_expected = self.expected_until.get(agent, 0) > self.store.clock.now() or agent in self.renaming.values()
        return agent in self.agents or is_expected

    def add_follower(self, run_id: str, until: float) -> None:
        now = self.store.clock.now()
        self.followed = {run: end for run, end in self.followed.items() if end > now} | {run_id: until}
