"""Opens text files in their own encoding, for callers that need the source and no conversion."""

import io
from typing import BinaryIO, TextIO

from .plain import Source
from .reader import read_document
from .sniffing import Label, format_of
from .types import DocumentError


def encoding_of(file: BinaryIO) -> str | None:
    """Return the file's codec, or None for a binary file. For text that is not UTF-8, this waits for a worker."""
    source = Source(file)
    found = format_of(source.head, Label(media_type="text/plain"))
    if found == "rtf":
        return "utf_8" if source.head.isascii() else "latin_1"
    try:
        return read_document(file, "", media_type="text/plain").encoding if found == "text" else None
    except DocumentError:
        return None


def as_text(file: BinaryIO) -> TextIO | None:
    """Open the file as text, without a byte order mark and with line feeds as line endings. None if it is binary."""
    encoding = encoding_of(file)
    if encoding is None:
        return None
    text = io.TextIOWrapper(file, encoding, errors="replace")
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text
