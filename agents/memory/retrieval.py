"""The one search for notes, documents and skills: full-text search, improved by semantic search if it is configured."""

from typing import TYPE_CHECKING

from ...state.db.store import Store
from ...state.memory import bm25
from ...state.memory.collections import Collection
from ...state.rows import ChunkRow
from ..accounts import Account
from ..models.catalog import Catalog
from .config import MemoryConfig

if TYPE_CHECKING:
    from .embedder import Sponsors
    from .semantic import SemanticSearch


class Retriever:
    def __init__(self, store: Store, catalog: Catalog, config: MemoryConfig) -> None:
        self._model_settings = _model_settings(catalog, config)
        self.semantic: SemanticSearch | None = None
        self._store = store
        if config.embeddings or config.rerank:
            from . import semantic

            self.semantic = semantic.SemanticSearch(store, catalog, config)

    def is_configured_as(self, catalog: Catalog, config: MemoryConfig) -> bool:
        """Whether these settings give the models that this retriever has, so that a reload can keep it."""
        return self._model_settings == _model_settings(catalog, config)

    def start(self, sponsors: "Sponsors") -> None:
        """Start to embed new chunks in the background."""
        if self.semantic and self.semantic.embedder:
            self.semantic.embedder.start(sponsors)

    async def search(self, collections: list[Collection], query: str, limit: int, account: Account) -> list[ChunkRow]:
        return await self.top_chunks(await self._store.read(bm25.search, collections, query), query, limit, account)

    async def top_chunks(self, result: bm25.SearchResult, query: str, limit: int, account: Account) -> list[ChunkRow]:
        """Do the rest of `search`, for a caller that ran the text search in one transaction with other reads."""
        hits = await self.semantic.improve(result, query, account) if self.semantic and result.scope else result.hits
        return [hit.chunk for hit in hits[:limit]]

    async def close(self) -> None:
        if self.semantic:
            await self.semantic.close()


def _model_settings(catalog: Catalog, config: MemoryConfig) -> object:
    """Return all that the models are built from: their names, and a provider's address, key and price."""
    name = config.paid_model
    return config, name and not catalog.problem(name) and (catalog.endpoint(name), catalog.info(name).prices)
