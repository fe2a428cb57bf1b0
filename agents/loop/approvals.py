"""Approvals: what an entry of `approve` means, whether a call needs the owner's word, and asking for it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ...state.common.config_types import did_you_mean
from ...state.queue.entries import WaitEntry, describe_call
from ...state.types import Decision, Effect, WaitReason
from ..config import AgentConfig
from ..pinned import PinnedConfig
from ..tools.base import Arguments, Tool
from ..tools.built_in import GROUPS
from ..tools.config import split_spec

if TYPE_CHECKING:  # `wakeful check` needs only the rules.
    from ..tools.mcp.servers import McpServers
    from .recorder import Recorder
    from .transcript import PendingCall

THEN = "then"


class Rule(NamedTuple):
    """An entry of `approve`: a tool, a group or a pattern for an MCP server's tools, with or without `:write`."""

    text: str
    target: str
    writes_only: bool
    server: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        is_mcp = text.startswith("mcp:")
        target = re.sub(r"(?<!^mcp)[:/]write$" if is_mcp else ":write$", "", text)
        return cls(text, target, target != text, split_spec(target)[0] if is_mcp else None)

    async def covers(self, tool: Tool, effect: Effect, mcp: McpServers) -> bool:
        if self.text in (tool.name, tool.group):
            return True
        if self.writes_only and effect == "read":
            return False
        if self.target in (tool.name, tool.group):
            return True
        if tool.group != f"mcp:{self.server}":
            return False
        # Names are compared, because the server may have been listed anew since the tool was found.
        return tool.name in [picked.name for picked in await mcp.pick(self.target)]


def rule_problem(text: str, config: AgentConfig) -> str | None:
    """Return why an entry of `approve` would guard nothing, if it would."""
    rule, targets = Rule.parse(text), set(config.tools) - {"finish"}
    for group, members in GROUPS.items():
        if group in config.tools:
            targets.update(members)
        elif targets.intersection(members):
            targets.add(group)
    valid = {*targets, *(f"{target}:write" for target in targets), *([THEN] if config.then else [])}
    if text in valid or rule.server in {Rule.parse(entry).server for entry in config.tools} - {None}:
        return None
    return f"approve: {text!r} matches none of this agent's tools, so it would guard nothing{did_you_mean(text, valid)}"


class Approvals:
    """The rules are those that the run began with and those of the file now, so an edit can only add to them."""

    def __init__(self, recorder: Recorder, pinned: PinnedConfig, live: AgentConfig) -> None:
        self._recorder = recorder
        self._timeout = pinned.approval_timeout
        self._rules = [Rule.parse(text) for text in (*(pinned.approve or ()), *(live.approve or ()))]

    async def request_for(
        self, call: PendingCall, tool: Tool, effect: Effect, arguments: Arguments, mcp: McpServers
    ) -> str | None:
        """Return what the owner must approve before this tool call runs, if anything."""
        if effect != "read" and tool.name in self._recorder.transcript.checkpoint.unknown_outcome_tools:
            return f"{describe_call(tool.name, arguments)}, although an earlier call of it may have taken effect"
        if tool.approve or _was_asked(call):
            return describe_call(tool.name, arguments)
        for rule in self._rules:
            if await rule.covers(tool, effect, mcp):
                return describe_call(tool.name, arguments)
        return None

    def request_for_then(self, call: PendingCall, command: str) -> str | None:
        if call.intent:
            return f"then: {command} again, although it was cut off and may have taken effect"
        return f"then: {command}" if _was_asked(call) or any(rule.text == THEN for rule in self._rules) else None

    def ask(self, call: PendingCall, request: str, tool: str, arguments: dict[str, Any]) -> str | None:
        """Suspend the run until the owner decides. Return None if approved, and else the refusal for the model."""
        until = self._recorder.now() + self._timeout
        wait = WaitEntry(reason=WaitReason.APPROVAL, text=request, until=until, tool=tool, arguments=arguments)
        answer = self._recorder.await_answer(call, wait)
        if answer.verdict == Decision.APPROVED:
            return None
        if answer.verdict == Decision.EXPIRED:
            return "Denied: the owner did not answer in time."
        return f"Denied by the owner. {self._recorder.voices.owner(answer.text)}".strip()


def _was_asked(call: PendingCall) -> bool:
    """A call that was put to the owner keeps needing the answer, even if its rule has since been removed."""
    return WaitReason.APPROVAL in call.answers or bool(call.wait and call.wait.reason == WaitReason.APPROVAL)
