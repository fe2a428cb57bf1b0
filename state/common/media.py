"""What kind of content a file or a body is. Providers refuse an attachment whose label is wrong, and labels mislead."""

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
    return next((kind for kind, magic in ATTACHABLE.items() if re.match(magic, content[:1024])), None)


def type_of(content: bytes, label: str | None) -> str:
    return attachable(content) or (label if label and label not in ATTACHABLE else UNKNOWN)
