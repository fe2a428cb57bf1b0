"""Keeping books in step with files. Files are looked at when they are needed, so nothing is watched or polled."""

import asyncio
import time
from collections.abc import Iterable
from typing import Protocol

import structlog

from ...state.common.blocking import in_thread
from ...state.common.tasks import stop
from ...state.db.store import Store
from ...state.memory import documents
from ...state.memory.collections import Chunk, Collection
from ..tools.base import ToolError

PATIENCE = 20.0
"""Seconds that a search waits for indexing, before it goes on with what there is."""
REST = 10
"""After a scan, a source rests this many times the processor time that it took."""

log = structlog.get_logger()


class DocumentSource(Protocol):
    @property
    def book(self) -> Collection: ...

    def scan(self) -> dict[str, str]:
        """Each document's key, with a stamp that changes when it does."""
        ...

    def read(self, key: str) -> list[Chunk]: ...


class Indexer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._passes: dict[Collection, asyncio.Task[None]] = {}
        self._rest_until: dict[Collection, float] = {}
        self._indexed: dict[Collection, int] = {}
        self._turns = asyncio.Semaphore(4)

    def begin(self, sources: Iterable[DocumentSource]) -> list[asyncio.Task[None]]:
        passes = []
        for source in sources:
            if source.book not in self._passes and time.monotonic() >= self._rest_until.get(source.book, 0):
                self._passes[source.book] = asyncio.create_task(self._pass(source))
            if source.book in self._passes:
                passes.append(self._passes[source.book])
        return passes

    async def refresh(self, sources: Iterable[DocumentSource]) -> None:
        if passes := self.begin(sources):
            await asyncio.wait(passes, timeout=PATIENCE)

    async def close(self) -> None:
        await stop(*self._passes.values())

    async def _pass(self, source: DocumentSource) -> None:
        book = source.book
        try:
            async with self._turns:
                stamps, cost = await in_thread(_timed_scan, source)
            self._rest_until[book] = time.monotonic() + cost * REST
            if (digest := hash(frozenset(stamps.items()))) != self._indexed.get(book):
                await self._update(source, stamps)
                self._indexed[book] = digest
        except OSError as error:
            log.warning("cannot read a folder; its index stays as it is", folder=book.owner, cause=str(error))
        finally:
            del self._passes[book]

    async def _update(self, source: DocumentSource, stamps: dict[str, str]) -> None:
        stored = await self._store.read(documents.stamps, source.book)
        for key in stored.keys() - stamps.keys():
            await self._replace(source.book, key, [], None)
        for key, stamp in stamps.items():
            if stored.get(key) != stamp:
                try:
                    async with self._turns:
                        parts = await in_thread(source.read, key)
                except (ToolError, PermissionError, FileNotFoundError) as error:
                    log.warning("cannot index a file", folder=source.book.owner, file=key, cause=str(error))
                    parts = []
                await self._replace(source.book, key, parts, stamp)

    async def _replace(self, book: Collection, key: str, parts: list[Chunk], stamp: str | None) -> None:
        for first in range(0, len(parts), documents.BATCH):
            await self._store.write(documents.put_parts, book, key, first, parts[first : first + documents.BATCH])
        while not await self._store.write(documents.conclude, book, key, len(parts), stamp):
            pass


def _timed_scan(source: DocumentSource) -> tuple[dict[str, str], float]:
    began = time.thread_time()
    return source.scan(), time.thread_time() - began
