"""The keys of a `webhook` trigger in an agent file."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from ...state.common.config_types import Many, Variable, lowered
from ..base import Trigger
from .signatures import SCHEMES


def _scheme_name(value: object) -> str:
    name = lowered(value)
    if isinstance(name, str) and name in SCHEMES:
        return name
    *others, last = map(repr, SCHEMES)
    raise ValueError(f"{name!r:.60} is not one of {', '.join(others)} or {last}")


class WebhookTrigger(Trigger):
    kind = "webhook"
    webhook: Annotated[str, BeforeValidator(_scheme_name)]
    secret_env: Many[Variable] = Field(default_factory=list)
