"""What the stretches of one node share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from zoneinfo import ZoneInfo

from ..state.common.secrets import Secrets
from ..state.db.store import Store
from ..state.db.transaction import Row
from ..state.queue.journal import Line
from .config import DailyBudget
from .definition import Agent
from .memory.service import Memory
from .models.backoff import Backoff
from .models.client import Models
from .tools.mcp.servers import McpServers
from .tools.registry import Toolbox


@dataclass(eq=False)
class Runtime:
    store: Store
    secrets: Secrets
    models: Models
    memory: Memory
    mcp: McpServers
    agents: Mapping[str, Agent]
    """Those that are enabled."""
    budget: DailyBudget
    zone: ZoneInfo
    node: str
    observe: Callable[[Row, list[Line]], None] = lambda run, lines: None
    """Hears each committed part of a journal."""
    draining: bool = False
    backoff: Backoff = field(default_factory=Backoff)
    followed: dict[str, float] = field(default_factory=dict)
    """Until when someone watches a run."""
    overshoot: dict[tuple[str, str], tuple[int, float]] = field(default_factory=dict)
    """By agent and model: the length of a reply that ignored its output limit, and until when that counts."""

    def __post_init__(self) -> None:
        # Bounded, so that an idle agent costs only its definition.
        self.toolbox = lru_cache(maxsize=256)(lambda agent: Toolbox(agent, self))

    def note_follower(self, run_id: str, until: float) -> None:
        now = self.store.clock.now()
        self.followed = {run: end for run, end in self.followed.items() if end > now} | {run_id: until}
