"""From the `notify` lists of a home to the subscriptions that the outbox keeps."""

from typing import TYPE_CHECKING, NamedTuple

from ...state.outbox.messages import EVERY_AGENT
from .config import AGENT_EVENTS, HOME_EVENTS

if TYPE_CHECKING:
    from ..home.loader import Home

Subscription = tuple[str, str, str]
"""An agent, the kind of message, and its target."""

_SIGNED_BY = " signed by "


class Target(NamedTuple):
    """The names of variables, so that no URL is stored and a corrected one applies to messages that wait."""

    url_env: str
    secret_env: str | None = None

    def __str__(self) -> str:
        return _SIGNED_BY.join(filter(None, self))

    @classmethod
    def parse(cls, stored: str) -> "Target":
        return cls(*stored.split(_SIGNED_BY))


def subscriptions_of(home: "Home") -> set[Subscription]:
    lists = [(name, definition.notify, AGENT_EVENTS) for name, definition in home.agents.items()]
    found: set[Subscription] = set()
    for agent, configs, default in [(EVERY_AGENT, home.settings.notify, HOME_EVENTS), *lists]:
        for config in configs:
            target = Target(config.url_env, config.secret_env)
            for variable in filter(None, target):
                home.secrets.find(variable)  # From now on its value is redacted everywhere.
            kinds = default if config.events is None else config.events
            found.update((agent, kind, str(target)) for kind in kinds)
            if "failed" in kinds:
                found.add((agent, "problem", str(target)))
    return found
