"""Listing and searching a workspace, within a page and a time limit."""

import contextlib
import re
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from ....state.common.deadlines import DeadlineError
from ....state.common.globs import GlobSet, expand_braces
from ....state.common.patterns import Pattern
from ..base import Harness, ToolError
from .access import Workspace, list_entries, open_file, walk
from .text import SCAN_TIME, as_text, numbered_lines

T = TypeVar("T")

MAX_PATTERN = 1000
MAX_COMBINATIONS = 256
MAX_EXCERPT = 300
# These are entered only when `path` names them.
_SKIPPED_FOLDERS = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__"})
_FOOTER_LENGTH = 160


def list_folder(workspace: Workspace, path: str, pattern: str | None, offset: int, size: int) -> str:
    folder = workspace.to_read(path)
    if pattern:
        wanted = _name_filter(pattern, folder, workspace)
        found = ((entry, status) for entry, status in _with_deadline(walk(folder, _SKIPPED_FOLDERS)) if wanted(entry))
    else:
        found = ((folder / name, status) for name, status in list_entries(folder))
    lines = (
        workspace.show(entry) + _entry_suffix(status.st_mode, status.st_size)
        for index, (entry, status) in enumerate(found, 1)
        if index >= offset
    )
    return _fit_page(lines, size, lambda shown: f"See more with offset={offset + shown}.") or "[No files.]"


def search(workspace: Workspace, pattern: str, path: str, glob: str | None, harness: Harness) -> str:
    start, matches = workspace.to_read(path), _matcher(pattern)
    wanted = _name_filter(glob or "*", start, workspace)

    def lines() -> Iterator[tuple[Path, int, str]]:
        if not start.is_dir():
            yield from _lines_of(start)
            return
        for entry, status in walk(start, _SKIPPED_FOLDERS):
            if stat.S_ISREG(status.st_mode) and wanted(entry):
                with contextlib.suppress(OSError, ToolError):  # It may be gone or unreadable by now.
                    yield from _lines_of(entry)

    hits = (
        f"{workspace.show(entry)}:{number}: {_excerpt(harness.scrub(line), matches)}"
        for entry, number, line in _with_deadline(lines())
        if matches(line)
    )
    return _fit_page(hits, harness.page_size, lambda _: "More lines match; narrow the search.") or "[No line matches.]"


def _lines_of(entry: Path) -> Iterator[tuple[Path, int, str]]:
    with open_file(entry) as file:
        if text := as_text(file):
            for number, piece in numbered_lines(text):
                yield entry, number, piece.removesuffix("\n")


def _matcher(pattern: str) -> Callable[[str], bool]:
    if len(pattern) > MAX_PATTERN:
        raise ToolError(f"The pattern is over {MAX_PATTERN} characters.")
    any_case = "" if any(letter.isupper() for letter in re.sub(r"\\.", "", pattern)) else "(?i)"
    compiled = Pattern(any_case + pattern)
    if cause := compiled.why_not_linear:
        raise ToolError(f"Not a usable regular expression ({cause}). Put \\ before signs meant literally.")
    return lambda line: compiled.search_linear(line, SCAN_TIME)


def _excerpt(line: str, matches: Callable[[str], bool]) -> str:
    """Return a short line whole, and of a long line the part that matches."""
    if len(line) <= MAX_EXCERPT:
        return line
    starts = range(0, len(line), MAX_EXCERPT // 2)
    start = next((start for start in starts if matches(line[start : start + MAX_EXCERPT])), 0)
    return f"[from column {start}] {line[start : start + MAX_EXCERPT]}…"


def _name_filter(glob: str, folder: Path, workspace: Workspace) -> Callable[[Path], bool]:
    if len(glob) > MAX_PATTERN or glob.count(",") > 20 or _has_many_combinations(glob):
        raise ToolError(f"A glob has at most {MAX_PATTERN} characters, 20 commas and {MAX_COMBINATIONS} combinations.")
    globs = GlobSet([glob if "/" in glob else f"**/{glob}"])
    return lambda entry: globs.match(str(entry.relative_to(folder))) or globs.match(workspace.show(entry))


def _has_many_combinations(glob: str) -> bool:
    try:
        return len(expand_braces(glob)) > MAX_COMBINATIONS
    except ValueError:
        return True


def _entry_suffix(mode: int, size: int) -> str:
    if stat.S_ISDIR(mode):
        return "/"
    return " (link)" if stat.S_ISLNK(mode) else f" ({size:,} bytes)"


def _with_deadline(items: Iterator[T]) -> Iterator[T]:
    deadline = time.monotonic() + SCAN_TIME
    for item in items:
        if time.monotonic() > deadline:
            raise TimeoutError
        yield item


def _fit_page(lines: Iterator[str], size: int, footer: Callable[[int], str]) -> str:
    """Join the lines that fit in `size` characters. If more remain, `footer` is given the number that are shown."""
    shown: list[str] = []
    chars_left = size - _FOOTER_LENGTH
    try:
        for line in lines:
            chars_left -= len(line) + 1
            if chars_left < 0 and shown:
                return "\n".join([*shown, f"[{footer(len(shown))}]"])
            shown.append(line)
    except (TimeoutError, DeadlineError):
        shown.append(f"[Stopped after {SCAN_TIME:.0f} seconds, so there may be more. Give a narrower path.]")
    return "\n".join(shown)
