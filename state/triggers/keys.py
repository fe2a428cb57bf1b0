"""The key under which a trigger's state is stored."""

from typing import NamedTuple


class TriggerKey(NamedTuple):
    agent: str
    trigger: str
    """The trigger's identity, which is unique within its agent."""


FOLLOWER_PREFIX = "after:"
"""An agent that has an `after` trigger is the outbox target with this prefix and its name."""
