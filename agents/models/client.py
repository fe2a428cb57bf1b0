"""Sends one request to a model, and gives one reply or one classified fault. Model libraries load on first use."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

from ...state.types import FaultKind
from .catalog import Catalog
from .local.server import EmbeddedServer
from .messages import ModelFaultError, Prefix, Reply, Turn
from .providers import Endpoint
from .tool_data import drop_refused_files

if TYPE_CHECKING:
    from .connection import ModelConnection
    from .http import Pools


class Models:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._connections: dict[str, ModelConnection] = {}
        self._pools: Pools | None = None
        self._build_lock = asyncio.Lock()
        self._embedded: dict[tuple[str, int], EmbeddedServer] = {}

    async def prepare(self, name: str) -> None:
        """Do the slow set-up of a first call ahead of time, so that it need not count against a run's time limit."""
        await self._connect(name)

    async def ask(
        self,
        name: str,
        prefix: Prefix,
        turns: list[Turn],
        max_tokens: int,
        on_text: Callable[[str], None] | None = None,
    ) -> Reply:
        catalog, server = self.catalog, self._server(name)
        async with server.exclusive() if server else nullcontext():
            connection = await self._connect(name)
            while True:
                try:
                    return await connection.ask(catalog.info(name), catalog.secrets, prefix, turns, max_tokens, on_text)
                except ModelFaultError as fault:
                    if not drop_refused_files(turns, catalog.info(name), fault):
                        raise

    async def count_tokens(self, name: str, prefix: Prefix, turns: list[Turn]) -> int | None:
        """Return an upper bound on the prompt's tokens from the provider's own count, if it gives one for free."""
        info = self.catalog.info(name)
        count = info.counts_tokens and await (await self._connect(name)).count_tokens(info, prefix, turns)
        # Providers call their count an estimate, which the bill may exceed by a little.
        return count + count // 50 + 100 if count else None

    async def close(self) -> None:
        while self._embedded:
            await self._embedded.popitem()[1].close()
        self._connections.clear()
        pools, self._pools = self._pools, None
        if pools:
            await pools.close()

    async def _connect(self, name: str) -> "ModelConnection":
        endpoint = await self._endpoint(name)
        if not self._is_current(name, endpoint):
            async with self._build_lock:
                if not self._is_current(name, endpoint):
                    self._connections[name] = await asyncio.to_thread(self._build, name, endpoint)
        return self._connections[name]

    def _is_current(self, name: str, endpoint: Endpoint) -> bool:
        return name in self._connections and self._connections[name].endpoint == endpoint

    async def _endpoint(self, name: str) -> Endpoint:
        catalog = self.catalog
        if problem := catalog.problem(name):
            raise ModelFaultError(FaultKind.REJECTED, problem)
        if missing := catalog.missing_key(name):
            raise ModelFaultError(FaultKind.ACCOUNT, missing)
        if server := self._server(name):
            return Endpoint("local", "local", "openai", "openai-chat", await server.url(catalog.secrets), server.key)
        return catalog.endpoint(name)

    def _server(self, name: str) -> EmbeddedServer | None:
        model = self.catalog.embedded(name)
        if not model:
            return None
        key = (model, self.catalog.info(name).context)
        if key not in self._embedded:
            self._embedded[key] = EmbeddedServer(*key)
        return self._embedded[key]

    def _build(self, name: str, endpoint: Endpoint) -> "ModelConnection":
        try:
            from .connection import ModelConnection
            from .http import Pools

            self.catalog.info(name)
            self._pools = self._pools or Pools()
            return ModelConnection(name, endpoint, self._pools)
        except Exception as error:
            raise ModelFaultError(
                FaultKind.REJECTED, self.catalog.secrets.scrub(f"{name} cannot be set up: {error}")
            ) from error
