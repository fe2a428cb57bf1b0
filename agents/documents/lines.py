"""Numbered lines of UTF-8 text that lies in a file, with an index so that a late line costs what an early one does."""

import bisect
import codecs
import io
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

Lines = Iterator[tuple[int, str]]
ReadAt = Callable[[int, int], bytes]
"""Takes a size and an offset, as `os.pread` does."""

MAX_PIECE = 1024 * 1024
"""A longer line is read in pieces, to bound memory."""
SCAN_SECONDS = 20.0
_BLOCK = 64 * 1024


class LineIndex:
    """The number and offset of one line in each block of a text. It grows as far as the text is read."""

    def __init__(self) -> None:
        self._marks = [(1, 0)]
        self._scanned = 0
        self._lock = threading.Lock()

    def before(self, line: int, read_at: ReadAt) -> tuple[int, int]:
        """Return the number and offset of a line that is at most one block before this one."""
        deadline = time.monotonic() + SCAN_SECONDS
        with self._lock:
            while self._marks[-1][0] < line and (block := read_at(_BLOCK, self._scanned)):
                number = self._marks[-1][0]
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Line {line:,} is too far into this file; only {number:,} could be reached.")
                if block.endswith(b"\r") and read_at(1, self._scanned + len(block)) == b"\n":
                    block += b"\n"
                ends = block.count(b"\n") + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)
                if ends:
                    self._marks.append((number + ends, self._scanned + max(map(block.rfind, (b"\n", b"\r"))) + 1))
                self._scanned += len(block)
            # The line comes from an earlier mark, so that a start past the end still yields the last line.
            found = bisect.bisect_left(self._marks, (line, 0)) - 1
            if found > 0 and not read_at(1, self._marks[found][1]):
                found -= 1
            return self._marks[max(found, 0)]


class Text:
    """UTF-8 text, read without its byte order mark and with line feeds as line endings."""

    def __init__(self, read_at: ReadAt, index: LineIndex | None = None) -> None:
        self._read_at, self._index = read_at, index or LineIndex()

    def lines(self, start: int) -> Lines:
        number, offset = self._index.before(start, self._read_at)
        text = self._open(offset)
        while piece := text.readline(MAX_PIECE):
            yield number, piece
            number += piece.endswith("\n")

    def head(self, limit: int) -> str:
        return self._open(0).read(limit)

    def _open(self, offset: int) -> io.TextIOWrapper:
        if offset == 0 and self._read_at(3, 0) == codecs.BOM_UTF8:
            offset = 3
        return io.TextIOWrapper(io.BufferedReader(_Cursor(self._read_at, offset), _BLOCK), "utf_8", errors="replace")


class _Cursor(io.RawIOBase):
    """One reader's own position in a shared file."""

    def __init__(self, read_at: ReadAt, offset: int) -> None:
        self._read_at, self._offset = read_at, offset

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read_at(len(buffer), self._offset)
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
