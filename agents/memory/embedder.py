"""Giving every passage a vector, after its commit and away from the event loop."""

import asyncio
import contextlib

import numpy as np
import structlog

from ...state.common.tasks import stop
from ...state.common.text import clean
from ...state.db.store import Store
from ...state.db.transaction import Row
from ...state.memory import vectors
from ..models.catalog import Catalog
from .encoders import DEFAULT_EMBEDDER, LocalModel, ProviderModel
from .vector_index import STORED

BATCH = 32
MAX_TEXT = 2000
RETRY_AFTER = 30.0

log = structlog.get_logger()


def text_of(passage: Row) -> str:
    return f"{passage.title}: {passage.text}"[:MAX_TEXT]


class Embedder:
    def __init__(self, store: Store, catalog: Catalog, name: str) -> None:
        self.name = name
        self._store = store
        if name.startswith("local:"):
            self._model = LocalModel(name.removeprefix("local:"), DEFAULT_EMBEDDER, catalog)
        else:
            self._model = ProviderModel(name, catalog)
        self._secrets = catalog.secrets
        self._turn = asyncio.Lock()
        self._worker: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._worker = self._worker or asyncio.create_task(self._keep_up())

    async def close(self) -> None:
        await stop(self._worker)
        await self._model.close()

    async def of_query(self, query: str) -> np.ndarray:
        return (await self._embed([clean(query[:MAX_TEXT])]))[0]

    async def top_up(self, book: Row) -> None:
        """Before a search, so that a note is found by meaning as soon as it is written."""
        if vectors.reached(book, self.name) < book.latest:
            await self._advance(book.number)

    async def catch_up(self) -> None:
        await self._store.write(vectors.adopt, self.name)
        await self._embed_the_rest()

    async def _keep_up(self) -> None:
        added, work = asyncio.Event(), self.catch_up
        with contextlib.ExitStack() as stack:
            for topic in ("passages", "missed"):
                stack.enter_context(self._store.listening(topic, lambda *_: added.set()))
            while True:
                added.clear()
                try:
                    await work()
                except Exception as error:
                    cause = self._secrets.scrub(repr(error))
                    log.warning("cannot embed; new passages are found by text only", model=self.name, cause=cause)
                    await asyncio.sleep(RETRY_AFTER)
                else:
                    work = self._embed_the_rest
                    await added.wait()

    async def _embed_the_rest(self) -> None:
        while lagging := await self._store.read(vectors.lagging, 100):
            for book in lagging:
                await self._advance(book)

    async def _advance(self, number: int) -> None:
        async with self._turn:
            book, rows = await self._store.read(vectors.pending, number, self.name, BATCH)
            if vectors.reached(book, self.name) < book.latest:
                made = await self._embed([text_of(row) for row in rows]) if rows else []
                data = {row.number: each.astype(STORED).tobytes() for row, each in zip(rows, made, strict=True)}
                await self._store.write(vectors.keep, book, self.name, data)

    async def _embed(self, texts: list[str]) -> np.ndarray:
        made = await self._model.embed(texts)
        if len(made) != len(texts) or not np.isfinite(made).all():
            raise ValueError(f"{self.name} did not give one vector of finite numbers for each text")
        return made / np.linalg.norm(made, axis=1, keepdims=True).clip(min=1e-9)
