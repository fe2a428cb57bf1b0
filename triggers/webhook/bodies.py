"""Parses the bytes of a webhook delivery into the `body` of its event."""

import codecs
import contextlib
import json
import re
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from ...state.common import media
from ...state.common.multipart import MAX_CONTENT_TYPE, MULTIPART, content_type_header, form_parts

MAX_DEPTH = 100
MAX_VALUES, MAX_CONTAINERS = 2_000_000, 500_000
MAX_FIELDS = 10_000
MAX_INTEGER_DIGITS = 100
# A form begins with a field's name and an equals sign. Prose and XML may have equals signs too, but further on.
_FORM = re.compile(r"\s*+[^\s=<]++=")
_ENCODED_PIECE = re.compile(r"(?s).{1,65536}(?:(?<=%)[^%]{0,2}|(?<=%.)[^%]?)?")


class ParsedBody(NamedTuple):
    value: Any
    parse_error: str | None = None
    """Why the body is kept as text although it looked like JSON or a form."""
    content: bytes | None = None
    """The bytes of an upload, or of a body that is a document or is not text."""
    media_type: str | None = None
    source: str | None = None
    """A text that has every string of `value` in it as it is, and is quicker to search for secrets."""


def parse(raw: bytes, content_type: str) -> ParsedBody:
    """Parse a body. Text that cannot be parsed stays text, and anything else stays bytes."""
    content_type = content_type[:MAX_CONTENT_TYPE]
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == MULTIPART and raw.count(b"\n--") <= MAX_FIELDS:
        with contextlib.suppress(Exception):  # The email parser raises errors of many types for a malformed form.
            return _multipart(raw, content_type)
    if media.is_binary_document(raw):
        return ParsedBody(None, content=raw, media_type=media.type_of(raw, media_type))
    try:
        text = raw.decode(_charset(content_type) or json.detect_encoding(raw)).removeprefix("\ufeff")
    except (ValueError, LookupError):
        return ParsedBody(None, content=raw, media_type=media.markup_type(raw, "") or media.type_of(raw, media_type))
    # `curl -d` labels every body as a form, so the content is trusted over the Content-Type.
    looks_like_json = text.lstrip().startswith(("{", "[")) and not text.startswith("{\\rtf")
    if not looks_like_json and (markup := media.markup_type(raw, media_type)):
        return ParsedBody(text, content=raw, media_type=markup)  # Filters see the source, and the model its text.
    try:
        if looks_like_json or (text and media_type.endswith("json")):
            return ParsedBody(parse_json(text), source=None if "\\" in text else text)
        if media_type == "application/x-www-form-urlencoded" and _FORM.match(text):
            return ParsedBody(_form(text))
    except ValueError as error:
        return ParsedBody(text, parse_error=f"the body is kept as text: {error}")
    return ParsedBody(text)


def parse_json(text: str) -> Any:
    """Parse JSON. Raises `ValueError` if it is malformed, too large or nested too deep."""
    containers = text.count("{") + text.count("[")
    if containers > MAX_CONTAINERS or text.count(",") > MAX_VALUES:
        raise ValueError(f"more than {MAX_CONTAINERS:,} opening brackets or {MAX_VALUES:,} commas")
    try:
        value = _DECODER.decode(text)
        too_deep = containers > MAX_DEPTH and _is_too_deep(value)
    except RecursionError:
        value, too_deep = None, True
    if too_deep:
        raise ValueError(f"nested deeper than {MAX_DEPTH}")
    return value


# Hooks written in Python let the parsing thread yield the GIL, so a large body does not stall the event loop.
_DECODER = json.JSONDecoder(
    object_hook=lambda members: members,
    parse_int=lambda digits: int(digits) if len(digits) <= MAX_INTEGER_DIGITS else digits,
    parse_float=lambda digits: float(digits),
    parse_constant=lambda _: None,
    strict=False,
)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        if not (level := [item for items in children for item in items if isinstance(item, dict | list)]):
            return False
    return True


def _charset(content_type: str) -> str | None:
    if "charset" not in content_type.lower():
        return None
    charset = content_type_header(content_type).get_content_charset()
    if charset and codecs.lookup(charset).name in ("punycode", "idna"):
        raise LookupError(charset)  # These are no charsets, and take quadratic time.
    return charset


def _form(text: str) -> dict[str, Any]:
    if text.count("&") >= MAX_FIELDS:
        raise ValueError("Max number of fields exceeded")
    pairs = (field.partition("=") for field in text.split("&") if field)
    return _fields([(_unquote(name), _unquote(value)) for name, _, value in pairs])


def _unquote(text: str) -> str:
    """Decode a form's name or value in pieces, since `urllib` takes 80 bytes of memory for each escape."""
    pieces = _ENCODED_PIECE.findall(text.replace("+", " "))
    return b"".join(map(unquote_to_bytes, pieces)).decode(errors="replace")


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A form's values by field name. A field that occurs more than once gets a list of its values."""
    fields: dict[str, list[Any]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def _multipart(raw: bytes, content_type: str) -> ParsedBody:
    """Parse a multipart form. A single upload becomes the event's content; with several, the whole raw form does."""
    pairs, uploads = [], []
    for field, filename, media_type, content in form_parts(raw, content_type):
        if filename is None:
            pairs.append((field, content.decode(errors="replace")))
        else:
            pairs.append((field, {"filename": filename, "media_type": media_type, "size": len(content)}))
            uploads.append((content, media_type))
    if pairs and not uploads:
        return ParsedBody(_fields(pairs))
    content, media_type = uploads[0] if len(uploads) == 1 else (raw, MULTIPART)
    return ParsedBody(_fields(pairs), content=content, media_type=media.type_of(content, media_type))
