"""Cutting a text into passages, and showing passages within a size."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ...state.db.transaction import Row
from ...state.memory.tokenizer import query_terms, terms

PASSAGE = 1000
"""Characters; about what a small embedding model reads."""
MIN_SHOWN = 80

_BREAKS = (r"\n\s*\n", r"\n", r"[.!?]\s|\u3002", r"\s")
_HEADING_OR_FENCE = re.compile(r"(?m)^(?:```|~~~|#{1,6} +(.+)$|\[(Page \d+)\]$)")


def split_text(text: str, size: int) -> Iterator[str]:
    """Pieces of at most `size`, ended at a paragraph, line, sentence or word where there is one."""
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text):
            window = text[start + size // 3 : end]
            last = next(filter(None, (list(re.finditer(pattern, window)) for pattern in _BREAKS)), None)
            end = start + size // 3 + last[-1].end() if last else end
        if piece := text[start:end].strip():
            yield piece
        start = end


def sections(text: str) -> Iterator[tuple[str, str]]:
    """Each Markdown section or PDF page: its heading, and the text under it."""
    heading, start, fenced = "", 0, False
    for found in _HEADING_OR_FENCE.finditer(text):
        if not found.lastindex:
            fenced = not fenced
        elif not fenced:
            yield heading, text[start : found.start()]
            heading, start = found[found.lastindex].strip(), found.end()
    yield heading, text[start:]


def listing(rows: Sequence[Row], query: str, room: int) -> str:
    """`- title: text` lines in at most `room` characters. No one passage takes more than half from the others."""
    lines: list[str] = []
    longest = room // 2 if len(rows) > 1 else room
    for row in rows:
        line, allowed = _line(row.title, row.text), min(room, longest)
        if len(line) > allowed:
            space = allowed - len(_line(row.title, "… …"))
            if space < MIN_SHOWN:
                continue
            line = _line(row.title, f"…{_excerpt(row.text, query, space)}…")
        lines.append(line)
        room -= len(line) + 1
    return "\n".join(lines)


def distinct(rows: Iterable[Row]) -> list[Row]:
    return list({row.number: row for row in rows}.values())


def _line(title: str, text: str) -> str:
    # Further lines are indented, so that none can pass for another note or for a part of the prompt.
    return "\n  ".join(f"- {title}: {text}".splitlines())


def _excerpt(text: str, query: str, size: int) -> str:
    wanted = set(query_terms(query))
    return max(
        split_text(" ".join(text.split()), size), key=lambda piece: len(wanted.intersection(terms(piece))), default=""
    )
