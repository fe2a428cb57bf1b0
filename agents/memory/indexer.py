"""Keeping collections in step with files. Files are scanned when a search needs them; nothing is watched or polled."""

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

REFRESH_TIMEOUT = 20.0
"""A search waits this many seconds for indexing, and then uses what has been indexed so far."""
COOLDOWN_FACTOR = 10
"""A source is not scanned again for this many times the processor time that its last scan took."""

log = structlog.get_logger()


class DocumentSource(Protocol):
    @property
    def collection(self) -> Collection: ...

    def scan(self) -> dict[str, str]:
        """Return each document's key, with a fingerprint that changes whenever the document does."""
        ...

    def read(self, key: str) -> list[Chunk]: ...


class Indexer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tasks: dict[Collection, asyncio.Task[None]] = {}
        self._cooldown_until: dict[Collection, float] = {}
        self._indexed_digests: dict[Collection, int] = {}
        self._thread_limit = asyncio.Semaphore(4)

    def start_refresh(self, sources: Iterable[DocumentSource]) -> list[asyncio.Task[None]]:
        """Start to index each source, unless that is under way or it is cooling down. Return the sources' tasks."""
        tasks = []
        for source in sources:
            collection = source.collection
            if collection not in self._tasks and time.monotonic() >= self._cooldown_until.get(collection, 0):
                self._tasks[collection] = asyncio.create_task(self._index(source))
            if collection in self._tasks:
                tasks.append(self._tasks[collection])
        return tasks

    async def refresh(self, sources: Iterable[DocumentSource]) -> None:
        if tasks := self.start_refresh(sources):
            await asyncio.wait(tasks, timeout=REFRESH_TIMEOUT)

    async def close(self) -> None:
        await stop(*self._tasks.values())

    async def _index(self, source: DocumentSource) -> None:
        collection = source.collection
        try:
            async with self._thread_limit:
                fingerprints, cpu_seconds = await in_thread(_timed_scan, source)
            self._cooldown_until[collection] = time.monotonic() + cpu_seconds * COOLDOWN_FACTOR
            if (digest := hash(frozenset(fingerprints.items()))) != self._indexed_digests.get(collection):
                await self._store_changes(source, fingerprints)
                self._indexed_digests[collection] = digest
        except OSError as error:
            log.warning("cannot read a folder; its index stays as it is", folder=collection.owner, cause=str(error))
        finally:
            del self._tasks[collection]

    async def _store_changes(self, source: DocumentSource, fingerprints: dict[str, str]) -> None:
        collection = source.collection
        stored = await self._store.read(documents.fingerprints, collection)
        for key in stored.keys() - fingerprints.keys():
            await self._replace(collection, key, [], None)
        for key, fingerprint in fingerprints.items():
            if stored.get(key) != fingerprint:
                try:
                    async with self._thread_limit:
                        chunks = await in_thread(source.read, key)
                except (ToolError, PermissionError, FileNotFoundError) as error:
                    log.warning("cannot index a file", folder=collection.owner, file=key, cause=str(error))
                    chunks = []
                await self._replace(collection, key, chunks, fingerprint)

    async def _replace(self, collection: Collection, key: str, chunks: list[Chunk], fingerprint: str | None) -> None:
        batch_size = documents.CHUNKS_PER_TRANSACTION
        for first in range(0, len(chunks), batch_size):
            await self._store.write(documents.put_chunks, collection, key, first, chunks[first : first + batch_size])
        while not await self._store.write(documents.finish, collection, key, len(chunks), fingerprint):
            pass


def _timed_scan(source: DocumentSource) -> tuple[dict[str, str], float]:
    began = time.thread_time()
    return source.scan(), time.thread_time() - began
