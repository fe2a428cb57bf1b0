"""The keys of an agent file that say how the agent works."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..state.values import AnyCase, Count, Duration, Many, Money, Section, lowered
from .tools.config import HostRule, SandboxConfig

DEFAULT_TOOLS = ("files", "memory")
DEFAULT_CONCURRENCY = 8


class DailyBudget(Section):
    """For all agents together."""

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


class Book(Section):
    book: str


def _sandbox(value: Any) -> Any:
    if lowered(value) == "none":
        return "none"
    if not isinstance(value, dict | SandboxConfig):
        raise ValueError("write `none`, or a mapping such as {network: true}")
    return value


class AgentConfig(Section):
    description: str = ""
    enabled: bool = True
    model: Many[str] = Field(default_factory=list)
    model_settings: dict[str, Any] = Field(default_factory=dict)
    concurrency: Count | None = None
    history: AnyCase[Literal["fresh", "keep"]] = "fresh"
    notes: AnyCase[Literal["thread", "shared"] | Book] = "thread"
    tools: Many[str] = Field(default_factory=lambda: list(DEFAULT_TOOLS))
    hosted_tools: Many[AnyCase[Literal["web_search", "code_execution"]]] = Field(default_factory=list)
    approve: Many[str] | None = None
    approval_timeout: Duration = 3 * 86400
    network: Many[HostRule] = Field(default_factory=list)
    workspace: str | None = None
    protect: Many[str] = Field(default_factory=list)
    sandbox: Annotated[SandboxConfig | Literal["none"], BeforeValidator(_sandbox)] = SandboxConfig()
    budget: Budget = Budget()
    stretch: StretchConfig | None = None
    plan: AnyCase[bool | Literal["approve"]] = False
    reflect: bool = False
    verify: str | None = None
    verify_timeout: Duration = 300
    output: dict[str, Any] | None = None
    then: str | None = None
    then_timeout: Duration = 300
    skills: Many[str] = Field(default_factory=list)
    knowledge: Many[str] = Field(default_factory=list)

    @property
    def critic(self) -> str | None:
        """The agent that stands as the verifier."""
        return self.verify.removeprefix("agent:").strip() if self.verify and self.verify.startswith("agent:") else None

    @property
    def runs_commands(self) -> bool:
        return "shell" in self.tools or bool(self.verify and not self.critic)
