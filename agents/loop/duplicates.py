"""Finding a call that one reply holds twice, as happens when a gateway copies it."""

from collections import Counter
from collections.abc import Mapping

from ...state.types import Effect
from ..definition import Agent
from ..tools.base import Tool
from ..tools.built_in import GROUPS
from .transcript import PendingCall

# These change nothing outside the home, and a second call leaves things as the first one did.
_HARMLESS_TWICE = {"sleep", "ask", "schedule", *GROUPS, *GROUPS["files"], *GROUPS["memory"]}


def find_original(
    calls: Mapping[str, PendingCall], call: PendingCall, tool: Tool, effect: Effect, agents: Mapping[str, Agent]
) -> PendingCall | None:
    """Return the earlier call in the same reply that this one copies, if running both could double an effect."""
    if len(calls) == 1 or not _could_double(tool, effect, agents):
        return None
    tool_calls = [other for other in calls.values() if other.tool_call]
    texts = [other.canonical() for other in tool_calls]
    own = tool_calls.index(call)
    earlier = [index for index in range(own) if texts[index] == texts[own]]
    if not earlier:
        return None
    # In the workspace, the same command before and after an edit is meant, unless the edit was copied too.
    counts = Counter(texts)
    if effect == "local" and any(counts[text] == 1 for text in texts[earlier[-1] + 1 : own]):
        return None
    return tool_calls[earlier[0]]


def _could_double(tool: Tool, effect: Effect, agents: Mapping[str, Agent]) -> bool:
    if effect != "idempotent":
        return effect != "read"
    if not tool.group.startswith("agent:"):  # Each call has a key of its own, so its receiver would take both.
        return tool.name not in _HARMLESS_TWICE
    # The same task twice is a way to get two opinions, unless the sub-agent can act. One that is being renamed may.
    subagent = agents.get(tool.group.removeprefix("agent:"))
    return not subagent or bool(subagent.config.then) or not _HARMLESS_TWICE.issuperset(subagent.config.tools)
