"""The start-up that a daemon and a standalone `wakeful run` share: the home, its database and the runtime."""

import asyncio
import contextlib
import os
import socket
from functools import partial
from pathlib import Path

from ...agents.accounts import Accounts
from ...agents.memory.service import Memory
from ...agents.models.client import Models
from ...agents.models.messages import ModelFaultError
from ...agents.runtime import Runtime
from ...agents.tools.mcp.servers import McpServers
from ...state.common.batching import batched
from ...state.common.clock import Clock
from ...state.db.store import Store
from ...state.db.transaction import Tx, new_id
from ...state.queue import definitions, renaming
from ...state.queue.options import RunOptions
from ...state.triggers import served
from ...triggers.roster import Roster
from ..admin import renames
from ..home.agent_file import parse_agent_file
from ..home.loader import Home, load_home
from ..home.problems import ConfigurationError
from ..home.settings import open_store, read_settings
from . import lock

RETURN_TIME = 5.0
"""How long a file may be gone and still be expected back, because editors and `git checkout` remove files briefly."""


async def open_store_for_runs(
    path: Path, stack: contextlib.AsyncExitStack, clock: Clock | None, timeout: float
) -> Store:
    """Open the database in order to execute runs. Unless other nodes may share it, this takes the home's lock."""
    store = open_store(path, read_settings(path)[0], clock)
    try:
        if not store.database.shared:
            stack.enter_context(lock.home_lock(path, timeout))
    finally:
        stack.push_async_callback(store.close)
    await store.subscribe()
    return store


async def read_home(path: Path, store: Store, only: str | None = None) -> Home:
    """Load the home. An agent whose file is broken keeps its last good definition from the database."""
    stored = await store.read(definitions.stored)
    last_good = {name: row.source for name, row in stored.items() if row.source}
    return await asyncio.to_thread(load_home, path, last_good=last_good, only=only)


async def save_definitions(store: Store, home: Home) -> None:
    """Store the definitions that have changed.

    An agent with no file is marked as removed, except in a shared database, where another node may have its file.
    """
    stored = await store.read(definitions.stored)
    current: dict[str, tuple[str | None, str | None]] = {
        name: (None, None) for name in stored if not store.database.shared
    }
    for name in (*home.agents, *home.broken):
        source = home.agents[name].source if name in home.agents else stored[name].source if name in stored else None
        current[name] = source, home.broken.get(name)
    changed = [
        (name, *state)
        for name, state in current.items()
        if name not in stored or state != (stored[name].source, stored[name].problem)
    ]

    def save(tx: Tx, batch: list[tuple[str, str | None, str | None]]) -> None:
        for definition in batch:
            definitions.save(tx, *definition)

    for batch in batched(changed, 500):
        await store.write(save, batch)


async def open_roster(store: Store, home: Home, node: str) -> Roster:
    """Return the record of served triggers. Call it before `save_definitions`, which forgets the earlier files."""
    roster = Roster(store, served.Home(served.home_id(home.path), node) if store.database.shared else served.ONLY_HOME)
    earlier = {}
    for name, row in (await store.read(definitions.stored)).items():
        if row.source and (name not in home.agents or home.agents[name].source != row.source):
            with contextlib.suppress(ConfigurationError):
                earlier[name] = parse_agent_file(row.source, name, home.settings.model).triggers
    if earlier:
        await roster.adopt(earlier)
    return roster


async def start_runtime(
    home: Home, store: Store, stack: contextlib.AsyncExitStack, prefix: str = "", home_store: Store | None = None
) -> Runtime:
    """Given the `home_store`, the runtime is that of a test case, and `store` will be thrown away."""
    runtime = build_runtime(home, store, stack, prefix, home_store)
    if not home_store:  # A test case does not pay to index what it never searches.
        await runtime.memory.start()
    return runtime


def build_runtime(
    home: Home, store: Store, stack: contextlib.AsyncExitStack, prefix: str = "", home_store: Store | None = None
) -> Runtime:
    """Return a runtime that does nothing in the background."""
    settings = home.settings
    runtime = Runtime(
        store=store,
        home_store=home_store or store,
        secrets=home.secrets,
        models=Models(home.catalog),
        memory=Memory(store, home.catalog, settings.memory, Accounts(store, settings.zone, settings.budget, {})),
        mcp=McpServers(settings.mcp, home.secrets, home.path, home_store or store),
        agents={},
        budget=settings.budget,
        zone=settings.zone,
        node=f"{prefix}{socket.gethostname()}:{os.getpid()}:{new_id()[:4]}",
    )
    for part in (runtime.models, runtime.memory, runtime.mcp):
        stack.push_async_callback(part.close)
    update_runtime(runtime, home)
    return runtime


async def settle_renames(runtime: Runtime, home: Home) -> None:
    """Carry out the renames that were made while nothing ran here. Call it before the definitions are saved."""
    store = runtime.store
    await renames.detect(store, home, runtime.node)
    for rename in await store.read(renames.movable, home, runtime.node):
        if not (store.database.shared and await store.read(renaming.is_at_work, rename.old)):
            await renames.complete(store, home, rename)
    await load_renames(runtime, home)


async def load_renames(runtime: Runtime, home: Home) -> bool:
    """Give the runtime the stored renames, and return whether those that are pending have changed."""
    stored = await runtime.store.read(renaming.all_renames)
    if (done := {old: new for old, new, is_pending in stored if not is_pending}) != runtime.renamed:
        runtime.renamed = done
    if (pending := {old: new for old, new, is_pending in stored if is_pending}) == runtime.renaming:
        return False
    runtime.renaming = pending
    update_runtime(runtime, home)
    return True


async def preload_models(runtime: Runtime, home: Home) -> None:
    """Load the libraries of models that a webhook may need, because each takes most of a second to import."""
    models = {
        agent.config.model[0]
        for name, agent in runtime.agents.items()
        if any(trigger.preloads_model for trigger in home.agents[name].triggers.triggers)
    }
    for model in models:
        if not home.catalog.embedded(model):
            with contextlib.suppress(ModelFaultError):  # The first run gets the same error, and tells the owner.
                await runtime.models.prepare(model)


def _trigger_options(home: Home, agent: str, identity: str) -> RunOptions | None:
    triggers = home.agents[agent].triggers.triggers if agent in home.agents else ()
    return next((trigger.options for trigger in triggers if trigger.identity == identity), None)


def update_runtime(runtime: Runtime, home: Home) -> None:
    settings = home.settings
    enabled = {name: loaded.agent for name, loaded in home.agents.items() if loaded.agent.config.enabled}
    now = runtime.store.clock.now()
    vanished = {name: now + RETURN_TIME for name in runtime.agents if name not in home.agents}
    runtime.expected_until = {name: until for name, until in runtime.expected_until.items() if until > now} | vanished
    # An agent must not begin under its new name before it has all that it stored under the old one.
    incomplete = set(runtime.renaming.values())
    runtime.agents = {name: agent for name, agent in enabled.items() if name not in incomplete}
    runtime.budget, runtime.zone, runtime.models.catalog = settings.budget, settings.zone, home.catalog
    runtime.trigger_options = partial(_trigger_options, home)
    runtime.memory.configure(runtime.accounts, home.catalog, settings.memory)
    runtime.mcp.configure(settings.mcp)
    runtime.toolbox.cache_clear()
