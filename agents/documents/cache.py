"""Keeps conversions in a temporary file that has no name, so they take no memory and vanish with the process."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from .idle import IdleTimer
from .limits import MB
from .lines import ReadAt, Text
from .messages import Reply, Request
from .types import BinaryError, Document, DocumentError, Picture

Key = tuple[bytes, Request]
Converted = tuple[Reply, Sequence[bytes | memoryview]]


class _Spool:
    """A file that only grows. It is closed when the last document that reads from it is gone."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="wakeful-documents-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.size = 0

    def add(self, content: bytes | memoryview) -> ReadAt:
        with self._lock:
            start, length = self._file.seek(self.size), len(content)
            self._file.write(content)
            self._file.flush()
            self.size += length
        return lambda size, offset: os.pread(self._file.fileno(), max(min(size, length - offset), 0), start + offset)


class _Entry(NamedTuple):
    reply: Reply
    body: Text
    pictures: list[ReadAt]

    def document(self, name: str) -> Document:
        reply = self.reply
        if reply.error:
            raise (BinaryError if reply.binary else DocumentError)(reply.error)

        def load_pictures() -> tuple[Picture, ...]:
            return tuple(
                Picture(", ".join(filter(None, (name, part))), media_type, read_at(64 * MB, 0))
                for (part, media_type), read_at in zip(reply.pictures, self.pictures, strict=True)
            )

        return Document(reply.kind, self.body, reply.pages, tuple(reply.notes), reply.encoding, load_pictures)


class Cache:
    """Conversions by content and request. When it is full or has been idle for long, it starts afresh."""

    def __init__(self, max_bytes: int = 512 * MB, max_entries: int = 4096, idle_seconds: float = 900) -> None:
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._lock = threading.Lock()
        self._entries: dict[Key, _Entry] = {}
        self._converting: dict[Key, Future[_Entry]] = {}
        self._spool: _Spool | None = None
        self._idle = IdleTimer(idle_seconds, self.clear)

    def document(self, digest: bytes, request: Request, name: str, convert: Callable[[], Converted]) -> Document:
        """Return the stored document, or else convert it. Callers that come meanwhile share that conversion."""
        key = (digest, request)
        self._idle.touch()
        with self._lock:
            entry, theirs, mine = self._entries.get(key), self._converting.get(key), Future[_Entry]()
            if not (entry or theirs):
                self._converting[key] = mine
        if entry:
            return entry.document(name)
        if theirs:
            return theirs.result().document(name)
        try:
            entry = self._store(key, *convert())
            mine.set_result(entry)
        except BaseException as error:
            mine.set_exception(error)
            raise
        finally:
            with self._lock:
                del self._converting[key]
        return entry.document(name)

    def clear(self) -> None:
        with self._lock:
            self._entries, self._spool = {}, None

    def _store(self, key: Key, reply: Reply, contents: Sequence[bytes | memoryview]) -> _Entry:
        try:
            with self._lock:
                if not self._spool or self._spool.size > self._max_bytes or len(self._entries) >= self._max_entries:
                    self._entries, self._spool = {}, _Spool()
                spool, entries = self._spool, self._entries
            text, *pictures = map(spool.add, contents or [b""])
        except OSError as error:
            self.clear()
            raise DocumentError(f"The converted file could not be kept in the temporary folder: {error}.") from None
        entries[key] = entry = _Entry(reply, Text(text), pictures)
        if not (reply.has_pictures or reply.error):
            digest, request = key
            options = request.options._replace(pictures=not request.options.pictures)
            entries[digest, request._replace(options=options)] = entry
        return entry


CACHE = Cache()
