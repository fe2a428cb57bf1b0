"""The model that the agents call, with its own record of what it sold and of the calls that it dropped."""

import random
import re
import time
from collections import Counter
from typing import NamedTuple

from support.model_protocols import Request
from support.model_server import Step, calls, hang_up, say

TAG = re.compile(r"job (\w+) stage (\w+) sale (\d+)")
_JOB = re.compile(r'<event-(\w+)>|schedule fired: \{"id":"(\w+)"|Your task, from \S+\n(\w+)')
_SUBJECT = re.compile(r'"kind":"(watch)".*?"path":"([^"]+)"|"kind":"(every|cron)".*?"time":"([^"]+)"')
_PLANS = {"orders": ("look", "keep", "pay", "delegate", "refund", "finish"), "teller": ("refund", "finish")}
_ERRAND = ("pay", "finish")
_UNSAFE_STAGES = ("pay", "delegate", "refund")
_NO_SUBAGENT = re.compile(r"is not available|has taken \S+ away|There is no tool")
_PROBE_OUTPUT = 16


class Sale(NamedTuple):
    agent: str
    job: str
    turn: tuple[str, int]
    """The same for two requests that ask for the same step."""
    at: float


class HangUp(NamedTuple):
    """A call that the provider dropped without billing it."""

    outage: int
    process: str
    """The API key, which differs for each start of a daemon."""
    job: str | None
    """None for a probe."""
    at: float


class Provider:
    """A job is a run's event. An order goes through every kind of step; the other agents have one effect each."""

    def __init__(self, seed: int) -> None:
        self.sales: list[Sale] = []
        self.billed: Counter[str] = Counter()
        """Tokens by agent. A probe does not say whose it is, so probes are under `probe`."""
        self.probes_answered = 0
        self.hang_ups: list[HangUp] = []
        self.subjects: dict[str, tuple[str, str]] = {}
        """For each job that a file or a tick caused: the trigger's kind, and the path or the time."""
        self.undelegated: dict[str, float] = {}
        """When each order that had to do without its sub-agent was told so."""
        self.doubles_calls = False
        self._failure: Step | None = None
        self._outages = 0
        self._random = random.Random(seed)

    def begin_outage(self, failure: Step) -> None:
        self._outages += 1
        self._failure = failure

    def end_outage(self) -> None:
        self._failure = None

    def respond(self, request: Request) -> Step:
        is_probe = not request.tools and request.max_tokens == _PROBE_OUTPUT and "Are you there?" in request.text
        if failure := self._failure:
            if failure == hang_up():
                job = None if is_probe else _place(request)[1]
                self.hang_ups.append(HangUp(self._outages, request.headers["Authorization"], job, time.time()))
            step = failure
        else:
            step = self._answer_probe(request) if is_probe else self._sell(request)
        return step.but(delay=self._random.uniform(0, 0.04))

    def _answer_probe(self, request: Request) -> Step:
        usage = len(request.raw) // 4, 1
        self.probes_answered += 1
        self.billed["probe"] += sum(usage)
        return say("Yes", usage=usage)

    def _sell(self, request: Request) -> Step:
        agent, job, stage = _place(request)
        if subject := _SUBJECT.search(request.text):
            self.subjects[job] = (subject[1] or subject[3], subject[2] or subject[4])
        if any(map(_NO_SUBAGENT.search, _latest_results(request))):
            self.undelegated[job] = time.time()
        said = sum(message["role"] == "assistant" for message in request.messages)
        tag = f"job {job} stage {stage} sale {len(self.sales)}"
        self.sales.append(Sale(agent, job, (stage, said), time.time()))
        usage = len(request.raw) // 4, 100
        self.billed[agent] += sum(usage)
        if stage == "summary":
            return say(tag, usage=usage)
        copies = 2 if self.doubles_calls and stage in _UNSAFE_STAGES else 1
        return calls(*_calls(stage, job, request.tools) * copies).but(text=tag, usage=usage)


def _place(request: Request) -> tuple[str, str, str]:
    """Return the agent, its job, and the stage that comes next."""
    if not request.tools:
        return "orders", re.findall(r"job (\w+) page", request.text)[-1], "summary"
    agent, job = re.findall(r"You are (\w+)\.", request.system)[-1], "".join(_JOB.findall(request.text)[-1])
    plan = _PLANS.get(agent, _ERRAND)
    said = [message["content"] for message in request.messages if message["role"] == "assistant"]
    if not said:
        return agent, job, plan[f"job {job} stage summary" in request.text]
    last = TAG.findall(said[-1])[0][1]
    # Like a real model, it tries again when it is not told that a call worked.
    again = last == "finish" or any("outcome is unknown" in result for result in _latest_results(request))
    return agent, job, last if again else plan[plan.index(last) + 1]


def _latest_results(request: Request) -> list[str]:
    """Return the results of the calls in the model's last reply."""
    replies = [message for message in request.messages if message["role"] == "assistant"]
    return request.results[-len(replies[-1]["tool_calls"]) :] if replies else []


def _calls(stage: str, job: str, tools: list[str]) -> list[tuple[str, dict[str, object]]]:
    subagent = next((tool for tool in tools if tool.startswith("agent_")), "agent_helper")
    return {
        "look": [("look", {"job": job, "page": page}) for page in range(4)],  # Enough to need a summary.
        "keep": [
            ("remember", {"title": job, "text": "seen"}),
            ("put", {"job": job}),
            ("set_state", {"key": "last", "value": job}),
        ],
        "delegate": [(subagent, {"task": f"{job}x"})],
        "finish": [("finish", {"summary": f"did {job}"})],
    }.get(stage, [(stage, {"job": job})])
