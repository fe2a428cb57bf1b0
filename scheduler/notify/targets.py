"""Turns the `notify` lists of a home into the subscriptions that the outbox stores."""

from typing import TYPE_CHECKING, NamedTuple

from ...state.outbox.subscriptions import EVERY_AGENT, Subscription
from ...state.types import MessageKind
from .config import DEFAULT_AGENT_EVENTS, DEFAULT_HOME_EVENTS

if TYPE_CHECKING:
    from ..home.loader import Home

_SIGNED_BY = " signed by "


class Target(NamedTuple):
    """Where a notification goes. Its `str` is what the outbox stores.

    It holds only the names of variables, so no URL is stored, and a corrected URL applies to pending messages too.
    """

    url_env: str
    secret_env: str | None = None

    def __str__(self) -> str:
        return _SIGNED_BY.join(filter(None, self))

    @classmethod
    def parse(cls, stored: str) -> "Target":
        return cls(*stored.split(_SIGNED_BY))


def subscriptions_of(home: "Home") -> set[Subscription]:
    agent_lists = [(name, definition.notify, DEFAULT_AGENT_EVENTS) for name, definition in home.agents.items()]
    subscriptions: set[Subscription] = set()
    for agent, configs, default_kinds in [(EVERY_AGENT, home.settings.notify, DEFAULT_HOME_EVENTS), *agent_lists]:
        for config in configs:
            target = Target(config.url_env, config.secret_env)
            kinds = default_kinds if config.events is None else config.events
            subscriptions.update(Subscription(agent, MessageKind(kind), str(target)) for kind in kinds)
            if MessageKind.FAILED in kinds:
                subscriptions.add(Subscription(agent, MessageKind.PROBLEM, str(target)))
    return subscriptions
