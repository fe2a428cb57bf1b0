"""Listing and searching a workspace, within a page and a time limit."""

import contextlib
import re
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from pydantic_core import SchemaError, SchemaValidator, core_schema

from ....state.common.globs import GlobSet
from ..base import Harness, ToolError
from .access import Workspace, entries, open_file, walk
from .text import SCAN_TIME, as_text, pieces

T = TypeVar("T")

MAX_PATTERN = 1000
SHOWN_OF_LINE = 300
# Entered only when `path` names them.
_MACHINE_MADE = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__"})
_FOOTER = 160


def listing(workspace: Workspace, path: str, pattern: str | None, offset: int, size: int) -> str:
    folder = workspace.to_read(path)
    if pattern:
        wanted = _name_filter(pattern, folder, workspace)
        found = ((place, status) for place, status in _in_time(walk(folder, _MACHINE_MADE)) if wanted(place))
    else:
        found = ((folder / name, status) for name, status in entries(folder))
    lines = (
        workspace.show(place) + _describe(status.st_mode, status.st_size)
        for index, (place, status) in enumerate(found, 1)
        if index >= offset
    )
    return _fit(lines, size, lambda shown: f"See more with offset={offset + shown}.") or "[No files.]"


def search(workspace: Workspace, pattern: str, path: str, glob: str | None, harness: Harness) -> str:
    start, matches = workspace.to_read(path), _matcher(pattern)
    wanted = _name_filter(glob or "*", start, workspace)

    def lines() -> Iterator[tuple[Path, int, str]]:
        if not start.is_dir():
            yield from _lines_of(start)
            return
        for place, status in walk(start, _MACHINE_MADE):
            if stat.S_ISREG(status.st_mode) and wanted(place):
                with contextlib.suppress(OSError, ToolError):  # Gone or unreadable since it was listed.
                    yield from _lines_of(place)

    hits = (
        f"{workspace.show(place)}:{number}: {_excerpt(harness.scrub(line), matches)}"
        for place, number, line in _in_time(lines())
        if matches(line)
    )
    return _fit(hits, harness.page_size, lambda _: "More lines match; narrow the search.") or "[No line matches.]"


def _lines_of(place: Path) -> Iterator[tuple[Path, int, str]]:
    with open_file(place) as file:
        if text := as_text(file):
            for number, piece in pieces(text):
                yield place, number, piece.removesuffix("\n")


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Pydantic's engine takes linear time on any pattern, which Python's does not."""
    if len(pattern) > MAX_PATTERN:
        raise ToolError(f"The pattern is over {MAX_PATTERN} characters.")
    any_case = "" if any(letter.isupper() for letter in re.sub(r"\\.", "", pattern)) else "(?i)"
    try:
        schema = core_schema.str_schema(pattern=any_case + pattern, regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError as error:
        cause = str(error).rpartition("\n")[2].strip()
        raise ToolError(f"Not a usable regular expression ({cause}). Put \\ before signs meant literally.") from None


def _excerpt(line: str, matches: Callable[[str], bool]) -> str:
    """Of a long line, the part where it matches."""
    if len(line) <= SHOWN_OF_LINE:
        return line
    starts = range(0, len(line), SHOWN_OF_LINE // 2)
    start = next((start for start in starts if matches(line[start : start + SHOWN_OF_LINE])), 0)
    return f"[from column {start}] {line[start : start + SHOWN_OF_LINE]}…"


def _name_filter(glob: str, folder: Path, workspace: Workspace) -> Callable[[Path], bool]:
    if len(glob) > MAX_PATTERN or glob.count(",") > 20:
        raise ToolError(f"A glob has at most {MAX_PATTERN} characters and 20 alternatives.")
    globs = GlobSet([glob if "/" in glob else f"**/{glob}"])
    return lambda place: globs.match(str(place.relative_to(folder))) or globs.match(workspace.show(place))


def _describe(mode: int, size: int) -> str:
    if stat.S_ISDIR(mode):
        return "/"
    return " (link)" if stat.S_ISLNK(mode) else f" ({size:,} bytes)"


def _in_time(items: Iterator[T]) -> Iterator[T]:
    deadline = time.monotonic() + SCAN_TIME
    for item in items:
        if time.monotonic() > deadline:
            raise TimeoutError
        yield item


def _fit(lines: Iterator[str], size: int, advice: Callable[[int], str]) -> str:
    shown: list[str] = []
    room = size - _FOOTER
    try:
        for line in lines:
            room -= len(line) + 1
            if room < 0 and shown:
                return "\n".join([*shown, f"[{advice(len(shown))}]"])
            shown.append(line)
    except TimeoutError:
        shown.append(f"[Stopped after {SCAN_TIME:.0f} seconds, so there may be more. Give a narrower path.]")
    return "\n".join(shown)
