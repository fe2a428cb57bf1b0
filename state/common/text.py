"""Text and JSON in the form that both databases and every provider accept."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# The group matches what is kept: an escaped backslash or a surrogate pair. The rest matches NUL or half a pair.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\u0000|\\ud[89a-f]\w\w", re.IGNORECASE)


def clean(text: str) -> str:
    """Replace NUL and lone surrogates, which PostgreSQL and UTF-8 refuse."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def clean_json(text: str) -> str:
    """Replace NUL and lone surrogates in JSON text, where they may also appear as escapes."""
    return _ESCAPE.sub(lambda found: found[1] or r"\ufffd", clean(text)) if "\\u" in text else clean(text)


def encode(value: Any) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def decode(text: str | bytes) -> Any:
    return from_json(text)


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """Return a JSON value with `change` applied to every string, including keys."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(change, key): map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(change, item) for item in value]
    return value


def shorten(text: str, limit: int, hint: str = "", *, length: int | None = None) -> str:
    """Keep the head and the tail of a long text, and say what is left out.

    `length` is that of the whole text, if its middle has been dropped already.
    """
    if (length := length or len(text)) <= limit:
        return text
    head, tail = limit * 2 // 3, limit // 3
    return f"{text[:head]}\n[… {length - head - tail:,} characters left out{hint} …]\n{text[len(text) - tail :]}"


class FrontMatter(NamedTuple):
    """The front matter of a Markdown text."""

    keys: str
    line: int
    """The number of the line on which `keys` begins."""
    end: int
    """The offset at which the rest of the text begins."""


def front_matter(text: str, opening: str = "---", closing: str = "---") -> FrontMatter | None:
    """Return the block between two fences at the start of a Markdown text. Each fence is a pattern for a whole line."""
    found = re.match(rf"(?ms)\s*(?:{opening})[ \t]*\n(.*?)^(?:{closing})[ \t]*$", text)
    return FrontMatter(found[1], text.count("\n", 0, found.start(1)) + 1, found.end()) if found else None
