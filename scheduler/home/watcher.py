"""Noticing edits to a home. Notifications are only hints; the files' stamps decide."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import structlog
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from ...state.common.tasks import keep_going, stop
from .fingerprints import Stamps, stamps
from .settings_files import DOTENV, TOML

FOLDERS = ("agents", "tools", "skills")
QUIET = 0.2
MAX_BURST = 10
"""In periods of `QUIET`. A file that is written without end must not hold up the others."""
SWEEP = 60
SWEEP_WITHOUT_HINTS = 5

log = structlog.get_logger()

_CHANGES = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent),
    *(events.FileAttribEvent, events.EventsLostEvent),
]


class HomeWatcher(events.FileSystemEventHandler):
    """Make it before the home is read, so that an edit between then and `start` is noticed too."""

    def __init__(self, path: Path, on_change: Callable[[], Awaitable[None]], sweep: float = SWEEP) -> None:
        self._path, self._on_change, self._sweep = path, on_change, sweep
        self._known = self._stamps()
        self._hint = asyncio.Event()
        self._observer: BaseObserver | None = None
        self._watched: list[tuple[str, int]] | None = None

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        if await self._look_aside() != self._known:
            self._hint.set()
        self._task = keep_going("home", self._follow)

    async def close(self) -> None:
        await stop(self._task)
        await asyncio.wait([self._looking])
        await asyncio.to_thread(self._stop_observer)

    def dispatch(self, event: events.FileSystemEvent) -> None:
        """In the observer's thread."""
        for path in map(os.fsdecode, (event.src_path, event.dest_path)):
            folder, name = os.path.split(path)
            at_top = folder == str(self._path)
            if at_top and name in FOLDERS:
                self._watched = None  # A folder made anew may have its forerunner's inode.
            if path and not (at_top and name not in (*FOLDERS, TOML, DOTENV)) and not self._hint.is_set():
                self._loop.call_soon_threadsafe(self._hint.set)

    async def _follow(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._sweep if self._observer else min(self._sweep, SWEEP_WITHOUT_HINTS)):
                    await self._hint.wait()
            for _ in range(MAX_BURST):
                if not self._hint.is_set():
                    break
                self._hint.clear()
                await asyncio.sleep(QUIET)
            if (now := await self._look_aside()) != self._known:
                self._known = now
                try:
                    await self._on_change()
                except Exception:
                    log.exception("the home could not be reloaded")

    async def _look_aside(self) -> Stamps:
        self._looking = asyncio.ensure_future(asyncio.to_thread(self._look))
        return await asyncio.shield(self._looking)

    def _look(self) -> Stamps:
        self._watch()
        return self._stamps()

    def _stamps(self) -> Stamps:
        return {path: stamp for name in (*FOLDERS, TOML, DOTENV) for path, stamp in stamps(self._path / name).items()}

    def _watch(self) -> None:
        """Begin afresh when a folder has come, gone or been replaced."""
        try:
            folders = [self._path / name for name in FOLDERS if os.path.isdir(self._path / name)]
            wanted = [(os.path.realpath(folder), folder.stat().st_ino) for folder in folders]
            if wanted == self._watched:
                return
            self._stop_observer()
            self._watched, self._observer = wanted, Observer()
            self._observer.start()
            self._observer.schedule(self, str(self._path), event_filter=_CHANGES)
            for folder, _ in wanted:
                self._observer.schedule(self, folder, recursive=True, event_filter=_CHANGES)
        except OSError as error:
            self._stop_observer()
            log.warning("edits to the home are noticed only every few seconds", cause=str(error))

    def _stop_observer(self) -> None:
        observer, self._observer = self._observer, None
        if observer and observer.is_alive():
            observer.stop()
            observer.join()
