"""The one way to find passages, be they notes, documents or skills: by text, and by meaning where that is on."""

from typing import TYPE_CHECKING

from ...state.db.store import Store
from ...state.db.transaction import Row
from ...state.memory.bm25 import Found, search
from ...state.memory.collections import Collection
from ..models.catalog import Catalog
from .config import MemoryConfig

if TYPE_CHECKING:
    from .semantic import SemanticSearch


class Retriever:
    def __init__(self, store: Store, catalog: Catalog, config: MemoryConfig) -> None:
        self._basis = _basis(catalog, config)
        self.meaning: SemanticSearch | None = None
        self._store = store
        if config.embeddings or config.rerank:
            from . import semantic

            self.meaning = semantic.SemanticSearch(store, catalog, config)

    def stands_for(self, catalog: Catalog, config: MemoryConfig) -> bool:
        return self._basis == _basis(catalog, config)

    def start(self) -> None:
        """Embed new passages in the background."""
        if self.meaning and self.meaning.embedder:
            self.meaning.embedder.start()

    async def find(self, books: list[Collection], query: str, count: int) -> list[Row]:
        return await self.best(await self._store.read(search, books, query), query, count)

    async def best(self, found: Found, query: str, count: int) -> list[Row]:
        """Finish a text search, which the caller may have joined with other reads."""
        hits = await self.meaning.improve(found, query) if self.meaning and found.books else found.hits
        return [hit.passage for hit in hits[:count]]

    async def close(self) -> None:
        if self.meaning:
            await self.meaning.close()


def _basis(catalog: Catalog, config: MemoryConfig) -> object:
    """All that the models are built from: their names, and a provider's address and key."""
    name = config.embeddings
    return config, name and not name.startswith("local:") and not catalog.problem(name) and catalog.endpoint(name)
