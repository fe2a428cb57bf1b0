"""Formatting chunks and thread state for the model, within a limit of characters."""

from collections.abc import Sequence

from ...state.memory import thread_state
from ...state.memory.tokenizer import query_terms, terms
from ...state.rows import ChunkRow, StateValueRow
from .chunking import split_text

MIN_EXCERPT_CHARS = 80


def format_chunks(chunks: Sequence[ChunkRow], query: str, max_chars: int) -> str:
    """Return a `- title: text` item for each chunk that fits. Of several chunks, none takes over half of `max_chars`.

    A chunk that is too long is shown by the part that best matches the query.
    """
    items: list[str] = []
    chars_left, max_item_chars = max_chars, max_chars // 2 if len(chunks) > 1 else max_chars
    for chunk in chunks:
        item, allowed = _item(chunk.title, chunk.text), min(chars_left, max_item_chars)
        if len(item) > allowed:
            excerpt_chars = allowed - len(_item(chunk.title, "… …"))
            if excerpt_chars < MIN_EXCERPT_CHARS:
                continue
            item = _item(chunk.title, f"…{_excerpt(chunk.text, query, excerpt_chars)}…")
        items.append(item)
        chars_left -= len(item) + 1
    return "\n".join(items)


def format_state(values: Sequence[StateValueRow], max_chars: int) -> str:
    """Return a line for each value. No value is truncated: if they do not all fit, the longest show only their key."""
    lines = {row.key: thread_state.line(row.key, row.value) for row in values}
    excess = sum(len(line) + 1 for line in lines.values()) - 1 - max_chars
    for key in sorted(lines, key=lambda key: -len(lines[key])):
        if excess <= 0:
            break
        placeholder = thread_state.line(key, "[too long to show]")
        excess -= len(lines[key]) - len(placeholder)
        lines[key] = placeholder
    return "\n".join(lines.values())[: max(max_chars, 0)]


def _item(title: str, text: str) -> str:
    # Lines after the first are indented, so that none can pass for another note or for a part of the prompt.
    return "\n  ".join(f"- {title}: {text}".splitlines())


def _excerpt(text: str, query: str, max_chars: int) -> str:
    wanted = set(query_terms(query))
    pieces = split_text(" ".join(text.split()), max_chars)
    return max(pieces, key=lambda piece: len(wanted.intersection(terms(piece))), default="")
