"""One item of a `notify` list, in an agent's file or in wakeful.toml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ...state.common.config_types import AnyCase, Many, Section, Variable

Event = Literal["done", "failed", "stopped", "waiting", "cancelled", "skipped"]

HOME_EVENTS: tuple[Event, ...] = ("failed", "stopped", "waiting")
AGENT_EVENTS: tuple[Event, ...] = ("done", *HOME_EVENTS)


def _words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class NotifyConfig(Section):
    url_env: Variable
    events: Annotated[Many[AnyCase[Event]] | None, BeforeValidator(_words)] = None
    """None stands for `AGENT_EVENTS` in an agent's file and for `HOME_EVENTS` in wakeful.toml."""
    secret_env: Variable | None = None
