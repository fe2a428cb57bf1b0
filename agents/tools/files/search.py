"""Listing and searching a workspace, within a page and a time limit."""

import itertools
import re
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from ....state.common.deadlines import DeadlineError
from ....state.common.globs import GlobSet, expand_braces
from ....state.common.patterns import Pattern
from ...documents.types import Document, DocumentError, Options
from ..base import Harness, ToolError
from ..reading import scrubber_for
from .access import Workspace, list_entries, open_file, walk
from .read import Projects, open_document
from .text import SCAN_TIME

T = TypeVar("T")

MAX_PATTERN = 1000
MAX_COMBINATIONS = 256
MAX_EXCERPT = 300
MAX_NAMES = 600
"""The characters for naming files that were not searched."""
# These are entered only when `path` names them.
_SKIPPED_FOLDERS = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__"})
_FOOTER_LENGTH = 160
_TEXT_ONLY = Options(pictures=False)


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
    wanted, gaps = _name_filter(glob or "*", start, workspace), _Gaps()
    deadline, projects = time.monotonic() + SCAN_TIME, Projects(workspace.root)

    def hits_in(document: Document, place: str) -> Iterator[str]:
        for number, piece in _with_deadline(document.lines(), deadline):
            if matches(line := piece.removesuffix("\n")):
                yield f"{place}:{number}: {_excerpt(scrubber_for(document, harness.scrub)(line), matches)}"

    def hits_of(entry: Path) -> Iterator[str]:
        place, has_hits = workspace.show(entry), False
        with open_file(entry) as file:
            document = open_document(file, entry.name, "", _TEXT_ONLY, source=projects.has_page(entry))
            if document.kind == "image" or (document.notes and document.kind not in ("text", "html")):
                gaps.in_part.append(place)
            for hit in hits_in(document, place):
                has_hits = True
                yield hit
            if document.kind == "html" and not has_hits:
                source = open_document(file, entry.name, "", _TEXT_ONLY, source=True)
                yield from hits_in(source, f"{place} (source=true)")

    def hits() -> Iterator[str]:
        if not start.is_dir():
            yield from hits_of(start)
            return
        for entry, status in _with_deadline(walk(start, _SKIPPED_FOLDERS), deadline):
            if stat.S_ISREG(status.st_mode) and wanted(entry):
                try:
                    yield from hits_of(entry)
                except FileNotFoundError:
                    continue
                except TimeoutError:
                    raise
                except (OSError, ToolError, DocumentError):
                    gaps.unread.append(workspace.show(entry))

    size = harness.page_size - min(2 * MAX_NAMES, harness.page_size // 4)
    found = _fit_page(hits(), size, lambda _: "More lines match; narrow the search.") or "[No line matches.]"
    return "\n".join([found, *gaps.describe(min(MAX_NAMES, harness.page_size // 8))])


class _Gaps:
    """The files that a search could not look into, or not into all of."""

    def __init__(self) -> None:
        self.unread: list[str] = []
        self.in_part: list[str] = []

    def describe(self, size: int) -> Iterator[str]:
        if self.unread:
            yield f"[Not searched, as they are binary, damaged or locked: {_some_of(self.unread, size)}.]"
        if self.in_part:
            names = _some_of(self.in_part, size)
            yield f"[Pictures, attachments or hidden parts were not searched in: {names}. read_file tells more.]"


def _some_of(names: list[str], size: int) -> str:
    lengths = itertools.accumulate(len(name) + 2 for name in names)
    shown = max(sum(length <= size for length in lengths), 1)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if shown < len(names) else "")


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


def _with_deadline(items: Iterator[T], deadline: float | None = None) -> Iterator[T]:
    deadline = deadline or time.monotonic() + SCAN_TIME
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
