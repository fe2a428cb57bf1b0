"""The keys of a `webhook` trigger in an agent file."""

from collections.abc import Iterator
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from ...state.common.config_types import Many, Place, Variable, lowered
from ...state.common.secrets import MissingSecretError, Secrets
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
    preloads_model = True

    webhook: Annotated[str, BeforeValidator(_scheme_name)]
    secret_env: Many[Variable] = Field(default_factory=list)

    @property
    def source(self) -> str:
        return " ".join([super().source, *sorted(self.secret_env)])

    def describe_event(self, home_zone: ZoneInfo) -> str:
        return f"On a {self.webhook} webhook"

    def problems(self, secrets: Secrets) -> Iterator[tuple[Place, str]]:
        place = ("secret_env",)
        if not self.secret_env:
            yield place, "a webhook needs `secret_env`, the variable that holds its secret"
        for name in self.secret_env:
            try:
                SCHEMES[self.webhook].key(secrets.get(name))
            except MissingSecretError as error:
                yield place, str(error)
            except ValueError as error:
                yield place, f"{name} {error}"
