"""Watches a home for edits. File system events only prompt a scan; the files' fingerprints decide what changed."""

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
from .fingerprints import Fingerprints, fingerprint_files
from .settings_files import DOTENV, TOML

FOLDERS = ("agents", "tools", "skills")
WATCHED_NAMES = (*FOLDERS, TOML, DOTENV)
DEBOUNCE_SECONDS = 0.2
MAX_DEBOUNCE_ROUNDS = 10
"""The limit keeps a file that is written continuously from delaying the reload of the others for ever."""
SCAN_INTERVAL = 60
SCAN_INTERVAL_WITHOUT_EVENTS = 5

log = structlog.get_logger()

_EVENT_TYPES = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent),
    *(events.FileAttribEvent, events.EventsLostEvent),
]


class HomeWatcher(events.FileSystemEventHandler):
    """Calls `on_change` after the home's files have changed.

    Create the watcher before loading the home, so that an edit between the load and `start` is noticed too.
    """

    def __init__(
        self, path: Path, on_change: Callable[[], Awaitable[None]], scan_interval: float = SCAN_INTERVAL
    ) -> None:
        self._path, self._on_change, self._scan_interval = path, on_change, scan_interval
        self._last_seen = self._fingerprints()
        self._dirty = asyncio.Event()
        self._observer: BaseObserver | None = None
        self._watched_folders: list[tuple[str, int]] | None = None
        """The real path and the inode of each folder that the observer watches."""

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        if await self._scan_in_thread() != self._last_seen:
            self._dirty.set()
        self._task = keep_going("home", self._run)

    async def close(self) -> None:
        await stop(self._task)
        await asyncio.wait([self._current_scan])  # A scan that is still running could start another observer.
        await asyncio.to_thread(self._stop_observer)

    def dispatch(self, event: events.FileSystemEvent) -> None:
        """Handle a file system event. Watchdog calls this in the observer's thread."""
        for path in map(os.fsdecode, (event.src_path, event.dest_path)):
            folder, name = os.path.split(path)
            at_top_level = folder == str(self._path)
            if at_top_level and name in FOLDERS:
                self._watched_folders = None  # A recreated folder may reuse the old one's inode, so force a restart.
            if path and (not at_top_level or name in WATCHED_NAMES) and not self._dirty.is_set():
                self._loop.call_soon_threadsafe(self._dirty.set)

    async def _run(self) -> None:
        while True:
            interval = self._scan_interval if self._observer else min(self._scan_interval, SCAN_INTERVAL_WITHOUT_EVENTS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await self._dirty.wait()
            await self._debounce()
            if (current := await self._scan_in_thread()) != self._last_seen:
                self._last_seen = current
                try:
                    await self._on_change()
                except Exception:
                    log.exception("the home could not be reloaded")

    async def _debounce(self) -> None:
        for _ in range(MAX_DEBOUNCE_ROUNDS):
            if not self._dirty.is_set():
                return
            self._dirty.clear()
            await asyncio.sleep(DEBOUNCE_SECONDS)

    async def _scan_in_thread(self) -> Fingerprints:
        self._current_scan = asyncio.ensure_future(asyncio.to_thread(self._scan))
        return await asyncio.shield(self._current_scan)

    def _scan(self) -> Fingerprints:
        self._update_observer()
        return self._fingerprints()

    def _fingerprints(self) -> Fingerprints:
        return {path: info for name in WATCHED_NAMES for path, info in fingerprint_files(self._path / name).items()}

    def _update_observer(self) -> None:
        """Start the observer, or restart it if a watched folder was created, removed or replaced."""
        try:
            paths = [self._path / name for name in FOLDERS if os.path.isdir(self._path / name)]
            folders = [(os.path.realpath(path), path.stat().st_ino) for path in paths]
            if folders == self._watched_folders:
                return
            self._stop_observer()
            self._watched_folders, self._observer = folders, Observer()
            self._observer.start()
            self._observer.schedule(self, str(self._path), event_filter=_EVENT_TYPES)
            for folder, _ in folders:
                self._observer.schedule(self, folder, recursive=True, event_filter=_EVENT_TYPES)
        except OSError as error:
            self._stop_observer()
            log.warning("edits to the home are noticed only every few seconds", cause=str(error))

    def _stop_observer(self) -> None:
        observer, self._observer = self._observer, None
        if observer and observer.is_alive():
            observer.stop()
            observer.join()
