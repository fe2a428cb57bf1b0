"""Decides which paths of a workspace `protect` covers, for both the file tools and the sandbox."""

import os
from collections.abc import Iterable

from ....state.common.globs import GlobSet, count_literal_parts, expand_braces_both_ways, split_path
from .git_guard import hooks_in_workspace


class Protection:
    """The read-only paths of a workspace. Its methods take absolute paths whose folders contain no links."""

    def __init__(self, workspace: str, patterns: Iterable[str]) -> None:
        self._workspace = os.path.realpath(workspace)
        globs: list[str] = []
        self._ancestors: set[str] = set()  # The names through which protected paths are reached.
        for glob in expand_braces_both_ways([*patterns, *hooks_in_workspace(self._workspace)]):
            parts = split_path(glob.removeprefix(workspace + "/").removeprefix(self._workspace + "/"))
            count = count_literal_parts(parts)
            literal, rest = parts[:count], parts[count:]
            # A pattern that leads through a link also covers where the link leads.
            resolved = self.relative(os.path.realpath(os.path.join(self._workspace, *literal)))
            for start in [literal] if resolved is None else [literal, split_path(resolved)]:
                globs.append("/".join(start + rest))
                self._ancestors.update("/".join(start[: end + 1]) for end in range(len(start)))
        self._globs = GlobSet(globs)

    def covers(self, path: str) -> bool:
        relative = self.relative(path)
        return bool(self._globs) and relative is not None and self._globs.match(relative)

    def must_stay(self, path: str) -> bool:
        """Whether the path must not be moved or become a link, because it is protected or leads to a protected path."""
        return self.covers(path) or self.relative(path) in self._ancestors

    def forbids_move(self, source: str, target: str) -> bool:
        """Whether the move would take away or create a protected path, at any depth."""
        if not self._globs:
            return False
        if self.must_stay(source) or self.must_stay(target):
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
        """Return the path relative to the workspace, or None if it is outside."""
        return path[len(self._workspace) + 1 :] if (path + "/").startswith(self._workspace + "/") else None
