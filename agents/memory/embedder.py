"""The background task that gives every chunk a vector. It works after the chunk's commit, and off the event loop."""

import asyncio
import contextlib

import numpy as np
import structlog

from ...state.common.tasks import stop
from ...state.common.text import clean
from ...state.db.store import Store
from ...state.memory import vectors
from ...state.rows import ChunkRow, CollectionRow
from ...state.types import Topic
from ..models.catalog import Catalog
from .encoders import DEFAULT_EMBEDDER, LocalModel, ProviderModel
from .vector_index import STORED_DTYPE

BATCH_SIZE = 32
MAX_INPUT_CHARS = 2000
RETRY_AFTER = 30.0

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

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._run())

    async def close(self) -> None:
        await stop(self._task)
        await self._model.close()

    async def embed_query(self, query: str) -> np.ndarray:
        return (await self._embed([clean(query[:MAX_INPUT_CHARS])]))[0]

    async def embed_before_search(self, collection: CollectionRow) -> None:
        """Embed one batch if the collection needs it, so that semantic search finds a note as soon as it is written."""
        if vectors.embedded_up_to(collection, self.model_name) < collection.latest:
            await self._embed_batch(collection.number)

    async def catch_up(self) -> None:
        """Embed every chunk that has no vector, or has one from another model."""
        await self._store.write(vectors.switch_model, self.model_name)
        await self._embed_pending()

    async def _run(self) -> None:
        chunks_added, work = asyncio.Event(), self.catch_up
        with contextlib.ExitStack() as stack:
            for topic in (Topic.CHUNKS, Topic.MISSED):
                stack.enter_context(self._store.listening(topic, lambda *_: chunks_added.set()))
            while True:
                chunks_added.clear()
                try:
                    await work()
                except Exception as error:
                    cause = self._secrets.scrub(repr(error))
                    log.warning("cannot embed; new passages are found by text only", model=self.model_name, cause=cause)
                    await asyncio.sleep(RETRY_AFTER)
                else:
                    work = self._embed_pending
                    await chunks_added.wait()

    async def _embed_pending(self) -> None:
        while numbers := await self._store.read(vectors.collections_to_embed, 100):
            for number in numbers:
                await self._embed_batch(number)

    async def _embed_batch(self, collection_number: int) -> None:
        async with self._batch_lock:
            name = self.model_name
            collection, chunks = await self._store.read(vectors.next_batch, collection_number, name, BATCH_SIZE)
            if vectors.embedded_up_to(collection, name) < collection.latest:
                embeddings = await self._embed([model_input(chunk) for chunk in chunks]) if chunks else []
                batch = [
                    vectors.ChunkVector(chunk.number, embedding.astype(STORED_DTYPE).tobytes())
                    for chunk, embedding in zip(chunks, embeddings, strict=True)
                ]
                await self._store.write(vectors.save_batch, collection, name, batch)

    async def _embed(self, texts: list[str]) -> np.ndarray:
        """Return a vector of length 1 for each text, so that a dot product is a cosine."""
        embeddings = await self._model.embed(texts)
        if len(embeddings) != len(texts) or not np.isfinite(embeddings).all():
            raise ValueError(f"{self.model_name} did not give one vector of finite numbers for each text")
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-9)
