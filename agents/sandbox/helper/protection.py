"""Which paths of a workspace `protect` covers. The file tools and the sandbox both ask here."""

import fnmatch
import os
import re
import sys
from collections.abc import Iterable

from .git_guard import hooks_elsewhere


class Globs:
    """Globs over relative paths. `*` stays within a folder, `**` does not, and a folder stands for all in it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        flags = re.IGNORECASE if sys.platform == "darwin" else 0
        self._patterns = [
            [None if part == "**" else re.compile(fnmatch.translate(part), flags) for part in _parts(choice)]
            for pattern in patterns
            for choice in _choices(pattern)
        ]

    def match(self, path: str) -> bool:
        names = _parts(path)
        for pattern in self._patterns:
            reached = {0}  # How many names the parts so far can have used up.
            for part in pattern:
                if part is None:
                    reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
                else:
                    reached = {used + 1 for used in reached if used < len(names) and part.match(names[used])}
            if reached:
                return True
        return False


class Protection:
    """Paths given to it are absolute, with the links in their folders resolved."""

    def __init__(self, workspace: str, patterns: Iterable[str]) -> None:
        self._workspace = os.path.realpath(workspace)
        globs: list[str] = []
        self._approaches: set[str] = set()
        patterns = [*patterns, *hooks_elsewhere(self._workspace)]
        for choice in (choice for pattern in patterns for choice in _choices(pattern)):
            parts = _parts(choice.removeprefix(workspace + "/").removeprefix(self._workspace + "/"))
            fixed = next((index for index, part in enumerate(parts) if re.search(r"[*?[]", part)), len(parts))
            # A pattern that leads through a link also covers where the link leads.
            real = self.relative(os.path.realpath(os.path.join(self._workspace, *parts[:fixed])))
            for start in [parts[:fixed]] if real is None else [parts[:fixed], _parts(real)]:
                globs.append("/".join(start + parts[fixed:]))
                self._approaches.update("/".join(start[: end + 1]) for end in range(len(start)))
        self._globs = Globs(globs)
        self._empty = not globs

    def covers(self, path: str) -> bool:
        relative = self.relative(path)
        return not self._empty and relative is not None and self._globs.match(relative)

    def pins(self, path: str) -> bool:
        """Whether this name must not be moved or become a link, since a protected path is found through it."""
        return self.covers(path) or self.relative(path) in self._approaches

    def forbids_move(self, source: str, target: str) -> bool:
        if self._empty:
            return False
        if self.pins(source) or self.pins(target):
            return True
        if os.path.islink(source) or not os.path.isdir(source):
            return False
        unreadable: list[OSError] = []
        for folder, folders, files in os.walk(source, onerror=unreadable.append):
            for name in folders + files:
                inside = os.path.join(folder, name)
                if self.covers(inside) or self.covers(target + inside[len(source) :]):
                    return True
        return bool(unreadable)

    def relative(self, path: str) -> str | None:
        """None outside the workspace."""
        return path[len(self._workspace) + 1 :] if (path + "/").startswith(self._workspace + "/") else None


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def _choices(pattern: str) -> list[str]:
    """`*.{yml,yaml}` as its two globs."""
    found = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if not found:
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    return [choice for option in found[1].split(",") for choice in _choices(before + option + after)]
