"""Linux's notifications of changes in folders. They are only hints: a scan decides what is there.

watchdog's public observers take a thread for each watched root, so this module uses `inotify_c`, the undocumented layer
under them, which needs two threads in all.
"""

import errno
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Literal

import structlog

from .patterns import is_temporary

if TYPE_CHECKING:
    from watchdog.observers.inotify_c import CallbackId, InotifyEvent, InotifyFD, WatchDescriptor

Change = Literal["created", "writing", "closed", "touched", "removed", "set aside", "folder", "folder left", "lost"]
"""What happened to a path.

`touched` is a change of metadata. `set aside` follows `removed` when the file was only renamed to a temporary name.
`folder` is any change to a folder, except that `folder left` means it was moved away. `lost` means that the kernel
dropped events.
"""
Listener = Callable[[str, Change], None]
_Handle = tuple["WatchDescriptor", "CallbackId"]

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class _FolderCallback:
    """Receives watchdog's calls about one folder, on behalf of one watch."""

    folders: "WatchedFolders"
    path: str

    def on_event(self, event: "InotifyEvent") -> None:
        self.folders.report(os.path.join(self.path, os.fsdecode(event.name)) if event.name else self.path, event)

    def on_watch_deleted(self, wd: "WatchDescriptor") -> None:
        self.folders.listener(self.path, "folder")

    def on_queue_overflow(self) -> None:
        """Do nothing, because watchdog calls `on_events_lost` next."""

    def on_events_lost(self) -> None:
        self.folders.listener(self.path, "lost")


class Inotify:
    """One inotify instance, which all watches share."""

    def __init__(self) -> None:
        self._inotify: InotifyFD | None = None
        self._callback_ids = count()
        self._lock = threading.Lock()
        self._closed = self._warned = False

    def add(self, folder: _FolderCallback) -> _Handle | None:
        """Watch the folder, and return the handle that `remove` takes.

        Returns None without inotify or past its limits. The folder is then left to the regular scans.
        """
        with self._lock:
            if sys.platform != "linux" or self._closed:
                return None
            from watchdog.observers.inotify_c import CallbackId, InotifyFD, Mask
            from watchdog.observers.inotify_c import InotifyConstants as Flags

            names = ("CREATE", "MODIFY", "CLOSE_WRITE", "ATTRIB", "DELETE", "MOVED_FROM", "MOVED_TO", "MOVE_SELF")
            mask = Mask(Flags.IN_ONLYDIR + sum(getattr(Flags, f"IN_{name}") for name in names))
            callback_id = CallbackId(next(self._callback_ids))
            try:
                if not self._inotify:
                    self._inotify = InotifyFD()
                    self._inotify.start()
                return self._inotify.add_callback(os.fsencode(folder.path), mask, folder, callback_id), callback_id
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EMFILE) and not self._warned:
                    self._warned = True
                    log.warning("some folders are only scanned now and then", cause=error.strerror)
                return None

    def remove(self, handles: list[_Handle]) -> None:
        with self._lock:
            if self._inotify and not self._closed:
                self._inotify.remove_callbacks(handles)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._inotify:
            self._inotify.stop()
            self._inotify.join()


class WatchedFolders:
    """The folders that one watch listens to. The listener is called in another thread."""

    def __init__(self, inotify: Inotify, listener: Listener) -> None:
        self.listener = listener
        self._inotify = inotify
        self._handles: list[_Handle] = []
        self._stale: list[_Handle] = []
        self._last_moved = (0, "")  # The cookie and the old path of the last file that was moved or removed.

    def renew(self) -> None:
        """Mark the folders added so far for removal by `drop_stale`, since a path may by now be another folder."""
        self._stale += self._handles
        self._handles = []

    def add(self, path: str) -> None:
        if handle := self._inotify.add(_FolderCallback(self, path)):
            self._handles.append(handle)

    def drop_stale(self) -> None:
        stale, self._stale = self._stale, []
        self._inotify.remove(stale)

    def report(self, path: str, event: "InotifyEvent") -> None:
        """Translate an inotify event to a `Change`, and pass that to the listener."""
        if event.is_directory or not event.name:
            self.listener(path, "folder left" if event.is_moved_from else "folder")
        elif event.is_moved_from or event.is_delete:
            self._last_moved = (event.cookie, path)
            self.listener(path, "removed")
        elif event.is_moved_to:
            # Editors move a file to a backup name, and then write it anew.
            if event.cookie == self._last_moved[0] and is_temporary(os.path.basename(path)):
                self.listener(self._last_moved[1], "set aside")
            self.listener(path, "closed")
        elif event.is_close_write:
            self.listener(path, "closed")
        else:
            self.listener(path, "created" if event.is_create else "writing" if event.is_modify else "touched")
