"""Gives a text a page at a time."""

import time
from collections.abc import Callable, Iterator

from ..base import ToolError

Lines = Iterator[tuple[int, str]]

SCAN_TIME = 20.0
_FOOTER_LENGTH = 160


def paginate(
    lines: Lines, offset: int, limit: int, column: int, size: int, scrub: Callable[[str], str], arguments: str = ""
) -> str:
    """Return the whole lines from `offset` that fit in `size` characters, with a footer that says how to read on.

    If the first line alone does not fit, return a part of it. The footer repeats the further `arguments`.
    """
    chars_left = max(size - _FOOTER_LENGTH - len(arguments), size // 2)
    deadline = time.monotonic() + SCAN_TIME
    shown: list[str] = []
    to_skip, number = column, 0
    for number, piece in lines:
        if number < offset:
            if time.monotonic() > deadline:
                raise ToolError(f"Line {offset:,} is too far into this file; only {number:,} could be reached.")
            continue
        if limit and number >= offset + limit:
            return _with_footer(shown, offset, number, arguments)
        piece = scrub(piece)
        if number == offset:
            piece, to_skip = piece[to_skip:], max(to_skip - len(piece), 0)
        if len(piece) > chars_left:
            if number > offset:
                return _with_footer(shown, offset, number, arguments)
            part = "".join(shown) + piece[:chars_left]
            place = f"offset={number}, column={column + len(part)}"
            return f"{part}\n[Line {number} goes on. Read on with {place}{arguments}.]"
        shown.append(piece)
        chars_left -= len(piece)
    if number == 0:
        return "[The file is empty.]"
    if number < offset:
        raise ToolError(f"offset={offset} is past the end: the last line is {number}.")
    return "".join(shown)


def is_partial(page: str) -> bool:
    """Whether a page ends with the footer that says how to read on."""
    return page.endswith(".]") and "Read on with offset=" in page.rpartition("\n")[2]


def _with_footer(shown: list[str], first: int, next_line: int, arguments: str) -> str:
    return f"{''.join(shown)}[Lines {first} to {next_line - 1}. Read on with offset={next_line}{arguments}.]"
