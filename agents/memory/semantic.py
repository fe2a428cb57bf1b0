"""Recall by meaning: fusing and reranking a text search. When a model fails, the text search stands."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from ...state.common.tasks import stop
from ...state.db.store import Store
from ...state.db.transaction import Row
from ...state.memory.bm25 import Found, Hit
from ..models.catalog import Catalog
from .config import MemoryConfig
from .embedder import RETRY_AFTER, Embedder, text_of
from .encoders import DEFAULT_RERANKER, LocalModel
from .fusion import NEAREST, fused
from .vector_index import VectorIndex

RERANKED = 20
PATIENCE = 5.0
"""Seconds that a search waits for a model."""
IDLE_AFTER = 600
MAX_HELD = 250_000
"""Vectors in memory; past this, those of the books that were searched longest ago are dropped."""

Step = Callable[[Found, str], Awaitable[list[Hit]]]
log = structlog.get_logger()


class SemanticSearch:
    def __init__(self, store: Store, catalog: Catalog, config: MemoryConfig) -> None:
        self._store = store
        self._scrub = catalog.secrets.scrub
        self.embedder = Embedder(store, catalog, config.embeddings) if config.embeddings else None
        reranker = config.rerank and config.rerank.removeprefix("local:")
        self._reranker = LocalModel(reranker, DEFAULT_RERANKER, catalog) if reranker else None
        self._matrices: dict[int, VectorIndex] = {}
        self._searching = asyncio.Lock()
        self._shunned_until: dict[Step, float] = {}
        self._under_way: set[asyncio.Future[list[Hit]]] = set()
        self._idle: asyncio.TimerHandle | None = None

    async def improve(self, found: Found, query: str) -> list[Hit]:
        if not query.strip():
            return found.hits
        if self._idle:
            self._idle.cancel()
        self._idle = asyncio.get_running_loop().call_later(IDLE_AFTER, self._matrices.clear)
        for step in (self._fuse, self._rerank):
            if time.monotonic() >= self._shunned_until.get(step, 0):
                found = found._replace(hits=await self._attempt(step, found, query))
        return found.hits

    async def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        await stop(*self._under_way)
        if self.embedder:
            await self.embedder.close()

    async def _attempt(self, step: Step, found: Found, query: str) -> list[Hit]:
        """A slow step is left to finish: it may be loading what the next search needs."""

        async def guarded() -> list[Hit]:
            try:
                hits = await step(found, query)
            except Exception as error:
                log.warning("recall by meaning failed; searching by text for now", cause=self._scrub(repr(error)))
                self._shunned_until[step] = time.monotonic() + RETRY_AFTER
                return found.hits
            self._shunned_until.pop(step, None)
            return hits

        task = asyncio.create_task(guarded())
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        await asyncio.wait([task], timeout=PATIENCE)
        if not task.done():
            self._shunned_until[step] = time.monotonic() + RETRY_AFTER
        return task.result() if task.done() and not task.cancelled() else found.hits

    async def _fuse(self, found: Found, query: str) -> list[Hit]:
        if not self.embedder:
            return found.hits
        vector = await self.embedder.of_query(query)
        for book in found.books:
            await self.embedder.top_up(book)
        async with self._searching:
            matrices = [self._matrix(book, self.embedder.name) for book in found.books]
            return await self._store.read(fused, found, matrices, vector)

    async def _rerank(self, found: Found, query: str) -> list[Hit]:
        if not self._reranker:
            return found.hits
        rows = [hit.passage for hit in found.hits[:RERANKED]]
        scores = await self._reranker.score(query, [text_of(row) for row in rows])
        return sorted(map(Hit, scores, rows), key=lambda hit: -hit.score) + found.hits[RERANKED:]

    def _matrix(self, book: Row, model: str) -> VectorIndex:
        matrix = self._matrices.pop(book.number, None)
        if matrix is None or matrix.size > 2 * book.size + NEAREST:
            matrix = VectorIndex(book.number, model)
            while self._matrices and book.size + sum(each.size for each in self._matrices.values()) > MAX_HELD:
                del self._matrices[next(iter(self._matrices))]
        self._matrices[book.number] = matrix
        return matrix
