"""Reads any file: UTF-8 text in place, and all else through a worker process and a cache."""

import hashlib
from typing import BinaryIO

from .cache import CACHE
from .limits import MAX_BYTES, MB
from .messages import CHUNK, Request, new_buffer
from .plain import Source, read_plain
from .sniffing import format_of, is_binary, label_of
from .types import BinaryError, Document, DocumentError, Options
from .workers import WORKERS

_DEFAULTS = Options()


def read_document(
    source: BinaryIO | bytes, name: str, *, media_type: str = "", url: str = "", options: Options = _DEFAULTS
) -> Document:
    """Read a file, or raise `DocumentError`. This blocks, so call it in a thread and outside any transaction.

    `media_type` is a label that may be wrong; "text/plain" gives the source of a web page or a mail. `url` is the base
    of links. The document may read from `source`, so keep that open.
    """
    file, label = Source(source), label_of(name, media_type)
    found = format_of(file.head, label)
    if found == "text" and not (options.part or options.pages) and (plain := read_plain(file, label, options.encoding)):
        return plain
    if found == "text" and not options.encoding and is_binary(file.head):
        raise BinaryError(f"This is a binary file of {file.size:,} bytes, which cannot be read as text.")
    if file.size > MAX_BYTES:
        raise DocumentError(f"This file has {file.size // MB:,} MB. Only UTF-8 text may be over {MAX_BYTES // MB} MB.")
    request = Request(label, url if found == "html" else "", options)
    digest = _digest(file)

    def load() -> memoryview:
        data = new_buffer(file.size)
        if _digest(file, copy_to=data) != digest:
            raise DocumentError("This file changed while it was read. Read it again.")
        return data

    return CACHE.document(digest, request, name, lambda: WORKERS.convert(request, load))


def _digest(file: Source, copy_to: memoryview | None = None) -> bytes:
    digest = hashlib.sha256()
    for offset in range(0, file.size, CHUNK):
        digest.update(chunk := file.read_at(min(CHUNK, file.size - offset), offset))
        if copy_to is not None:
            copy_to[offset : offset + len(chunk)] = chunk
    return digest.digest()
