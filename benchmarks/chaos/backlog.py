"""A home whose runs are all queued beforehand, for the benchmarks of budgets and of scaling."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from support.home import Home
from wakeful.scheduler.home.settings import open_store, read_settings
from wakeful.state.db.store import Store
from wakeful.state.db.transaction import Tx
from wakeful.state.queue import inbox

from .launcher import Node


@contextlib.asynccontextmanager
async def serving(home: Home, count: int) -> AsyncIterator[tuple[Store, list[Node]]]:
    async with contextlib.AsyncExitStack() as stack:
        store = open_store(home.path, read_settings(home.path)[0])
        stack.push_async_callback(store.close)
        nodes = [stack.enter_context(Node(home.path)) for _ in range(count)]
        await asyncio.gather(*(node.ready() for node in nodes))
        yield store, nodes


def queue(tx: Tx, agents: list[str], each: int) -> None:
    """Runs in threads of their own."""
    for agent in agents * each:
        data = inbox.event_data("webhook", "benchmark", tx.now, body="go")
        inbox.accept(tx, inbox.Arrival(agent, "benchmark", data, thread=data["id"]))
