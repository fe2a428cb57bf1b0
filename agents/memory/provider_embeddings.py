"""A provider's embeddings. Each call is paid for within the daily limits, and failures cannot use those up."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...state.common.blocking import in_thread
from ...state.queue.quotes import Amount, Quote
from ...state.types import FaultKind
from ..accounts import Account
from ..models.catalog import Catalog
from ..models.messages import ModelFaultError
from .config import embeddings_problem

if TYPE_CHECKING:
    from openai import AsyncOpenAI
    from openai.types import CreateEmbeddingResponse

    from ..models.http import Pools

TIMEOUT = 60.0
FIRST_PAUSE, MAX_PAUSE = 30.0, 3600.0
_PATIENCE = 2.0
_SPECIAL_TOKENS = 4
"""A model may add this many tokens to each text."""
_BATCHES_IN_A_DAY = 50
"""One call risks at most the tightest daily limit divided by this."""


@dataclass(slots=True)
class _Backoff:
    """A pause that doubles with each failure in a row that cost money."""

    pause: float = 0
    until: float = 0

    def failed(self) -> None:
        if time.monotonic() >= self.until:  # Calls that were in flight together count once.
            self.pause = min(max(self.pause * 2, FIRST_PAUSE), MAX_PAUSE)
            self.until = time.monotonic() + self.pause


class ProviderModel:
    """A model that a provider serves at an OpenAI-style `/embeddings` endpoint."""

    def __init__(self, name: str, catalog: Catalog) -> None:
        self._name, self._catalog = name, catalog
        self._connect_lock = asyncio.Lock()
        self._pools: Pools | None = None
        self._client: AsyncOpenAI | None = None
        # A server may answer queries and still break on batches, so each has a pause of its own.
        self._queries, self._batches = _Backoff(), _Backoff()
        self._batch_size = math.inf
        self._needs_probe = False

    async def embed_query(self, query: str, account: Account) -> np.ndarray:
        await self._connect()
        return await self._embed([query], account, self._queries)

    async def embed_first(self, texts: list[str], account: Account) -> np.ndarray:
        """Embed as many of the first texts as one call may risk, and at least one."""
        await self._connect()
        at_risk = Amount(*(limit // _BATCHES_IN_A_DAY for limit in account.tightest))
        count = int(min(len(texts), self._batch_size))
        while count > 1 and self._quote(texts[:count]).shortfall(at_risk):
            count -= 1
        pause_ended = self._batches.until
        try:
            embeddings = await self._embed(texts[:count], account, self._batches)
        finally:
            if self._batches.until != pause_ended:
                self._batch_size = max(count // 2, 1)
        self._batch_size += 1
        return embeddings

    async def close(self) -> None:
        pools, self._pools, self._client = self._pools, None, None
        if pools:
            await pools.close()

    async def _embed(self, texts: list[str], account: Account, backoff: _Backoff) -> np.ndarray:
        if (left := backoff.until - time.monotonic()) > 0:
            raise ModelFaultError(FaultKind.TRANSIENT, f"{self._name} failed, and is not called for {left:.0f} s")
        if self._needs_probe:
            await self._call(["a"], account)
            self._needs_probe = False
        try:
            embeddings = await self._call(texts, account)
        except ModelFaultError as fault:
            if fault.billed:
                backoff.failed()
                self._needs_probe = True
            raise
        backoff.pause = 0
        return embeddings

    async def _call(self, texts: list[str], account: Account) -> np.ndarray:
        client, model = await self._connect(), self._catalog.endpoint(self._name).model
        async with account.paying(self._quote(texts), timeout=TIMEOUT, patience=_PATIENCE) as charge:
            try:
                async with asyncio.timeout(TIMEOUT):
                    reply = await client.embeddings.create(model=model, input=texts, encoding_format="float")
                charge.bill = self._bill(reply)
                items = sorted(reply.data, key=lambda item: item.index)
                embeddings = np.array([item.embedding for item in items], np.float32)
                if embeddings.ndim != 2 or len(embeddings) != len(texts) or not np.isfinite(embeddings).all():
                    raise ValueError("it did not give one vector of finite numbers for each text")
            except Exception as error:
                raise self._fault(error) from error
        return embeddings

    def _quote(self, texts: list[str]) -> Quote:
        """No token is shorter than a byte."""
        tokens = sum(len(text.encode()) + _SPECIAL_TOKENS for text in texts)
        per_token, _ = self._catalog.info(self._name).worst_rates(tokens)
        return Quote(Amount(tokens, math.ceil(tokens * per_token)))

    def _bill(self, reply: "CreateEmbeddingResponse") -> Amount | None:
        from pydantic_ai.usage import RequestUsage

        counts = (getattr(reply.usage, key, None) for key in ("prompt_tokens", "total_tokens"))
        tokens = max((count for count in counts if isinstance(count, int)), default=0)
        if tokens <= 0:
            return None
        prices = self._catalog.info(self._name).prices
        return Amount(tokens, prices.cost(RequestUsage(input_tokens=tokens)) if prices else 0)

    def _fault(self, error: Exception) -> ModelFaultError:
        from openai import APIStatusError

        from ..models.errors import failure_to_connect

        is_free = isinstance(error, APIStatusError) or failure_to_connect(error)
        return ModelFaultError(FaultKind.TRANSIENT, f"{self._name}: {error!r}", billed=not is_free)

    async def _connect(self) -> "AsyncOpenAI":
        async with self._connect_lock:
            self._client = self._client or await in_thread(self._build_client)
            return self._client

    def _build_client(self) -> "AsyncOpenAI":
        from ..models.factory import build_model
        from ..models.http import Pools

        if problem := embeddings_problem(self._name, self._catalog) or self._catalog.missing_key(self._name):
            raise ValueError(problem)
        self._catalog.info(self._name)  # The price list is slow to load, so that happens in this thread.
        self._pools = Pools()
        model = build_model(self._catalog.endpoint(self._name), self._pools)
        return model.client  # pyright: ignore[reportAttributeAccessIssue]
