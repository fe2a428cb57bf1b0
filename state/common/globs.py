"""Globs over paths, for `watch`, `ignore`, `protect` and the file tools.

`*`, `?` and `[a-z]` match within one name, `**` matches any number of names, and `{a,b}` lists alternatives.
The sandbox's helper process imports this module, so it must import only the standard library.
"""

import fnmatch
import re
import sys
from collections.abc import Iterable

MAX_EXPANSIONS = 4096
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_TOKEN = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)  # A character class, or any one character.


def expand_braces(glob: str, *, keep_spaces: bool = False) -> list[str]:
    """Return one glob for each alternative: `*.{yml, yaml}` gives `*.yml` and `*.yaml`.

    Raises `ValueError` if there are too many, since each pair of braces multiplies them.
    """
    expanded, pending = [], [glob]
    while pending:
        if not (found := _BRACES.search(current := pending.pop())):
            expanded.append(current)
            continue
        before, after = current[: found.start()], current[found.end() :]
        pending += [
            before + (option if keep_spaces else option.strip()) + after for option in found[1].split(",")[::-1]
        ]
        if len(expanded) + len(pending) > MAX_EXPANSIONS:
            raise ValueError(f"the braces of a glob stand for more than {MAX_EXPANSIONS:,} globs")
    return expanded


def escape_name(name: str) -> str:
    """Return the part of a glob that matches only this name. It must not go through `expand_braces`."""
    return re.sub(r"[*?[]", r"[\g<0>]", name)


def expand_braces_both_ways(globs: Iterable[str]) -> list[str]:
    """Expand each glob with and without the spaces around its alternatives, since a space may belong to a name."""
    expanded = (each for glob in globs for keep in (False, True) for each in expand_braces(glob, keep_spaces=keep))
    return list(dict.fromkeys(expanded))


def split_path(path: str) -> list[str]:
    """Return the names in a path, without `.` and empty ones."""
    return [name for name in path.split("/") if name not in ("", ".")]


def split_glob(glob: str) -> list[str]:
    """Return the parts of a glob whose braces are expanded. A final `**.pdf` is read as `**/*.pdf`."""
    parts = split_path(glob)
    if parts and parts[-1].startswith("**."):
        parts[-1:] = ["**", parts[-1][1:]]
    return parts


def count_literal_parts(parts: list[str]) -> int:
    """Return how many parts come before the first one that has a wildcard."""
    return next((index for index, part in enumerate(parts) if re.search(r"[*?[]", part)), len(parts))


class PathPattern:
    """One glob, compiled from its parts.

    With `match_hidden`, `*`, `?` and `**` also match the dot that begins a name. With `match_contents`, a folder that
    matches stands for everything in it.
    """

    def __init__(self, parts: list[str], *, ignore_case: bool, match_hidden: bool, match_contents: bool) -> None:
        if parts[-1:] == ["**"] and not match_contents:
            parts = [*parts, "*"]  # `a/**` means what is in `a`, and not `a` itself.
        pieces = [None if part == "**" else _translate_name(part, match_hidden) for part in parts]
        # A `**` that cannot pass hidden names may need a later match than the first, so it has to backtrack.
        regex = _join(pieces, _translate_name("*", match_hidden), backtrack=not match_hidden)
        self._regex = re.compile(regex if match_contents else regex + r"\Z", re.IGNORECASE if ignore_case else 0)

    def match(self, path: str) -> bool:
        """Whether the glob matches a normalized relative path. The empty path is the folder that globs start from."""
        return self._regex.match(path and path + "/") is not None


class GlobSet:
    """Globs as `protect` and the file tools read them.

    Wildcards match hidden names, a folder stands for everything in it, and letter case counts except on macOS.
    """

    def __init__(self, globs: Iterable[str], *, expand: bool = True) -> None:
        self._patterns = [
            PathPattern(split_glob(glob), ignore_case=sys.platform == "darwin", match_hidden=True, match_contents=True)
            for glob in (expand_braces_both_ways(globs) if expand else globs)
        ]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, path: str) -> bool:
        """Whether any of the globs matches the relative path."""
        normalized = "/".join(split_path(path))
        return any(pattern.match(normalized) for pattern in self._patterns)


def _translate_name(part: str, match_hidden: bool) -> str:
    """Return a regular expression for one name and the slash after it."""
    not_hidden = r"(?!\.)" if not match_hidden and part.startswith(("*", "?")) else ""
    pieces = [None if token == "*" else _translate_character(token) for token in _TOKEN.findall(part)]
    return not_hidden + _join(pieces, "[^/]", backtrack=False) + "/"


def _translate_character(token: str) -> str:
    if len(token) > 1:
        return "(?!/)" + fnmatch.translate(token)[:-2]  # The last two characters anchor it at the end of the text.
    return "[^/]" if token == "?" else re.escape(token)


def _join(pieces: list[str | None], unit: str, *, backtrack: bool) -> str:
    """Join regular expressions, among which None stands for any number of `unit`.

    Without `backtrack`, each repetition but the last stops at the first place where the pieces after it match. That
    keeps a glob with many stars, which a model may supply, from taking exponential time.
    """
    fixed = [""]
    for piece in pieces:
        if piece is None:
            fixed.append("")
        else:
            fixed[-1] += piece
    if len(fixed) == 1:
        return fixed[0]
    first, *middle, last = fixed
    group = "(?:" if backtrack else "(?>"
    return first + "".join(f"{group}(?:{unit})*?{text})" for text in middle) + f"(?:{unit})*{last}"
