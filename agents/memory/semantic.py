"""Semantic search, which improves the result of a text search with vectors and a reranker.

When a model fails or is slow, its stage is skipped for a while and the hits stay as they were.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from ...state.common.tasks import stop
from ...state.db.store import Store
from ...state.memory.bm25 import Hit, SearchResult
from ...state.rows import CollectionRow
from ..accounts import Account, UnaffordableError
from ..models.catalog import Catalog
from .config import MemoryConfig
from .embedder import RETRY_AFTER, Embedder, model_input
from .encoders import DEFAULT_RERANKER, LocalModel
from .fusion import NEAREST_COUNT, fuse
from .vector_index import VectorIndex

RERANKED_COUNT = 20
STAGE_TIMEOUT = 5.0
"""A search waits this many seconds for each model."""
EVICT_AFTER = 600
"""All vectors are dropped from memory after this many seconds without a search."""
MAX_CACHED_VECTORS = 250_000
"""Past this many vectors in memory, those of the least recently searched collections are dropped."""

Stage = Callable[[SearchResult, str, Account], Awaitable[list[Hit]]]
log = structlog.get_logger()


class SemanticSearch:
    def __init__(self, store: Store, catalog: Catalog, config: MemoryConfig) -> None:
        self._store = store
        self._scrub = catalog.secrets.scrub
        self.embedder = Embedder(store, catalog, config.embeddings) if config.embeddings else None
        reranker = config.rerank and config.rerank.removeprefix("local:")
        self._reranker = LocalModel(reranker, DEFAULT_RERANKER, catalog) if reranker else None
        self._indexes: dict[int, VectorIndex] = {}
        self._indexes_lock = asyncio.Lock()
        self._skip_until: dict[Stage, float] = {}
        self._tasks: set[asyncio.Future[list[Hit]]] = set()
        self._eviction: asyncio.TimerHandle | None = None

    async def improve(self, result: SearchResult, query: str, account: Account) -> list[Hit]:
        if not query.strip():
            return result.hits
        if self._eviction:
            self._eviction.cancel()
        self._eviction = asyncio.get_running_loop().call_later(EVICT_AFTER, self._indexes.clear)
        for stage in (self._fuse, self._rerank):
            if time.monotonic() >= self._skip_until.get(stage, 0):
                result = result._replace(hits=await self._attempt(stage, result, query, account))
        return result.hits

    async def close(self) -> None:
        if self._eviction:
            self._eviction.cancel()
        await stop(*self._tasks)
        if self.embedder:
            await self.embedder.close()

    async def _attempt(self, stage: Stage, result: SearchResult, query: str, account: Account) -> list[Hit]:
        """Return the stage's hits, or the given ones if it fails or times out.

        A stage that times out is not cancelled, because it may be loading what the next search needs.
        """

        async def guarded() -> list[Hit]:
            try:
                hits = await stage(result, query, account)
            except UnaffordableError as error:  # Other agents may still afford theirs, so the stage is not skipped.
                log.info("searching by text", cause=str(error))
                return result.hits
            except Exception as error:
                log.warning("recall by meaning failed; searching by text for now", cause=self._scrub(repr(error)))
                self._skip_until[stage] = time.monotonic() + RETRY_AFTER
                return result.hits
            self._skip_until.pop(stage, None)
            return hits

        task = asyncio.create_task(guarded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await asyncio.wait([task], timeout=STAGE_TIMEOUT)
        if not task.done():
            self._skip_until[stage] = time.monotonic() + RETRY_AFTER
        return task.result() if task.done() and not task.cancelled() else result.hits

    async def _fuse(self, result: SearchResult, query: str, account: Account) -> list[Hit]:
        if not self.embedder:
            return result.hits
        query_vector = await self.embedder.embed_query(query, account)
        for collection in result.scope:
            await self.embedder.embed_before_search(collection, account)
        async with self._indexes_lock:
            indexes = [self._index_of(collection, self.embedder.model_name) for collection in result.scope]
            return await self._store.read(fuse, result, indexes, query_vector)

    async def _rerank(self, result: SearchResult, query: str, account: Account) -> list[Hit]:
        if not self._reranker:
            return result.hits
        chunks = [hit.chunk for hit in result.hits[:RERANKED_COUNT]]
        scores = await self._reranker.score(query, [model_input(chunk) for chunk in chunks])
        return sorted(map(Hit, scores, chunks), key=lambda hit: -hit.score) + result.hits[RERANKED_COUNT:]

    def _index_of(self, collection: CollectionRow, model: str) -> VectorIndex:
        """Return the cached index, or a new one if there is none or most of its vectors belong to deleted chunks."""
        # Removing the entry and adding it again keeps the dict in the order of last use.
        index = self._indexes.pop(collection.number, None)
        if index is None or index.size > 2 * collection.size + NEAREST_COUNT:
            index = VectorIndex(collection.number, model)
            max_others = MAX_CACHED_VECTORS - collection.size
            while self._indexes and sum(other.size for other in self._indexes.values()) > max_others:
                del self._indexes[next(iter(self._indexes))]
        self._indexes[collection.number] = index
        return index
