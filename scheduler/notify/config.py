"""The keys of one item in a `notify` list, in an agent's file or in wakeful.toml."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from ...state.common.config_types import AnyCase, Many, Section, Variable

NotifyEvent = Literal["done", "failed", "stopped", "waiting", "cancelled", "skipped"]

DEFAULT_HOME_EVENTS: tuple[NotifyEvent, ...] = ("failed", "stopped", "waiting")
DEFAULT_AGENT_EVENTS: tuple[NotifyEvent, ...] = ("done", *DEFAULT_HOME_EVENTS)


def _split_words(value: object) -> object:
    """Accept `done, failed` or `done failed` in place of a list."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


class NotifyConfig(Section):
    url_env: Variable
    events: Annotated[Many[AnyCase[NotifyEvent]] | None, BeforeValidator(_split_words)] = None
    """The default is `DEFAULT_AGENT_EVENTS` in an agent's file and `DEFAULT_HOME_EVENTS` in wakeful.toml."""
    secret_env: Variable | None = None
