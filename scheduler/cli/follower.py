"""Following a run through the database, whichever process executes it."""

import asyncio
import time

from ...state.queue import live_output
from ...state.types import RunStatus
from ..daemon.lock import daemon_is_up
from ..reports import timeline
from .common import REFUSED, WAITING, CommandContext
from .output import print_json, say
from .run_printer import RunPrinter

_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.03, 0.5
_DAEMON_CHECK_INTERVAL = 1.0


class Follower:
    """Polls a run and prints its progress. With no printer, it prints only the run's final report, as JSON."""

    def __init__(
        self, context: CommandContext, run_id: str, printer: RunPrinter | None, *, exclusive: bool = False
    ) -> None:
        self._context = context
        self._run_id = run_id
        self._printer = printer
        self._exclusive = exclusive
        self._renew_streaming_at = 0.0
        self._interval = _MIN_POLL_INTERVAL
        self._previous: timeline.Progress | None = None

    async def follow_or_execute(self) -> None:
        """Follow the run until it ends or waits. Whenever no daemon is up, this process executes the run."""
        while not await self.follow_while_daemon_is_up():
            from ..daemon.standalone import run_standalone
            from ..errors import HomeBusyError

            standalone = asyncio.create_task(run_standalone(self._context.path, self._run_id))
            try:
                while not standalone.done():
                    await self._poll()
                    await asyncio.wait([standalone], timeout=self._interval)
                return standalone.result()
            except HomeBusyError:
                await asyncio.sleep(self._interval)
            finally:
                standalone.cancel()
                await asyncio.wait([standalone])
        return None

    async def follow_while_daemon_is_up(self) -> bool:
        """Return True once the run has ended or waits, and False as soon as no daemon is up."""
        while daemon_is_up(self._context.path, self._context.store):
            check_at = time.monotonic() + _DAEMON_CHECK_INTERVAL
            while time.monotonic() < check_at:
                if (await self._poll()).settled:
                    return True
                await asyncio.sleep(self._interval)
        return False

    async def print_outcome(self) -> int:
        """Print the state of the run, and return the exit code for that state."""
        progress = await self._poll()
        run = progress.run
        if self._printer:
            self._printer.outcome(run, progress.request, progress.why_queued)
        else:
            print_json(run)
        return 0 if run["status"] in (RunStatus.DONE, RunStatus.SKIPPED) else REFUSED if run["ended_at"] else WAITING

    async def _poll(self) -> timeline.Progress:
        store, previous = self._context.store, self._previous
        start = previous.next_position if previous else 0
        progress = await store.read(timeline.progress, self._run_id, start, self._exclusive)
        self._interval = min(self._interval * 1.2, _MAX_POLL_INTERVAL) if progress == previous else _MIN_POLL_INTERVAL
        if self._printer:
            for entry in progress.entries:
                self._printer.entry(entry)
            if progress.partial_reply:
                self._printer.partial_reply(progress.partial_reply)
            if progress.why_queued and not (previous and previous.why_queued) and not progress.settled:
                say(f"Queued: {progress.why_queued}", dim=True)
            if not progress.settled and time.monotonic() >= self._renew_streaming_at:
                self._renew_streaming_at = time.monotonic() + live_output.LASTS / 3
                await store.write(live_output.follow, self._run_id)
        self._previous = progress
        return progress
