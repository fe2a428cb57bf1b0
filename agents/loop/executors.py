"""How far a run acts on the world: wholly, not at all in a dry run, or with canned results in a test case."""

from typing import NamedTuple

from ...state.queue.entries import Checkpoint
from ...state.queue.options import RunOptions
from ...state.types import Effect


class Substitute(NamedTuple):
    """What the model is told of a call that is not run."""

    text: str
    canned: bool = False


class Executor:
    """The executor of an ordinary run, which does everything."""

    is_real = True
    """Whether the run counts: it notifies, rests, reflects, has its plan approved, and runs `verify` and `then`."""
    asks_approval = True
    runs_precheck = True

    def substitute(self, tool: str, effect: Effect, checkpoint: Checkpoint) -> Substitute | None:
        """Return the result to give in place of running a call, or None to run it."""
        return None


class DryRunExecutor(Executor):
    """A dry run makes the calls that only read, and pretends that the others worked."""

    is_real = False

    def substitute(self, tool: str, effect: Effect, checkpoint: Checkpoint) -> Substitute | None:
        return None if effect == "read" else Substitute(f"Dry run: {tool} was not run. Go on as if it had worked.")


class CannedExecutor(DryRunExecutor):
    """A test case gives each tool's results in turn, and repeats the last one."""

    asks_approval = False
    runs_precheck = False

    def __init__(self, results: dict[str, list[str]]) -> None:
        self._results = results

    def substitute(self, tool: str, effect: Effect, checkpoint: Checkpoint) -> Substitute | None:
        if results := self._results.get(tool):
            return Substitute(results[min(checkpoint.canned_used.get(tool, 0), len(results) - 1)], canned=True)
        return super().substitute(tool, effect, checkpoint)


def executor_for(options: RunOptions) -> Executor:
    if options.canned is not None:
        return CannedExecutor(options.canned)
    return DryRunExecutor() if options.dry_run else Executor()
