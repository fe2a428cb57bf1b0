"""Turns the `notify` lists of a home into the subscriptions that the outbox stores."""

from typing import TYPE_CHECKING

from ...state.outbox.config import DEFAULT_AGENT_EVENTS, DEFAULT_HOME_EVENTS, routes_of
from ...state.outbox.subscriptions import EVERY_AGENT, Subscription

if TYPE_CHECKING:
    from ..home.loader import Home


def subscriptions_of(home: "Home") -> set[Subscription]:
    """A trigger's list needs none, because each of its runs carries it."""
    agent_lists = [(name, definition.notify, DEFAULT_AGENT_EVENTS) for name, definition in home.agents.items()]
    return {
        Subscription(agent, *route)
        for agent, configs, default_events in [(EVERY_AGENT, home.settings.notify, DEFAULT_HOME_EVENTS), *agent_lists]
        for route in routes_of(configs, default_events)
    }
