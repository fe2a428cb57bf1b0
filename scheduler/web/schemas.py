"""The bodies of the API's requests and responses. The class names are the names of the schemas in OpenAPI."""

from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model

from ..reports.types import EventReport, FileReport, RunReport

JsonObject = dict[str, Any]
"""The response model of a report that has no schema. FastAPI passes such a report on as it is."""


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
    status: str | None = Field(default=None, description="To resume: `stopped` or `failed`. To cancel: any other.")
    restored: bool = Field(default=False, description="Choose the runs that are held after a restore.")


class Rename(BaseModel, extra="forbid"):
    to: str


def _schema_of(name: str, report: type, **nested: Any) -> type[BaseModel]:
    """Make a response model from a report's type. It allows further keys, which the detailed reports have."""
    fields: dict[str, Any] = get_type_hints(report) | nested
    return create_model(name, __config__=ConfigDict(extra="allow"), **fields)


File = _schema_of("File", FileReport)
Run = _schema_of("Run", RunReport, files=list[File])
Event = _schema_of("Event", EventReport)


class Refusal(BaseModel):
    error: str
