"""The background task that gives every chunk a vector. It works after the chunk's commit, and off the event loop."""

import asyncio
import contextlib
import math
from collections.abc import Callable

import numpy as np
import structlog

from ...state.common.tasks import stop
from ...state.common.text import clean
from ...state.db.store import Store
from ...state.memory import vectors
from ...state.memory.collections import Collection
from ...state.rows import ChunkRow, CollectionRow
from ...state.types import CollectionKind, Topic
from ..accounts import Account, UnaffordableError
from ..models.catalog import Catalog
from ..models.messages import ModelFaultError
from .encoders import DEFAULT_EMBEDDER, LocalModel
from .provider_embeddings import ProviderModel
from .vector_index import STORED_DTYPE

BATCH_SIZE = 32
MAX_INPUT_CHARS = 2000
RETRY_AFTER = 30.0

Sponsors = Callable[[Collection], list[Account]]
"""Gives the accounts of the agents that search a collection. The first that can afford it pays for its vectors."""

log = structlog.get_logger()


def model_input(chunk: ChunkRow) -> str:
    """Return the text that an embedding or reranking model is given for the chunk."""
    return f"{chunk.title}: {chunk.text}"[:MAX_INPUT_CHARS]


class Embedder:
    def __init__(self, store: Store, catalog: Catalog, model_name: str) -> None:
        self.model_name = model_name
        self._store = store
        if model_name.startswith("local:"):
            self._model = LocalModel(model_name.removeprefix("local:"), DEFAULT_EMBEDDER, catalog)
        else:
            self._model = ProviderModel(model_name, catalog)
        self._secrets = catalog.secrets
        self._batch_lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._sponsors: Sponsors = lambda collection: []
        self._changed = asyncio.Event()
        self._told_of_wait_until = 0.0

    def start(self, sponsors: Sponsors) -> None:
        """Start the background task, or have it look again after the agents or their limits have changed."""
        self._sponsors = sponsors
        self._changed.set()
        self._task = self._task or asyncio.create_task(self._run())

    async def close(self) -> None:
        await stop(self._task)
        await self._model.close()

    async def embed_query(self, query: str, account: Account) -> np.ndarray:
        return self._normalised(await self._model.embed_query(clean(query[:MAX_INPUT_CHARS]), account))[0]

    async def embed_before_search(self, collection: CollectionRow, account: Account) -> None:
        """Embed one batch if the collection needs it, so that semantic search finds a note as soon as it is written."""
        if vectors.embedded_up_to(collection, self.model_name) < collection.latest:
            with contextlib.suppress(UnaffordableError, ModelFaultError):  # The search uses the vectors that there are.
                is_bulk = collection.kind == CollectionKind.FOLDER
                await self._embed_batch(collection.number, account.halved() if is_bulk else account)

    async def _run(self) -> None:
        await self._store.write(vectors.switch_model, self.model_name)
        with contextlib.ExitStack() as stack:
            for topic in (Topic.CHUNKS, Topic.MISSED):
                stack.enter_context(self._store.listening(topic, lambda *_: self._changed.set()))
            while True:
                self._changed.clear()
                try:
                    retry_at = await self._embed_pending()
                except Exception as error:
                    cause = self._secrets.scrub(repr(error))
                    log.warning("cannot embed; new passages are found by text only", model=self.model_name, cause=cause)
                    await asyncio.sleep(RETRY_AFTER)
                else:
                    changed, clock = self._changed, self._store.clock
                    await (changed.wait() if math.isinf(retry_at) else clock.wait(changed, retry_at))

    async def _embed_pending(self) -> float:
        """Embed all that can be afforded, a batch of each collection in turn. Return when to try the rest."""
        refused: dict[tuple[str, ...], float] = {}
        after, progressed = 0, False
        while (collections := await self._store.read(vectors.collections_to_embed, 100, after)) or progressed:
            if not collections:
                after, progressed = 0, False
            for collection in collections:
                after = collection.number
                progressed |= await self._embed_sponsored(collection, refused)
        return min(refused.values(), default=math.inf)

    async def _embed_sponsored(self, row: CollectionRow, refused: dict[tuple[str, ...], float]) -> bool:
        """Return whether an account paid for a batch. `refused` holds those that cannot, with their time to retry."""
        for account in self._sponsors(Collection(row.kind, row.owner, row.thread)):
            if (scopes := tuple(account.limits)) not in refused:
                try:
                    # However much there is to index, half of the day is left to the runs.
                    await self._embed_batch(row.number, account.halved())
                    return True
                except UnaffordableError as error:
                    refused[scopes] = error.retry_at
                    if self._told_of_wait_until < self._store.clock.now():
                        self._told_of_wait_until = error.retry_at
                        log.info("new passages wait for their vectors", limit=error.refusal.daily_limit)
        return False

    async def _embed_batch(self, collection_number: int, account: Account) -> None:
        async with self._batch_lock:
            name = self.model_name
            collection, chunks = await self._store.read(vectors.next_batch, collection_number, name, BATCH_SIZE)
            if vectors.embedded_up_to(collection, name) < collection.latest:
                texts = [model_input(chunk) for chunk in chunks]
                embeddings = self._normalised(await self._model.embed_first(texts, account)) if texts else []
                batch = [
                    vectors.ChunkVector(chunk.number, embedding.astype(STORED_DTYPE).tobytes())
                    for chunk, embedding in zip(chunks, embeddings, strict=False)
                ]
                await self._store.write(vectors.save_batch, collection, name, batch)

    def _normalised(self, embeddings: np.ndarray) -> np.ndarray:
        """Give each vector the length 1, so that a dot product is a cosine."""
        if not np.isfinite(embeddings).all():
            raise ValueError(f"{self.model_name} gave numbers that are not finite")
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-9)
