"""The kernel's word that something changed in a folder. It is only a hint: scans say what is there.

watchdog's observers take a thread for each watched root, so this uses the layer under them: two threads in all.
"""

import errno
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

import structlog

from .patterns import is_temporary

if TYPE_CHECKING:
    from watchdog.observers.inotify_c import InotifyEvent, InotifyFD

Change = Literal["created", "writing", "closed", "touched", "removed", "set aside", "folder", "folder left", "lost"]
Listener = Callable[[str, Change], None]

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _Folder:
    """One listener's interest in one folder, as watchdog calls it."""

    subscription: "WatchedFolders"
    path: str

    def on_event(self, event: "InotifyEvent") -> None:
        self.subscription.hear(os.path.join(self.path, os.fsdecode(event.name)) if event.name else self.path, event)

    def on_watch_deleted(self, wd: Any) -> None:
        self.subscription.listener(self.path, "folder")

    def on_queue_overflow(self) -> None:
        """`on_events_lost` follows."""

    def on_events_lost(self) -> None:
        self.subscription.listener(self.path, "lost")


class Inotify:
    def __init__(self) -> None:
        self._inotify: InotifyFD | None = None
        self._numbers = count()
        self._lock = threading.Lock()
        self._closed = self._warned = False

    def add(self, folder: _Folder) -> tuple[Any, Any] | None:
        """What `remove` takes. Without inotify, or past its limits, the folder is left to the regular scans."""
        with self._lock:
            if sys.platform != "linux" or self._closed:
                return None
            from watchdog.observers.inotify_c import InotifyConstants as Flags
            from watchdog.observers.inotify_c import InotifyFD

            names = ("CREATE", "MODIFY", "CLOSE_WRITE", "ATTRIB", "DELETE", "MOVED_FROM", "MOVED_TO", "MOVE_SELF")
            mask: Any = Flags.IN_ONLYDIR + sum(getattr(Flags, f"IN_{name}") for name in names)
            number: Any = next(self._numbers)
            try:
                if not self._inotify:
                    self._inotify = InotifyFD()
                    self._inotify.start()
                return self._inotify.add_callback(os.fsencode(folder.path), mask, folder, number), number
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EMFILE) and not self._warned:
                    self._warned = True
                    log.warning("some folders are only scanned now and then", cause=error.strerror)
                return None

    def remove(self, entries: list[tuple[Any, Any]]) -> None:
        with self._lock:
            if self._inotify and not self._closed:
                self._inotify.remove_callbacks(entries)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._inotify:
            self._inotify.stop()
            self._inotify.join()


class WatchedFolders:
    """The folders of one watch. Its listener is called in another thread."""

    def __init__(self, notices: Inotify, listener: Listener) -> None:
        self.listener = listener
        self._notices = notices
        self._entries: list[tuple[Any, Any]] = []
        self._stale: list[tuple[Any, Any]] = []
        self._moved = (0, "")

    def renew(self) -> None:
        """The folders added so far count only until `drop_stale`, since a path may by now be another folder."""
        self._stale += self._entries
        self._entries = []

    def add(self, path: str) -> None:
        if entry := self._notices.add(_Folder(self, path)):
            self._entries.append(entry)

    def drop_stale(self) -> None:
        stale, self._stale = self._stale, []
        self._notices.remove(stale)

    def hear(self, path: str, event: "InotifyEvent") -> None:
        if event.is_directory or not event.name:
            self.listener(path, "folder left" if event.is_moved_from else "folder")
        elif event.is_moved_from or event.is_delete:
            self._moved = (event.cookie, path)
            self.listener(path, "removed")
        elif event.is_moved_to:
            # Editors move a file to a backup name, and then write it anew.
            if event.cookie == self._moved[0] and is_temporary(os.path.basename(path)):
                self.listener(self._moved[1], "set aside")
            self.listener(path, "closed")
        elif event.is_close_write:
            self.listener(path, "closed")
        else:
            self.listener(path, "created" if event.is_create else "writing" if event.is_modify else "touched")
