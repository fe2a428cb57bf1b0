"""Reads UTF-8 text where it lies, with no worker and no copy."""

import codecs
import functools
import io
import os
import re
import threading
import time
from dataclasses import dataclass, field
from typing import BinaryIO

from .limits import MAX_BYTES, MB
from .lines import LineIndex, Text
from .sniffing import HEAD_BYTES, Label
from .types import Document

_SEVEN_BIT_ESCAPE = re.compile(rb"\x1b\$(?:[@B]|\)C)")
"""ISO 2022 switches to Japanese or Korean with these, and is valid UTF-8 all the same."""
_SETTLED_SECONDS = 0.05
"""A file that changed more recently could change again within the same tick of its timestamps."""


class Source:
    """The bytes of a file, which several threads can read at once."""

    def __init__(self, source: BinaryIO | bytes) -> None:
        self._file = io.BytesIO(source) if isinstance(source, bytes) else source
        self._lock = threading.Lock()
        self.size = self._file.seek(0, os.SEEK_END)
        self.head = self.read_at(HEAD_BYTES, 0)

    def read_at(self, size: int, offset: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(size)
            self._file.seek(0)
            return data

    def identity(self) -> tuple[int, ...] | None:
        """Return what tells this version of a large file from all others, if anything short of its content does."""
        if self.size < MB:
            return None
        try:
            stat = os.fstat(self._file.fileno())
        except OSError:
            return None
        settled = time.time() - stat.st_ctime > _SETTLED_SECONDS
        return (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) if settled else None


@dataclass
class _Known:
    """What earlier reads of a file found out."""

    is_utf8: bool | None = None
    index: LineIndex = field(default_factory=LineIndex)


@functools.lru_cache(8)
def _known(identity: tuple[int, ...]) -> _Known:
    return _Known()


def read_plain(source: Source, label: Label, encoding: str) -> Document | None:
    """Return the text of a file if it is UTF-8."""
    if (encoding or label.charset or "utf8").lower().replace("-", "").replace("_", "") != "utf8":
        return None
    known = _known(identity) if (identity := source.identity()) else _Known()
    if known.is_utf8 is None:
        known.is_utf8 = _is_utf8(source)
    return Document("text", Text(source.read_at, known.index), encoding="utf_8") if known.is_utf8 else None


def _is_utf8(source: Source) -> bool:
    if b"\0" in source.head or _SEVEN_BIT_ESCAPE.search(source.head):
        return False
    # A file that is too large to convert is judged by its start.
    checked = source.size if source.size <= MAX_BYTES else MB
    decoder = codecs.getincrementaldecoder("utf_8")()
    try:
        for offset in range(0, checked, MB):
            decoder.decode(source.read_at(MB, offset))
        decoder.decode(b"", final=checked == source.size)
    except UnicodeDecodeError:
        return False
    return True
