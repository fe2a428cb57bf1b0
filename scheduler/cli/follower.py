"""Following a run through the database, whichever process works on it."""

import asyncio
import time

from ...state.queue import live_output
from ..daemon.lock import daemon_is_up
from ..formatting import Report
from ..reports import timeline
from .common import REFUSED, WAITING, Opened
from .output import print_json, say
from .run_printer import RunPrinter

_MIN_PAUSE, _MAX_PAUSE = 0.03, 0.5
_DAEMON_CHECK = 1.0


class Follower:
    """With no story it prints nothing until the end, and then the run as JSON."""

    def __init__(self, opened: Opened, run_id: str, story: RunPrinter | None, *, exclusive: bool = False) -> None:
        self._opened = opened
        self._run_id = run_id
        self._story = story
        self._exclusive = exclusive
        self._position = 0
        self._renew_at = 0.0
        self._pause = _MIN_PAUSE
        self._last: Report = {}

    async def see_through(self) -> None:
        """Until the run ends or waits. Whenever no daemon is up, this process does the work."""
        while not await self.beside_daemon():
            from ..daemon.standalone import run_standalone
            from ..errors import HomeBusyError

            alone = asyncio.create_task(run_standalone(self._opened.path, self._run_id))
            try:
                while not alone.done():
                    await self._look()
                    await asyncio.wait([alone], timeout=self._pause)
                return alone.result()
            except HomeBusyError:
                await asyncio.sleep(self._pause)
            finally:
                alone.cancel()
                await asyncio.wait([alone])
        return None

    async def beside_daemon(self) -> bool:
        """Follow for as long as a daemon is up. Returns whether the run has ended or waits."""
        while daemon_is_up(self._opened.path, self._opened.store):
            check_at = time.monotonic() + _DAEMON_CHECK
            while time.monotonic() < check_at:
                if (await self._look())["settled"]:
                    return True
                await asyncio.sleep(self._pause)
        return False

    async def conclude(self) -> int:
        """Print how the run stands, and return the exit code for that."""
        seen = await self._look()
        run = seen["run"]
        if self._story:
            self._story.ending(run, seen["request"], seen["held_by"])
        else:
            print_json(run)
        return 0 if run["status"] in ("done", "skipped") else REFUSED if run["ended_at"] else WAITING

    async def _look(self) -> Report:
        store = self._opened.store
        seen = await store.read(timeline.progress, self._run_id, self._position, self._exclusive)
        self._pause = min(self._pause * 1.2, _MAX_PAUSE) if seen == self._last else _MIN_PAUSE
        if self._story:
            for entry in seen["entries"]:
                self._story.entry(entry)
            if seen["words"]:
                self._story.words(seen["words"])
            if seen["held_by"] and not self._last.get("held_by") and not seen["settled"]:
                say(f"Queued: {seen['held_by']}", dim=True)
            if not seen["settled"] and time.monotonic() >= self._renew_at:
                self._renew_at = time.monotonic() + live_output.LASTS / 3
                await store.write(live_output.follow, self._run_id)
        self._position, self._last = seen["position"], seen
        return seen
