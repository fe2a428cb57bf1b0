"""One claimed run while it is awake: its journal, its clock, and the ways in which a stretch ends."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...state.common.formatting import spell_duration
from ...state.common.text import decode
from ...state.db.transaction import Row, Tx
from ...state.outbox import alerts
from ...state.queue import inbox, journal, runs
from ...state.queue.journal import Line
from ...state.queue.runs import Ending
from ...state.types import NEEDS_OWNER
from ..config import AgentConfig, Budget
from ..definition import Agent
from ..prompt import snapshot
from ..prompt.snapshot import Snapshot
from ..runtime import Runtime
from .transcript import PendingCall, Transcript

Change = Callable[[Tx], Any]
# A commit that takes longer than this met an outage, or the process was frozen.
SLOW_COMMIT = 1.0


@dataclass(slots=True)
class Wait:
    reason: str
    text: str
    until: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    start: Change | None = None
    """Commits with the wait, such as the creation of the sub-agent's run."""
    recorded: bool = False


class Suspend(BaseException):
    """The run waits. Like `Ended`, it is no `Exception`, so that no handler of a tool's errors catches it."""

    def __init__(self, *waits: Wait) -> None:
        self.waits = waits


class EndRun(BaseException):
    def __init__(self, status: str, reason: str | None = None, detail: str | None = None, **rest: Any) -> None:
        self.ending = Ending(status, reason, detail, **rest)


