"""Which paths a `watch` means."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from watchdog.utils.backwards_compat import translate

from .config import WatchTrigger

_WILDCARD = re.compile(r"[*?\[]|\{.*,")
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_TEMPORARY = re.compile(
    r"(?is)~\$.*|#.*#|4913|thumbs\.db|desktop\.ini|.*(~|___jb_(tmp|old)___"
    r"|\.(te?mp|part|partial|filepart|crdownload|download|opdownload|crswap|sw[opx]|!qb))"
)


def is_temporary(name: str) -> bool:
    return name.startswith(".") or bool(_TEMPORARY.fullmatch(name))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_under(path: str, places: Collection[str]) -> bool:
    """Whether it is one of them, or within one, however many they are."""
    return bool(places) and (path in places or any(str(parent) in places for parent in Path(path).parents))


def _regex(glob: str, *, hidden: bool = False) -> re.Pattern[str]:
    return re.compile(translate(glob, recursive=True, include_hidden=hidden, seps="/"), re.IGNORECASE)


def _choices(glob: str) -> Iterator[str]:
    """`*.{a,b}` as `*.a` and `*.b`."""
    if found := _CHOICE.search(glob):
        for choice in found[1].split(","):
            yield from _choices(glob[: found.start()] + choice.strip() + glob[found.end() :])
    else:
        yield glob


@dataclass(frozen=True, slots=True)
class Root:
    """A glob's plain beginning, and what it asks of the paths below."""

    path: str
    below: re.Pattern[str]
    folders: tuple[re.Pattern[str], ...]
    """The folders that lead to matches."""
    is_literal: bool
    """With no wildcard, it is one file or a whole folder."""
    wants_temporary: bool
    """It spells out a name such as `*.part`."""


def _root(workspace: str, glob: str) -> Root:
    parts = os.path.expanduser(glob + "**" if glob.endswith("/") else glob).split("/")
    plain = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    rest = [part for part in parts[plain:] if part not in ("", ".")] or ["**"]
    if rest[-1].startswith("**."):  # People write `**.pdf` for `**/*.pdf`.
        rest[-1:] = ["**", rest[-1][1:]]
    leading = range(1, len(rest) + (rest[-1] == "**"))
    return Root(
        os.path.normpath(os.path.join(workspace, "/".join([*parts[:plain], "."]))),
        _regex("/".join(rest)),
        tuple(_regex("/".join(rest[:count])) for count in leading),
        is_literal=plain == len(parts),
        wants_temporary=is_temporary(rest[-1]),
    )


class Scope:
    """All paths are absolute, as configured; links in them are not resolved."""

    def __init__(self, workspace: Path, trigger: WatchTrigger) -> None:
        self.workspace = os.path.abspath(workspace)
        self.roots = [_root(self.workspace, glob) for pattern in trigger.watch for glob in _choices(pattern)]
        ignored = [glob.removeprefix("./").rstrip("/") for pattern in trigger.ignore for glob in _choices(pattern)]
        self._ignored_here = [_root(self.workspace, glob) for glob in ignored]
        self._ignored_anywhere = [_regex(f"**/{glob}{end}", hidden=True) for glob in ignored for end in ("", "/**")]

    def shown(self, path: str) -> str:
        return path.removeprefix(self.workspace + "/")

    def wants_file(self, path: str) -> bool:
        return any(self.root_wants_file(root, path) for root in self.roots)

    def root_wants_file(self, root: Root, path: str) -> bool:
        if path == root.path:
            return root.is_literal
        below = _below(root, path)
        if not (below and root.below.match(below)):
            return False
        return (root.wants_temporary or not is_temporary(below.rpartition("/")[2])) and not self._ignores(path, below)

    def root_wants_folder(self, root: Root, path: str) -> bool:
        below = _below(root, path)
        return bool(below) and any(folder.match(below) for folder in root.folders) and not self._ignores(path, below)

    def leads_to_root(self, folder: str) -> bool:
        return any(is_within(root.path, folder) for root in self.roots)

    def depends_on_folder(self, path: str) -> bool:
        return self.leads_to_root(path) or any(self.root_wants_folder(root, path) for root in self.roots)

    def _ignores(self, path: str, below: str) -> bool:
        """An `ignore` is read from the workspace, like `watch`, and also from any folder under the root."""
        if not self._ignored_here:
            return False
        if any(pattern.match(below) for pattern in self._ignored_anywhere):
            return True
        return any(
            (path == root.path and root.is_literal) or ((rest := _below(root, path)) and root.below.match(rest))
            for root in self._ignored_here
        )


def _below(root: Root, path: str) -> str:
    prefix = root.path.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else ""
