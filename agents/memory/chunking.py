"""Splitting a document into chunks."""

import re
from collections.abc import Iterator

CHUNK_CHARS = 1000
"""A chunk has at most this many characters, which is about what a small embedding model reads."""

_BREAKS = (r"\n\s*\n", r"\n", r"[.!?]\s|\u3002", r"\s")
_HEADING_OR_FENCE = re.compile(r"(?m)^(?:```|~~~|#{1,6} +(.+)$|\[(Page \d+)\]$)")


def split_text(text: str, max_chars: int) -> Iterator[str]:
    """Yield pieces of at most `max_chars`. Each ends with a paragraph, line, sentence or word, if possible."""
    start = 0
    while start < len(text):
        end = start + max_chars
        if end < len(text):
            earliest_end = start + max_chars // 3
            window = text[earliest_end:end]
            breaks = next(filter(None, (list(re.finditer(pattern, window)) for pattern in _BREAKS)), None)
            end = earliest_end + breaks[-1].end() if breaks else end
        if piece := text[start:end].strip():
            yield piece
        start = end


def sections(text: str) -> Iterator[tuple[str, str]]:
    """Yield the heading and the body of each Markdown section or PDF page."""
    heading, start, in_code_block = "", 0, False
    for match in _HEADING_OR_FENCE.finditer(text):
        if not match.lastindex:
            in_code_block = not in_code_block
        elif not in_code_block:
            yield heading, text[start : match.start()]
            heading, start = match[match.lastindex].strip(), match.end()
    yield heading, text[start:]
