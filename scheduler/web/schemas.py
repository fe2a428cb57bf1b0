"""What the API takes, and the fields of its answers that OpenAPI promises."""

from typing import Any

from pydantic import BaseModel, Field


class Start(BaseModel, extra="forbid"):
    text: str | None = None
    event: Any = Field(default=None, description="As the file of `wakeful run --event`.")
    trigger: str | None = Field(default=None, description="Use this trigger's `when` and `prompt`.")
    dry_run: bool = False


class Approval(BaseModel, extra="forbid"):
    call: str | None = Field(
        default=None, description="Decide only if the run still waits for this call: its `request.call`."
    )


class Denial(Approval):
    text: str = ""


class Answer(Approval):
    text: str


class Selection(BaseModel, extra="forbid"):
    agent: str | None = None
    status: str | None = Field(default=None, description="`stopped` or `failed`")


class Run(BaseModel, extra="allow"):
    id: str
    number: int
    agent: str
    status: str
    reason: str | None
    result: str | None
    steps: int
    tokens: int
    usd: float


class Event(BaseModel, extra="allow"):
    id: str
    number: int
    agent: str
    fate: str
    reason: str | None
    run_id: str | None


class Refusal(BaseModel):
    error: str
