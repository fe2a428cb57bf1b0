"""An agent as it is defined now."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..state.queue.leases import Capacity
from .config import DEFAULT_CONCURRENCY, AgentConfig
from .pinned import PinnedConfig
from .sandbox.policy import Confinement
from .tools.base import Tool


@dataclass(eq=False)
class Agent:
    """Each change to the file, the settings or the tools makes a new object, so others may cache by identity."""

    name: str
    config: AgentConfig
    """The file's keys, with the home's model filled in if the file names none."""
    instructions: str
    home: Path
    python_tools: Mapping[str, Tool] = field(default_factory=dict)
    """All Python tools of the home, whether this agent lists them or not."""
    other_workspaces: tuple[Path, ...] = ()
    """The agents' workspaces that lie outside the home's `work/`."""

    @cached_property
    def workspace(self) -> Path:
        return self.home / Path(self.config.workspace or f"work/{self.name}").expanduser()

    @cached_property
    def config_to_pin(self) -> PinnedConfig:
        return PinnedConfig.of(self.config)

    @property
    def confinement(self) -> Confinement:
        config = self.config
        # Saving a skill needs approval, which the other tools must not get round.
        library = ["skills/**"] if "save_skill" in config.tools else []
        return Confinement(
            home=self.home,
            workspace=self.workspace,
            protect=(*config.protect, *library),
            sandbox=None if config.sandbox == "none" else config.sandbox,
            readable=tuple(self.home / "skills" / name for name in config.skills),
            hidden=tuple(path for path in self.other_workspaces if path != self.workspace),
        )

    @property
    def capacity(self) -> Capacity:
        if self.config.concurrency is None and (self.config.runs_commands or self.config.verify):
            return Capacity(1, exclusive=True)
        return Capacity(self.config.concurrency or DEFAULT_CONCURRENCY)
