"""The keys of an agent file that say how the agent works."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..state.common.config_types import AnyCase, Count, Duration, Many, Money, Section, listed, lowered
from .tools.config import HostRule, SandboxConfig

DEFAULT_TOOLS = ("files", "memory")
DEFAULT_CONCURRENCY = 8


class DailyBudget(Section):
    """The daily limits of all agents together."""

    daily_usd: Money = 25
    daily_tokens: Count = 50_000_000


class Budget(Section):
    steps: Count = 20
    tokens: Count = 500_000
    usd: Money = 1
    time: Duration = 600
    daily_usd: Money = 10
    daily_tokens: Count = 10_000_000


class StretchConfig(Section):
    steps: Count
    rest: Duration


class NamedNotes(Section):
    book: str


def _sandbox(value: Any) -> Any:
    if lowered(value) == "none":
        return "none"
    if not isinstance(value, dict | SandboxConfig):
        raise ValueError("write `none`, or a mapping such as {network: true}")
    return SandboxConfig.model_validate(value)


def _notes(value: Any) -> Any:
    if isinstance(value, dict | NamedNotes):
        return NamedNotes.model_validate(value)
    if lowered(value) not in ("thread", "shared"):
        raise ValueError("write `thread`, `shared` or {book: NAME}")
    return lowered(value)


def _plan(value: Any) -> Any:
    spellings = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "approve": "approve"}
    if (word := lowered(str(value))) not in spellings:
        raise ValueError("write true, false or approve")
    return spellings[word]


def _names(value: Any) -> Any:
    """Accept `files, memory` as a list."""
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else listed(value)


def _entry(value: Any) -> Any:
    """Accept `mcp: git`, which YAML reads as a mapping because of the space."""
    if isinstance(value, dict) and len(value) == 1:
        [(kind, name)] = value.items()
        value = f"{kind}:{name}" if isinstance(name, str) else value
    return re.sub(r":\s+", ":", value.strip()) if isinstance(value, str) else value


def critic_of(verify: str | None) -> str | None:
    """Return the agent that `verify` names, or None if it is a command."""
    return verify.removeprefix("agent:").strip() if verify and verify.startswith("agent:") else None


ListedName = Annotated[str, BeforeValidator(_entry)]
ListedNames = Annotated[list[ListedName], BeforeValidator(_names)]
_DEFAULT_SANDBOX = SandboxConfig()


class AgentConfig(Section):
    description: str = ""
    enabled: bool = True
    model: Many[str] = Field(default_factory=list)
    model_settings: dict[str, Any] = Field(default_factory=dict)
    concurrency: Count | None = None
    history: AnyCase[Literal["fresh", "keep"]] = "fresh"
    notes: Annotated[Literal["thread", "shared"] | NamedNotes, BeforeValidator(_notes)] = "thread"
    tools: ListedNames = Field(default_factory=lambda: list(DEFAULT_TOOLS))
    hosted_tools: Many[AnyCase[Literal["web_search", "code_execution"]]] = Field(default_factory=list)
    approve: ListedNames | None = None
    approval_timeout: Duration = 3 * 86400
    network: Many[HostRule] = Field(default_factory=list)
    workspace: str | None = None
    protect: Many[str] = Field(default_factory=list)
    sandbox: Annotated[SandboxConfig | Literal["none"], BeforeValidator(_sandbox)] = Field(
        default_factory=lambda: _DEFAULT_SANDBOX
    )
    budget: Budget = Budget()
    stretch: StretchConfig | None = None
    plan: Annotated[bool | Literal["approve"], BeforeValidator(_plan)] = False
    reflect: bool = False
    verify: str | None = None
    verify_timeout: Duration = 300
    output: dict[str, Any] | None = None
    then: str | None = None
    then_timeout: Duration = 300
    skills: ListedNames = Field(default_factory=list)
    knowledge: Many[str] = Field(default_factory=list)

    @property
    def critic(self) -> str | None:
        return critic_of(self.verify)

    @property
    def called_agents(self) -> list[str]:
        """The names of the agent's sub-agents and of its critic."""
        subagents = [entry.removeprefix("agent:") for entry in self.tools if entry.startswith("agent:")]
        return [*subagents, self.critic] if self.critic else subagents

    @property
    def runs_commands(self) -> bool:
        return "shell" in self.tools or bool(self.verify and not self.critic)
