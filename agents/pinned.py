"""The keys of an agent's file that a run keeps from its start, however the file changes later."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from ..state.stored import Stored, key
from .config import AgentConfig, critic_of


class Pace(Stored):
    steps: Annotated[int, key("steps")]
    rest: Annotated[float, key("rest")]


class PinnedConfig(Stored):
    """What an agent may reach is not here: its workspace, sandbox and network always follow the file as it is now.

    These defaults are part of the stored format. They do not follow the defaults of an agent's file.
    """

    model: Annotated[list[str], key("model")] = Field(default_factory=list)
    model_settings: Annotated[dict[str, Any], key("model_settings")] = Field(default_factory=dict)
    history: Annotated[Literal["fresh", "keep"], key("history")] = "fresh"
    tools: Annotated[list[str], key("tools")] = Field(default_factory=lambda: ["files", "memory"])
    hosted_tools: Annotated[list[str], key("hosted_tools")] = Field(default_factory=list)
    approve: Annotated[list[str] | None, key("approve")] = None
    approval_timeout: Annotated[float, key("approval_timeout")] = 3 * 86400
    stretch: Annotated[Pace | None, key("stretch")] = None
    plan: Annotated[bool | Literal["approve"], key("plan")] = False
    reflect: Annotated[bool, key("reflect")] = False
    verify: Annotated[str | None, key("verify")] = None
    verify_timeout: Annotated[float, key("verify_timeout")] = 300
    output: Annotated[dict[str, Any] | None, key("output")] = None
    then: Annotated[str | None, key("then")] = None
    then_timeout: Annotated[float, key("then_timeout")] = 300

    @classmethod
    def of(cls, config: AgentConfig) -> Self:
        return cls.model_validate({name: getattr(config, name) for name in cls.model_fields}, from_attributes=True)

    @property
    def critic(self) -> str | None:
        return critic_of(self.verify)
