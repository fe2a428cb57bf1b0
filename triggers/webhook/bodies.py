"""Parses the bytes of a webhook delivery into the `body` of its event."""

import contextlib
import json
import re
from email import policy
from email.message import Message
from email.parser import BytesParser
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from ...state.common import media
from ...state.common.secrets import Secrets

MAX_DEPTH = 100
MAX_VALUES, MAX_CONTAINERS = 2_000_000, 500_000
MAX_FIELDS = 10_000
MAX_INTEGER_DIGITS = 100
# A form begins with a field's name and an equals sign. Prose and XML may have equals signs too, but further on.
_FORM = re.compile(r"\s*[^\s=<]+=")


class ParsedBody(NamedTuple):
    value: Any
    parse_error: str | None = None
    """Why the body is kept as text although it looked like JSON or a form."""
    content: bytes | None = None
    """The bytes of an upload, or of a body that is not text."""
    media_type: str | None = None


def parse(raw: bytes, content_type: str, secrets: Secrets) -> ParsedBody:
    """Parse a body and scrub secrets from it. Text that cannot be parsed stays text, and anything else stays bytes."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "multipart/form-data" and raw.count(b"\n--") <= MAX_FIELDS:
        with contextlib.suppress(Exception):  # The email parser raises errors of many types for a malformed form.
            return _multipart(raw, content_type, secrets)
    if detected_type := media.attachable(raw):
        return ParsedBody(None, content=raw, media_type=detected_type)
    try:
        text = raw.decode(_charset(content_type) or json.detect_encoding(raw)).removeprefix("\ufeff")
    except (ValueError, LookupError):
        return ParsedBody(None, content=raw, media_type=media.type_of(raw, secrets.scrub(media_type)))
    # `curl -d` labels every body as a form, so the content is trusted over the Content-Type.
    looks_like_json = text.lstrip().startswith(("{", "["))
    try:
        if looks_like_json or (text and media_type.endswith("json")):
            return ParsedBody(parse_json(text, secrets))
        if media_type == "application/x-www-form-urlencoded" and _FORM.match(text):
            pairs = parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FIELDS)
            return ParsedBody(secrets.scrub_all(_fields(pairs)))
    except ValueError as error:
        return ParsedBody(secrets.scrub(text), parse_error=f"the body is kept as text: {error}")
    return ParsedBody(secrets.scrub(text))


def parse_json(text: str, secrets: Secrets) -> Any:
    """Parse JSON and scrub secrets from it. Raises `ValueError` if it is malformed, too large or nested too deep."""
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
    # Without escapes, a secret in any value would also show in the raw text, which is quicker to search.
    return value if "\\" not in text and secrets.scrub(text) == text else secrets.scrub_all(value)


# Hooks written in Python let the parsing thread yield the GIL, so a large body does not stall the event loop.
_DECODER = json.JSONDecoder(
    object_hook=lambda members: members,
    parse_int=lambda digits: int(digits) if len(digits) <= MAX_INTEGER_DIGITS else digits,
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
    header = Message()
    header["content-type"] = content_type
    return header.get_content_charset()


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A form's values by field name. A field that occurs more than once gets a list of its values."""
    fields: dict[str, list[Any]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def _multipart(raw: bytes, content_type: str, secrets: Secrets) -> ParsedBody:
    """Parse a multipart form. A single upload becomes the event's content; with several, the whole raw form does."""
    message = BytesParser(policy=policy.HTTP).parsebytes(
        f"content-type: {content_type}\r\n\r\n".encode("latin-1") + raw
    )
    pairs, uploads = [], []
    for part in message.iter_parts():
        payload: Any = part.get_payload(decode=True) or b""
        value = payload.decode(errors="replace") if part.get_filename() is None else None
        if value is None:
            value = {"filename": part.get_filename(), "media_type": part.get_content_type(), "size": len(payload)}
            uploads.append((payload, part.get_content_type()))
        pairs.append((str(part.get_param("name", "", "content-disposition")), value))
    fields = secrets.scrub_all(_fields(pairs))
    if pairs and not uploads:
        return ParsedBody(fields)
    content, media_type = uploads[0] if len(uploads) == 1 else (raw, "multipart/form-data")
    return ParsedBody(fields, content=content, media_type=media.type_of(content, secrets.scrub(media_type)))
