"""Collects the paths that may have changed since a watch last compared them with what is stored."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from .inotify import Change
from .patterns import Scope
from .scans import Signature

# With more dirty paths than this, one full scan is cheaper than a look at each.
MAX_DIRTY_PATHS = 2000


class Changes(NamedTuple):
    paths: set[str] | None
    """The paths to look at, or None if a full scan is needed."""
    removed: set[str]
    moved_folders: set[str]
    """The folders that were moved away. The kernel reports nothing about the files in them."""


class DirtyPaths:
    """A thread-safe set of dirty paths. It is true while there is something to `take`."""

    def __init__(self, scope: Scope, on_dirty: Callable[[], object]) -> None:
        self._scope = scope
        self._on_dirty = on_dirty
        self._lock = threading.RLock()
        self._needs_full_scan = False
        self._paths: set[str] = set()
        self._removed: set[str] = set()
        self._moved_folders: set[str] = set()
        self._unclosed: dict[str, Change] = {}

    def __bool__(self) -> bool:
        with self._lock:
            return self._needs_full_scan or bool(self._paths)

    def add(self, path: str, change: Change) -> None:
        """Record a change, if it concerns the watch."""
        if change == "lost":
            self._unclosed.clear()
            self.request_full_scan()
        elif change not in ("folder", "folder left"):
            if self._scope.wants_file(path):
                self._add_file(path, change)
        elif self._scope.depends_on_folder(path):
            with self._lock:
                self.request_full_scan()
                if change == "folder left":
                    self._moved_folders.add(path)

    def request_full_scan(self) -> None:
        with self._lock:
            self._notify_if_first()
            self._needs_full_scan = True

    def take(self) -> Changes:
        """Return the changes so far, and start again from none."""
        with self._lock:
            full_scan = self._needs_full_scan or len(self._paths) > MAX_DIRTY_PATHS
            changes = Changes(None if full_scan else self._paths, self._removed, self._moved_folders)
            self._needs_full_scan, self._paths, self._removed, self._moved_folders = False, set(), set(), set()
        return changes

    def is_open(self, path: str, signature: Signature) -> bool:
        """Whether a writer has yet to close the file."""
        change = self._unclosed.get(path)
        # A new hard link is also reported as created, and is never closed. Unlike a new file, it has content.
        return change == "writing" or (change == "created" and not signature.size)

    def mark_closed(self, path: str) -> None:
        self._unclosed.pop(path, None)

    def _add_file(self, path: str, change: Change) -> None:
        with self._lock:
            self._notify_if_first()
            self._paths.add(path)
            if change in ("created", "writing"):
                self._unclosed[path] = change
            elif change != "touched":
                self.mark_closed(path)
            if change == "removed":
                self._removed.add(path)
            elif change == "set aside":
                self._removed.discard(path)

    def _notify_if_first(self) -> None:
        if not self:
            self._on_dirty()
