"""The two ways out of the loop: the run waits, or it ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...state.db.transaction import Change
from ...state.queue.entries import WaitEntry
from ...state.queue.run_files import RunFile
from ...state.queue.runs import Ending
from ...state.types import EndReason, RunStatus


@dataclass(slots=True)
class Wait:
    entry: WaitEntry
    recorded: bool = False
    """Whether the journal already has the entry, because the run woke and must go on waiting."""
    on_commit: Change | None = None
    """A transaction that commits with the wait, such as the creation of a sub-agent's run."""
    has_timer: bool = True
    """Whether the run wakes by itself at the entry's `until`, if that is set."""


class Suspend(BaseException):
    """The run waits. Like `EndRun`, this is no `Exception`, so that no handler of a tool's errors catches it."""

    def __init__(self, *waits: Wait) -> None:
        self.waits = waits


class EndRun(BaseException):
    def __init__(
        self,
        status: RunStatus,
        reason: EndReason | None = None,
        detail: str | None = None,
        *,
        result: str | None = None,
        output: Any = None,
        files: Sequence[RunFile] = (),
    ) -> None:
        self.ending = Ending(status, reason, detail, result, output, files=files)
