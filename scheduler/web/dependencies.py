"""The dependency that gives every route the store, the home and the metrics."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, Request

from ...state.db.store import Store, UnavailableError
from ...state.db.transaction import Tx
from ..admin.tokens import owner_token
from ..home.loader import Home
from ..observability.metrics import Metrics

P = ParamSpec("P")
T = TypeVar("T")

READ_SECONDS = 20


class Site:
    def __init__(self, store: Store, home: Callable[[], Home], metrics: Metrics) -> None:
        self.store, self.metrics = store, metrics
        self._home = home
        # Runs use the same reader threads, and must find one free however many pages are open.
        self._readers = asyncio.Semaphore(2)

    @property
    def home(self) -> Home:
        return self._home()

    @property
    def token(self) -> str:
        return owner_token(self.home.path, self.home.secrets)

    async def read(self, query: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            async with asyncio.timeout(READ_SECONDS), self._readers:
                return await self.store.try_read(query, *args, **kwargs)
        except TimeoutError:
            raise UnavailableError("the database does not answer") from None


async def _site(request: Request) -> Site:
    return request.app.state.site


SiteDep = Annotated[Site, Depends(_site)]
