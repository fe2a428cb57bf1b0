"""The run, as one tool call may use it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...state.common.clock import iso
from ...state.common.formatting import spell_duration
from ...state.common.text import encode
from ...state.db.transaction import Row, Tx
from ...state.queue import inbox, journal, runs
from ...state.queue.inbox import Arrival, event_data
from ...state.triggers import watched_files
from ..definition import Agent
from ..prompt import event_text, token_limits
from ..tools.base import ToolError
from . import budget
from .stretch import Change, Stretch, Wait
from .transcript import PendingCall

DEEPEST = 3


class CallHarness:
    def __init__(self, stretch: Stretch, task: PendingCall) -> None:
        self._stretch = stretch
        self._task = task
        self.staged: list[Change] = []

    @property
    def run(self) -> Row:
        return self._stretch.run

    @property
    def page_size(self) -> int:
        return token_limits.page_size(self._stretch)

    def secret(self, name: str) -> str:
        return self._stretch.runtime.secrets.get(name)

    def scrub(self, text: str) -> str:
        return self._stretch.scrub(text)

    def stage(self, change: Callable[..., Any], /, *args: Any) -> None:
        self.staged.append(lambda tx: change(tx, *args))

    async def announce_write(self, path: Path, digest: str) -> None:
        await self._stretch.runtime.store.write(
            watched_files.record_agent_write, self.run.agent, str(path), digest, self.run.depth
        )

    async def stored_result(self, path: str) -> str | None:
        name = path.removeprefix("result:").strip()
        if place := re.fullmatch(r"(\d{1,18})-(\d{1,9})", name):
            return await self._stretch.runtime.store.read(journal.whole_result, self.run, *map(int, place.groups()))
        return await event_text.whole(self._stretch, name)

    def sleep(self, seconds: float) -> str:
        stretch, zone = self._stretch, self._stretch.runtime.zone
        until = stretch.now() + seconds
        stretch.answer_to(
            self._task, Wait("sleep", f"sleeps {spell_duration(seconds)}, until {iso(until, zone)}", until)
        )
        return f"You slept. It is now {iso(stretch.now(), zone)}."

    def ask(self, question: str) -> str:
        answer = self._stretch.answer_to(self._task, Wait("question", question))
        if answer["verdict"] == "denied":
            raise ToolError(f"The owner will not answer. {answer.get('text', '')}")
        if event := answer.get("event"):
            return f"The next event of this thread came as the answer.\n{event_text.fenced(event, encode(event))}"
        return f"The owner answers: {answer.get('text', '')}"

    def delegate(self, agent: str, task: str) -> str:
        answer = self.consult(agent, task)
        if answer["verdict"] != "done":
            raise ToolError(f"{agent} did not finish ({answer['verdict']}): {answer['text']}")
        output = answer.get("output")
        return answer["text"] if output is None else f"{answer['text']}\n{encode(output)}"

    def consult(self, agent: str, task: str, *, as_critic: bool = False) -> dict[str, Any]:
        """How another agent's run for this task ended."""
        stretch, run = self._stretch, self.run
        lineage = [[run.number, run.agent], *stretch.options.get("lineage", [])]
        if not self._task.answers.get("subagent"):
            if agent not in stretch.runtime.agents:
                raise ToolError(f"The agent {agent} is not available.")
            if len(lineage) > DEEPEST + as_critic:
                raise ToolError(f"Sub-agents go only {DEEPEST} deep. Do this yourself.")
        trigger = f"agent:{run.agent}"
        data = event_data("subagent", trigger, stretch.now(), body=task)
        daily = budget.daily_limits(stretch)
        options = {"call": self._task.key, "lineage": lineage, "daily": daily, "critic": as_critic}
        arrival = Arrival(agent, trigger, data, thread=data["id"], depth=run.depth, options=options, parent=run.id)

        circular = _can_reach(stretch.runtime.agents, agent, {ancestor for _, ancestor in lineage})

        def start(tx: Tx) -> None:
            child = inbox.accept(tx, arrival).run_id
            if child and circular:
                runs.admit(tx, child)

        return stretch.answer_to(self._task, Wait("subagent", f"waits for {agent}", start=start))


def _can_reach(agents: Mapping[str, Agent], start: str, wanted: set[str]) -> bool:
    """Whether the agent is one of those wanted, or can call one, however indirectly."""
    reached = [start]
    for name in reached:
        if name in agents:
            reached += [called for called in agents[name].config.called_agents if called not in reached]
    return not wanted.isdisjoint(reached)
