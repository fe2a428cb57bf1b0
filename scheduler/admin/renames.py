"""Renaming agents: noticing that a file has a new name, and moving an agent's runs, data and workspace."""

import asyncio
import contextlib
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from ...state.db.store import Store
from ...state.db.transaction import RefusedError, Tx
from ...state.outbox import alerts
from ...state.queue import definitions, renaming, stranded
from ...state.queue.renaming import Rename
from ...state.types import MessageKind
from ..formatting import pluralise
from ..reports.lookup import agent_files, check_agent, find_definition
from ..reports.types import RenameResult

if TYPE_CHECKING:
    from ..home.loader import Home

STEP_TIMEOUT = 60.0
"""How long a move waits for the steps in flight, before it cuts them off."""


async def detect(store: Store, home: "Home", node: str = "") -> None:
    """Begin a rename for each agent whose file is gone while a new one has the same content.

    Call this before the home's definitions are saved.
    """
    found, undone = await store.read(_compare, home, store.database.shared, node)

    def record(tx: Tx) -> None:
        for name in undone:
            renaming.forget(tx, name)
        for old, new in found.items():
            renaming.begin(tx, old, new)

    if found or undone:
        await store.write(record)


def _compare(tx: Tx, home: "Home", shared: bool, node: str) -> tuple[dict[str, str], list[str]]:
    """Return the new name of each renamed agent, and the former names that have a file again."""
    stored, files = definitions.stored(tx), home.agents.keys() | home.broken.keys()
    # On a shared database, an agent that this home has never had is simply another node's.
    had = stranded.known_to_home(tx, str(home.path)) if shared else stored.keys()
    gone: dict[str, list[str]] = defaultdict(list)
    for name, row in stored.items():
        if name in had and name not in files and not row.renamed_to and (source := row.source or row.removed_source):
            gone[source.strip()].append(name)
    arrived: dict[str, list[str]] = defaultdict(list)
    for name, definition in home.agents.items():
        row = stored.get(name)
        if not row or not (row.source or row.removed_source == definition.source):
            arrived[definition.source.strip()].append(name)
    found = {}
    for source, names in arrived.items():
        candidates = [name for name in gone[source] if stored[name].source] or gone[source]
        if len(names) == len(candidates) == 1:
            found[candidates[0]] = names[0]
    back = [row for name, row in stored.items() if row.renamed_to and name in files]
    # A node that still has the old file does not undo a rename that is under way on the others.
    elsewhere = stranded.on_live_nodes(tx, "present", node) - files if back else set()
    return found, [row.name for row in back if not (row.renaming and row.renamed_to in elsewhere)]


def movable(tx: Tx, home: "Home", node: str = "") -> list[Rename]:
    """Return the renames with something to move whose new file this home has, and whose old file no node has any more.

    A node that was cut off during a rename may have queued runs or messages under the old name afterwards.
    """
    renames = [each for each in renaming.all_renames(tx) if each.new in home.agents]
    pending = [each for each in renames if each.is_pending or renaming.has_open_work(tx, each.old)]
    in_use = stranded.on_live_nodes(tx, "present", node) if pending else set()
    return [each for each in pending if each.old not in in_use and each.old not in home.agents]


async def complete(store: Store, home: "Home", rename: Rename) -> None:
    """Carry out a pending rename. The workspace goes first, so that a crash in between leaves the rename pending."""
    await asyncio.to_thread(_move_workspace, home, rename.old, rename.new)
    await store.write(_complete, home, rename)


def _complete(tx: Tx, home: "Home", rename: Rename) -> None:
    old, new, _ = rename
    sql = f"SELECT renaming FROM agents WHERE name = :old AND renamed_to = :new {tx.for_update}"
    if not (is_pending := tx.value(sql, old=old, new=new)):
        # Another node was quicker, or only late work is left.
        if is_pending is not None and renaming.has_open_work(tx, old):
            renaming.move(tx, old, new)
        return
    moved = renaming.move(tx, old, new)
    detail = f"{old} is now {new}, with all that it had stored and {pluralise(moved, 'unfinished run')}."
    has_webhook = any(trigger.kind == "webhook" for trigger in home.agents[new].triggers.triggers)
    if has_webhook:
        detail += f" Its webhooks have moved from /hooks/{old} to /hooks/{new}; tell their senders."
    if moved or has_webhook:
        alerts.announce(tx, new, MessageKind.PROBLEM, cause="renamed", detail=detail)


async def rename(store: Store, home: "Home", old: str, new: str, *, wait: float = STEP_TIMEOUT) -> RenameResult:
    """Give the runs and data of `old`, which no node works on, to the agent `new`."""
    find_definition(home, new)
    await store.try_read(check_agent, home.path, old)
    is_disabled = old in home.agents and not home.agents[old].agent.config.enabled
    if old == new:
        raise RefusedError("the two names are the same")
    if not is_disabled and old in agent_files(home.path):
        raise RefusedError(f"{old} still has its file; rename or remove that first, or give it `enabled: false`")
    if old in await store.try_read(stranded.on_live_nodes, "enabled"):
        raise RefusedError(f"another node still works on {old}; rename or remove its file there first")
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline and await store.try_read(renaming.is_at_work, old):
        await asyncio.sleep(0.2)
    # The new name's watches may be running, and must know the files before those appear.
    moved = await store.try_write(renaming.move, old, new)
    left = await asyncio.to_thread(_move_workspace, home, old, new)
    return {"agent": old, "to": new, "runs": moved, "left_behind": left and str(left)}


def _move_workspace(home: "Home", old: str, new: str) -> Path | None:
    """Move the default workspace of `old` into that of `new`. Return the old folder if anything remains in it."""
    source, agent = home.path / "work" / old, home.agents[new].agent
    if not os.path.lexists(source):
        return None
    named = (each.agent.workspace for each in home.agents.values() if each.agent.config.workspace)
    if agent.workspace == home.path / "work" / new and not any(path.is_relative_to(source) for path in named):
        _merge_folder(source, agent.workspace)
    return source if os.path.lexists(source) and agent.workspace != source else None


def _merge_folder(source: Path, target: Path) -> None:
    """Nothing is overwritten, and no link is followed, because an agent may have made it."""
    with contextlib.suppress(OSError):
        if not os.path.lexists(target):
            source.rename(target)
        elif all(path.is_dir() and not path.is_symlink() for path in (source, target)):
            for name in os.listdir(source):
                _merge_folder(source / name, target / name)
            source.rmdir()
