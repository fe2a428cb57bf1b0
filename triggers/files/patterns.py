"""Decides which paths a `watch` covers."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ...state.common.globs import PathPattern, count_literal_parts, expand_braces, split_glob
from .config import WatchTrigger

_TEMPORARY = re.compile(
    r"(?is)~\$.*|#.*#|4913|(eh)?thumbs\.db|desktop\.ini|icon\r|.*(~|___jb_(tmp|old)___"
    r"|\.(te?mp|part|partial|filepart|crdownload|download|opdownload|crswap|sw[opx]|!qb))"
)
# File servers, Windows and macOS keep thumbnails, deleted files and snapshots in these folders.
_SYSTEM_FOLDER = re.compile(
    r"(?i)(?:^|/)(@eadir|@tmp|@sharebin|@sharesnap|@recently-snapshot|@transcode|@__thumb|[#@]recycle|[#~]snapshot"
    r"|\$recycle\.bin|recycler|system volume information|dfsrprivate|found\.\d{3}|lost\+found"
    r"|__macosx|network trash folder|temporary items)(?=/)"
)


def is_temporary(name: str) -> bool:
    return name.startswith(".") or bool(_TEMPORARY.fullmatch(name))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_under(path: str, places: Collection[str]) -> bool:
    """Whether the path is one of the places or lies within one. The cost does not grow with their number."""
    return bool(places) and (path in places or any(str(parent) in places for parent in Path(path).parents))


def _compile(parts: list[str], *, match_hidden: bool = False) -> PathPattern:
    return PathPattern(parts, ignore_case=True, match_hidden=match_hidden, match_contents=False)


@dataclass(frozen=True, slots=True)
class Root:
    """One glob, split into the path before its first wildcard and a pattern for the paths below that."""

    path: str
    file_pattern: PathPattern
    folder_patterns: tuple[PathPattern, ...]
    """These match the folders in which a matching file can lie, at any depth."""
    is_literal: bool
    """Whether the glob has no wildcard, and so names one file or a whole folder."""
    wants_temporary: bool
    """Whether the glob spells out a temporary name, such as `*.part`."""
    spelled_out: frozenset[str]
    """The parts of the glob below `path`, in lower case."""

    def leads_through_system_folder(self, below: str) -> bool:
        return any(name.lower() not in self.spelled_out for name in _SYSTEM_FOLDER.findall(below))


def _root(workspace: str, glob: str) -> Root:
    parts = os.path.expanduser(glob + "**" if glob.endswith("/") else glob).split("/")
    literal = count_literal_parts(parts)
    rest = split_glob("/".join(parts[literal:])) or ["**"]
    folder_depths = range(1, len(rest) + (rest[-1] == "**"))
    return Root(
        os.path.normpath(os.path.join(workspace, "/".join([*parts[:literal], "."]))),
        _compile(rest),
        tuple(_compile(rest[:depth]) for depth in folder_depths),
        is_literal=literal == len(parts),
        wants_temporary=is_temporary(rest[-1]),
        spelled_out=frozenset(part.lower() for part in rest),
    )


class Scope:
    """The files and folders that one watch covers. All paths are absolute, and links in them are not resolved."""

    def __init__(self, workspace: Path, trigger: WatchTrigger) -> None:
        self.workspace = os.path.abspath(workspace)
        self.roots = [_root(self.workspace, glob) for pattern in trigger.watch for glob in expand_braces(pattern)]
        ignored = [glob.removeprefix("./").rstrip("/") for pattern in trigger.ignore for glob in expand_braces(pattern)]
        self._ignored_roots = [_root(self.workspace, glob) for glob in ignored]
        self._ignored_anywhere = [
            _compile(f"**/{glob}{end}".split("/"), match_hidden=True) for glob in ignored for end in ("", "/**")
        ]

    def shown(self, path: str) -> str:
        """Return the path as users see it: relative to the workspace if it lies inside."""
        return path.removeprefix(self.workspace + "/")

    def absolute(self, shown: str) -> str:
        return os.path.join(self.workspace, shown)

    def wants_file(self, path: str) -> bool:
        return any(self.root_wants_file(root, path) for root in self.roots)

    def root_wants_file(self, root: Root, path: str) -> bool:
        if path == root.path:
            return root.is_literal
        below = _below(root, path)
        if not (below and root.file_pattern.match(below)) or root.leads_through_system_folder(below):
            return False
        return (root.wants_temporary or not is_temporary(below.rpartition("/")[2])) and not self._ignores(path, below)

    def root_wants_folder(self, root: Root, path: str) -> bool:
        below = _below(root, path)
        if not (below and any(pattern.match(below) for pattern in root.folder_patterns)):
            return False
        return not (root.leads_through_system_folder(below + "/") or self._ignores(path, below))

    def leads_to_root(self, folder: str) -> bool:
        return any(is_within(root.path, folder) for root in self.roots)

    def depends_on_folder(self, path: str) -> bool:
        """Whether creating, moving or removing this folder can change which files the watch covers."""
        return self.leads_to_root(path) or any(self.root_wants_folder(root, path) for root in self.roots)

    def _ignores(self, path: str, below: str) -> bool:
        """Whether an `ignore` glob matches, read either from the workspace or from any folder under the root."""
        if not self._ignored_roots:
            return False
        if any(pattern.match(below) for pattern in self._ignored_anywhere):
            return True
        return any(
            (path == root.path and root.is_literal) or ((rest := _below(root, path)) and root.file_pattern.match(rest))
            for root in self._ignored_roots
        )


def _below(root: Root, path: str) -> str:
    """Return the path relative to the root, or an empty string unless it lies below the root."""
    prefix = root.path.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else ""
