"""What a watch has heard since its last look."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from .inotify import Change
from .patterns import Scope
from .scans import Signature

# Past this, one scan of everything is cheaper.
MAX_SINGLE_LOOKS = 2000


class Changes(NamedTuple):
    paths: set[str] | None
    """None for everything."""
    removed: set[str]
    folders_left: set[str]
    """Those that were moved away, which says nothing of each file in them."""


class DirtyPaths:
    def __init__(self, scope: Scope, wake: Callable[[], object]) -> None:
        self._scope = scope
        self._wake = wake
        self._lock = threading.RLock()
        self._everything = False
        self._paths: set[str] = set()
        self._removed: set[str] = set()
        self._folders_left: set[str] = set()
        self._unclosed: dict[str, Change] = {}

    def __bool__(self) -> bool:
        with self._lock:
            return self._everything or bool(self._paths)

    def hear(self, path: str, change: Change) -> None:
        """From any thread."""
        if change == "lost":
            self._unclosed.clear()
            self.rescan()
        elif change not in ("folder", "folder left"):
            if self._scope.wants_file(path):
                self._note(path, change)
        elif self._scope.depends_on_folder(path):
            with self._lock:
                self.rescan()
                if change == "folder left":
                    self._folders_left.add(path)

    def rescan(self) -> None:
        with self._lock:
            self._announce()
            self._everything = True

    def _note(self, path: str, change: Change) -> None:
        with self._lock:
            self._announce()
            self._paths.add(path)
            if change in ("created", "writing"):
                self._unclosed[path] = change
            elif change != "touched":
                self._unclosed.pop(path, None)
            if change == "removed":
                self._removed.add(path)
            elif change == "set aside":
                self._removed.discard(path)

    def _announce(self) -> None:
        if not self:
            self._wake()

    def take(self) -> Changes:
        with self._lock:
            everything = self._everything or len(self._paths) > MAX_SINGLE_LOOKS
            heard = Changes(None if everything else self._paths, self._removed, self._folders_left)
            self._everything, self._paths, self._removed, self._folders_left = False, set(), set(), set()
        return heard

    def is_open(self, path: str, signature: Signature) -> bool:
        """Whether a writer has yet to close it. A hard link is created too, but is not new and empty."""
        change = self._unclosed.get(path)
        return change == "writing" or (change == "created" and not signature.size)

    def forget(self, path: str) -> None:
        self._unclosed.pop(path, None)