class Stretch:
    def __init__(self, runtime: Runtime, run: Row, agent: Agent) -> None:
        self.runtime = runtime
        self.run = run
        self.agent = agent
        """As it is defined now, which decides what may be called. All else follows `config`."""
        self.options: dict[str, Any] = decode(run.options)
        self.transcript = Transcript()
        self.events: list[dict[str, Any]] = []
        self.setup: Snapshot | None = None
        self.steps: int = run.steps
        self.position: int = run.length
        self.closing = False
        """Its last commit is on the way."""
        self._lines: list[Line] = []
        self._changes: list[Change] = []
        self._woke = time.monotonic()

    @property
    def config(self) -> AgentConfig:
        """The definition that the run began with."""
        return self.setup.config if self.setup else self.agent.config

    @property
    def allowance(self) -> dict[str, Any]:
        return self.transcript.carried.allowance or {}

    @cached_property
    def budget(self) -> Budget:
        return Budget.model_validate(self.allowance.get("budget", {}))

    @property
    def seconds(self) -> float:
        return self.run.seconds + time.monotonic() - self._woke

    @property
    def event(self) -> dict[str, Any]:
        """As tools and commands see it: the latest, with the whole batch and the pre-check's output."""
        event = dict(self.events[-1]) if self.events else {}
        if len(self.events) > 1:
            event["batch"] = self.events
        if check := self.transcript.check:
            event["check"] = {"output": check.get("output", ""), "previous": check.get("previous")}
        return event

    def now(self) -> float:
        return self.runtime.store.clock.now()

    def scrub(self, text: str) -> str:
        return self.runtime.secrets.scrub(text)

    async def restore(self) -> None:
        earlier, lines, self.events = await self.runtime.store.read(_stored, self.run)
        self.transcript.continue_from(earlier)
        for line in lines:
            self.transcript.apply(line)
        if self.transcript.setup:
            self.setup = await snapshot.stored(self.runtime.store, self.transcript.setup)

    def record(self, kind: str, **body: Any) -> None:
        """Add an entry to the journal. It counts at once, and is written by the next commit."""
        filled = {name: value for name, value in body.items() if value not in (None, "", [], {}) and value is not False}
        line = Line(self.position, self.now(), kind, filled)
        self.position += 1
        self._lines.append(line)
        self.transcript.apply(line)

    def stage(self, change: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Add a transaction to the next commit."""
        self._changes.append(lambda tx: change(tx, *args, **kwargs))

    def warn(self, cause: str, text: str) -> None:
        """Tell the owner, once a run for each cause."""
        if cause not in self.transcript.carried.warned:
            self.record("warning", cause=cause, text=text)
            if not self.options.get("dry_run"):
                self.stage(alerts.announce, self.run.agent, "problem", run_id=self.run.id, cause=cause, detail=text)

    async def commit(self, last: Change | None = None) -> Any:
        """Write what was recorded and staged, then `last`, as one transaction under the run's lease."""
        lines, changes, self._lines, self._changes = self._lines, self._changes, [], []
        steps, seconds, began = self.steps, self.seconds, time.monotonic()

        def write(tx: Tx) -> Any:
            journal.extend(tx, self.run, lines, steps=steps, seconds=seconds)
            for change in changes:
                change(tx)
            return last(tx) if last else None

        result = await self.runtime.store.write(write)
        if (taken := time.monotonic() - began) > SLOW_COMMIT:
            self.refund(taken)
        self.runtime.observe(self.run, lines)
        return result

    async def commit_before_effect(self, last: Change | None = None) -> Any:
        """Return only on a fresh proof of the lease, since a node that was frozen may have lost it meanwhile."""
        began = time.monotonic()
        result = await self.commit(last)
        while time.monotonic() - began >= 5 * SLOW_COMMIT:
            began = time.monotonic()
            await self.commit()
        return result

    @contextlib.asynccontextmanager
    async def on_the_clock(self) -> AsyncIterator[None]:
        """Cut into what runs inside when the run's time is up."""
        limit = asyncio.timeout(self.check_time())
        try:
            async with limit:
                yield
        except TimeoutError:
            if limit.expired():
                raise self._out_of_time() from None
            raise

    def check_time(self) -> float:
        """The seconds left, if there are any."""
        left = self.budget.time - (self.seconds - self.allowance.get("seconds", 0))
        if left <= 0:
            raise self._out_of_time()
        return left

    def _out_of_time(self) -> EndRun:
        return EndRun("stopped", "time", f"it reached its limit of {spell_duration(self.budget.time)} awake")

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.refund(time.monotonic() - began)

    def refund(self, seconds: float) -> None:
        """Time that was lost to a provider or to the database is not the run's."""
        self._woke += seconds

    def answer_to(self, task: PendingCall, wait: Wait) -> dict[str, Any]:
        """The answer that ended this wait. Until there is one, the run goes dormant."""
        if wait.reason not in task.answers and task.wait and task.wait["reason"] == wait.reason:
            until = task.wait.get("until")
            if until is None or until > self.now():
                raise Suspend(Wait(wait.reason, wait.text, until, recorded=True))
            self.record("answer", call=task.key, by="clock", verdict="expired")
        if wait.reason not in task.answers:
            wait.details["call"] = task.key
            raise Suspend(wait)
        return task.answers[wait.reason]

    def approval(self, task: PendingCall, text: str, **details: Any) -> str | None:
        """None once the owner has approved; else the refusal, in words for the model."""
        wait = Wait("approval", text, self.now() + self.config.approval_timeout, details)
        answer = self.answer_to(task, wait)
        if answer["verdict"] == "expired":
            return "Denied: the owner did not answer in time."
        return None if answer["verdict"] == "approved" else f"Denied by the owner. {answer.get('text', '')}".strip()

    async def park(self, waits: tuple[Wait, ...]) -> None:
        for wait in waits:
            if not wait.recorded:
                self.record("wait", reason=wait.reason, text=wait.text, until=wait.until, **wait.details)
            if wait.start:
                self.stage(wait.start)
        first, self.closing = waits[0], True
        tell = first.reason in NEEDS_OWNER and not first.recorded and not self.options.get("dry_run")
        text = "; ".join(dict.fromkeys(wait.text for wait in waits))
        await self.commit(lambda tx: runs.park(tx, self.run, first.reason, text, first.until, tell=tell))

    async def end(self, ending: Ending) -> None:
        ending.correction, self.closing = self.transcript.carried.correction, True
        await self.commit(lambda tx: runs.end(tx, self.run, ending))
        body = {"status": ending.status, "reason": ending.reason}
        self.runtime.observe(self.run, [Line(self.position, self.now(), "end", body)])


def _stored(tx: Tx, run: Row) -> tuple[list[list[Line]], list[Line], list[dict[str, Any]]]:
    lines = journal.read(tx, run.number, run.prompt_at) if run.length else []
    first = lines[0].body if lines and lines[0].kind == "prompt" else {}
    if (checked_at := first.get("carried", {}).get("checked_at")) is not None:
        lines = journal.read(tx, run.number, checked_at, checked_at + 1) + lines
    return journal.read_earlier(tx, first.get("after")), lines, inbox.events_of(tx, run.id)
