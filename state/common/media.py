"""Detects media types from content, because labels can be wrong and providers refuse a mislabelled attachment."""

import re

UNKNOWN = "application/octet-stream"
ATTACHABLE = {
    "application/pdf": rb"\s*%PDF-",
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
"""The media types that can go to a model as attachments, each with the bytes that such a file begins with."""


def attachable(content: bytes) -> str | None:
    """Return the content's media type if it can go to a model as an attachment."""
    return next((kind for kind, magic in ATTACHABLE.items() if re.match(magic, content[:1024])), None)


def type_of(content: bytes, label: str | None) -> str:
    """Return the content's media type. The label is trusted only if it does not claim an attachable type."""
    return attachable(content) or (label if label and label not in ATTACHABLE else UNKNOWN)
