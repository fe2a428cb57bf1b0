"""Decides which paths of a workspace `protect` covers, for both the file tools and the sandbox."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

from ....state.common.globs import GlobSet, count_literal_parts, escape_name, expand_braces_both_ways, split_path
from .git_guard import hooks_in_workspace

MAX_BRACKETED_NAMES = 6


class Protection:
    """The read-only paths of a workspace. Its methods take absolute paths whose folders contain no links."""

    def __init__(self, workspace: str, patterns: Iterable[str]) -> None:
        self._workspace = os.path.realpath(workspace)
        globs: set[str] = set()
        self._ancestors: set[str] = set()  # The names through which protected paths are reached.
        readings = [reading for pattern in patterns for reading in _readings(pattern, workspace)]
        for names, rest in [*readings, *(([hook], []) for hook in hooks_in_workspace(self._workspace))]:
            # A pattern that leads through a link also covers where the link leads.
            path = os.path.join(self._workspace, *names)
            for start in (os.path.normpath(path), os.path.realpath(path)):
                if (relative := self.relative(start)) is not None:
                    literal = split_path(relative)
                    globs.add("/".join([*map(escape_name, literal), *rest]))
                    self._ancestors.update("/".join(literal[: end + 1]) for end in range(len(literal)))
        self._globs = GlobSet(globs, expand=False)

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


def entry_problem(entry: str, workspace: str) -> str | None:
    """Return why an entry of `protect` would guard nothing, or None if it guards what it says."""
    if entry.lstrip().startswith("!"):
        return f"{entry!r}: `protect` has no exceptions; list only what is protected"
    if re.match(r"\s*(\$\{?[A-Z_]+\}?(/|$)|[A-Za-z]:[\\/])", entry):
        return f"{entry!r}: write the path relative to the workspace, without variables or a drive"
    if entry.count("{") != entry.count("}"):
        return f'{entry!r} has a brace without its partner; put a glob with commas in quotes, as in "*.{{yml,yaml}}"'
    try:
        globs = expand_braces_both_ways([_relative(entry, workspace)])
    except ValueError as error:
        return str(error)
    root = os.path.realpath(workspace)
    for glob in globs:
        names, rest = _split_at_wildcard(_relative(glob.replace("\\", "/"), workspace))
        if ".." in rest:
            return f"{entry!r} has `..` after a wildcard, which no path matches"
        path = os.path.join(root, *names)
        if not any((each + "/").startswith(root + "/") for each in (os.path.normpath(path), os.path.realpath(path))):
            return f"{entry!r} is outside the workspace {workspace}; write a path relative to that, such as `tests`"
    return None


def _readings(entry: str, workspace: str) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each thing that the owner may have meant, as the names before the first wildcard and the parts after them.

    To guard a path too many does little harm, and to guard none does much.
    """
    entry = _relative(entry, workspace)
    spellings = {entry, entry.strip(), entry.replace("\\", "/"), re.sub(r"\\(\W)", r"\1", entry)}
    spellings |= {unicodedata.normalize(form, spelling) for spelling in spellings for form in ("NFC", "NFD")}
    globs = spellings | set(expand_braces_both_ways(spellings))
    globs |= {re.sub(r"\{([^{},]+)\}", r"\1", glob) for glob in globs}
    globs |= {item.strip() for glob in globs if "{" not in glob for item in glob.split(",") if item.strip()}
    for glob in globs:
        names, rest = _split_at_wildcard(_relative(glob, workspace))
        # Brackets may belong to a name, as in `app/[id]/page.tsx`.
        bracketed = [part for part in rest if "[" in part][:MAX_BRACKETED_NAMES]
        for parts in itertools.product(
            *({part, part.replace("[", "[[]")} if part in bracketed else [part] for part in rest)
        ):
            yield names, list(parts)


def _relative(glob: str, workspace: str) -> str:
    """Remove the workspace's own path from the start of a glob, since its names are no globs."""
    glob = os.path.expanduser(glob) if glob.startswith("~/") else glob
    for root in (os.path.normpath(workspace), os.path.realpath(workspace)):
        if (glob + "/").startswith(root + "/"):
            return glob[len(root) :].lstrip("/")
    return glob


def _split_at_wildcard(glob: str) -> tuple[list[str], list[str]]:
    parts = split_path(glob)
    count = count_literal_parts(parts)
    root = [os.sep] if glob.startswith("/") else []
    return root + parts[:count], parts[count:]
