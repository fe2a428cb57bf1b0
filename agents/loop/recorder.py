"""A stretch's writes: journal entries and other changes, gathered and committed together under the run's lease."""

import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from ...state.db.store import Store
from ...state.db.transaction import Change, Tx
from ...state.queue import journal, runs
from ...state.queue.entries import BY_CLOCK, AnswerEntry, EndEntry, JournalEntry, WaitEntry, WarningEntry
from ...state.queue.quotes import Limit
from ...state.queue.runs import Ending
from ...state.rows import RunRow
from ...state.types import NEEDS_OWNER, Decision, MessageKind
from ..prompt.voices import Voices
from .timer import Timer
from .transcript import PendingCall, Transcript
from .waits import Suspend, Wait

P = ParamSpec("P")
T = TypeVar("T")
Observer = Callable[[RunRow, list[JournalEntry]], None]

# A commit that takes longer than this met an outage, or the process was frozen.
SLOW_COMMIT = 1.0


class Recorder:
    def __init__(self, store: Store, run: RunRow, timer: Timer, observe: Observer, *, notifies: bool) -> None:
        self.run = run
        self.transcript = Transcript()
        self.steps = run.steps
        self.position = run.length
        """The position that the next entry gets."""
        self.budget_left = Limit(run.max_tokens - run.tokens, run.max_nanos - run.nanos, run.default_tokens)
        """What the run's own budget has left. The ledger enforces it; this only tells when it is near."""
        self.closing = False
        """Whether the stretch's last commit is on its way."""
        self.timer = timer
        self._store, self._observe, self._notifies = store, observe, notifies
        self._entries: list[JournalEntry] = []
        self._changes: list[Change] = []

    @property
    def voices(self) -> Voices:
        return Voices(self.transcript.checkpoint.voice_tag)

    def now(self) -> float:
        return self._store.clock.now()

    def record(self, entry: JournalEntry) -> None:
        """Add an entry to the journal. The transcript has it at once, and the next commit writes it."""
        entry.position, entry.at = self.position, self.now()
        self.position += 1
        self._entries.append(entry)
        self.transcript.apply(entry)

    def stage(self, change: Callable[Concatenate[Tx, P], Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Add a transaction to the next commit."""
        self._changes.append(lambda tx: change(tx, *args, **kwargs))

    def warn(self, cause: str, text: str) -> None:
        """Record a warning and notify the owner, once in a run for each cause."""
        if cause in self.transcript.checkpoint.warned_causes:
            return
        self.record(WarningEntry(cause=cause, text=text))
        if self._notifies:
            self.stage(runs.announce, self.run, MessageKind.PROBLEM, cause, text)

    @overload
    async def commit(self) -> None: ...
    @overload
    async def commit(self, last: Callable[[Tx], T]) -> T: ...
    async def commit(self, last: Change = lambda tx: None) -> Any:
        """Write what was recorded and staged, then `last`, as one transaction. Return what `last` returns."""
        entries, changes, self._entries, self._changes = self._entries, self._changes, [], []
        steps, seconds, began = self.steps, self.timer.seconds, time.monotonic()

        def write(tx: Tx) -> Any:
            journal.extend(tx, self.run, entries, steps=steps, seconds=seconds)
            for change in changes:
                change(tx)
            return last(tx)

        result = await self._store.write(write)
        if (taken := time.monotonic() - began) > SLOW_COMMIT:
            self.timer.refund(taken)
        self._observe(self.run, entries)
        return result

    async def commit_before_effect(self, last: Callable[[Tx], T] = lambda tx: None) -> T:
        """Commit, and return only on a fresh proof of the lease, which a frozen node may have lost meanwhile."""
        began = time.monotonic()
        result = await self.commit(last)
        while time.monotonic() - began >= 5 * SLOW_COMMIT:
            began = time.monotonic()
            await self.commit()
        return result

    def await_answer(self, call: PendingCall, wait: WaitEntry, on_commit: Change | None = None) -> AnswerEntry:
        """Return the answer that ended the call's wait. While there is none, this suspends the run."""
        if wait.reason not in call.answers and call.wait and call.wait.reason == wait.reason:
            if call.wait.until is None or call.wait.until > self.now():
                raise Suspend(Wait(call.wait, recorded=True))
            self.record(AnswerEntry(call=call.name, by=BY_CLOCK, verdict=Decision.EXPIRED))
        if wait.reason not in call.answers:
            wait.call = call.name
            raise Suspend(Wait(wait, on_commit=on_commit))
        return call.answers[wait.reason]

    async def suspend(self, waits: tuple[Wait, ...]) -> None:
        for wait in waits:
            if not wait.recorded:
                self.record(wait.entry)
            if wait.on_commit:
                self.stage(wait.on_commit)
        first, self.closing = waits[0].entry, True
        notify = self._notifies and first.reason in NEEDS_OWNER and not waits[0].recorded
        until = first.until if waits[0].has_timer else None
        detail = "; ".join(dict.fromkeys(wait.entry.text for wait in waits))
        await self.commit(lambda tx: runs.suspend(tx, self.run, first.reason, detail, until, notify=notify))

    async def end(self, ending: Ending) -> None:
        ending.correction, self.closing = self.transcript.checkpoint.correction, True
        await self.commit(lambda tx: runs.end(tx, self.run, ending))
        # `runs.end` wrote this entry, so no commit has shown it to the observer.
        entry = EndEntry(position=self.position, at=self.now(), status=ending.status, reason=ending.reason, detail=None)
        self._observe(self.run, [entry])
