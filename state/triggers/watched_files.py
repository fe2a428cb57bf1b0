"""The files that each watch has seen, and the files that agents wrote themselves.

A file's row and its event are stored in one transaction, so no change fires twice.
"""

import time
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Tx
from ..queue import inbox, renaming
from ..queue.inbox import fit_key
from ..rows import AgentWriteRow, SeenFileRow
from ..types import Fate
from . import received_files
from .keys import TriggerKey
from .received_files import Content, Receiver, Whereabouts

WRITES_KEPT_FOR = 30 * 86400
WRITES_KEPT_PER_FILE = 4
# A file is written right after the write is recorded. This margin allows for a file server whose clock is off.
WRITE_FOLLOWS_WITHIN = 600
_BY_PATH = "agent = :agent AND trigger = :trigger AND path = :path"


class SeenFile(NamedTuple):
    """The columns of `SeenFileRow` that a scan is compared with."""

    path: str
    signature: str
    absent_at: float | None


class Presence(Enum):
    """What a scan has found out about a file that was seen before."""

    PRESENT = auto()
    ABSENT = auto()
    """The file is not there, but it may come back unchanged, as on a share that is not mounted."""
    DELETED = auto()


class SettledFile(NamedTuple):
    """A file that has stopped changing and has been read."""

    key: str
    """The path under which the file is stored."""
    signature: str
    digest: str
    expected_signature: str | None
    """The signature that was stored before the file was read."""
    path: str
    real_path: str
    """The absolute path with links resolved."""
    location: str
    """The absolute path with only its folder's links resolved, so that two links to one file are two files."""
    changed_at: float
    depth: int
    """The depth of its event, unless a recorded write explains the content."""
    make_arrival: Callable[[int], inbox.Arrival]
    """Builds the file's event for a given depth."""


def record_agent_write(tx: Tx, agent: str, path: str, digest: str, depth: int) -> None:
    """Record that the agent, in a run of this depth, is about to give the file the content with this SHA-256."""
    now = time.time()  # Not `tx.now`, because this time is compared with the times of files.
    expired = f"SELECT number FROM agent_writes WHERE at < :cutoff LIMIT 2 {tx.skip_locked}"
    tx.execute(f"DELETE FROM agent_writes WHERE number IN ({expired})", cutoff=now - WRITES_KEPT_FOR)
    tx.execute(
        """DELETE FROM agent_writes WHERE path = :path AND number <=
        (SELECT number FROM agent_writes WHERE path = :path ORDER BY number DESC LIMIT 1 OFFSET :kept)""",
        path=fit_key(path),
        kept=WRITES_KEPT_PER_FILE - 1,
    )
    tx.execute(
        """INSERT INTO agent_writes (path, digest, agent, depth, at, heeded)
        VALUES (:path, :digest, :agent, :depth, :now, '[]')""",
        path=fit_key(path),
        digest=digest,
        agent=agent,
        depth=depth,
        now=now,
    )


def seen(tx: Tx, watch: TriggerKey, keys: Iterable[str] | None = None) -> dict[str, SeenFile]:
    """Return the files that a watch has seen, by key: all of them, or only those with these keys."""
    sql = "SELECT path, signature, absent_at FROM seen_files WHERE agent = :agent AND trigger = :trigger"
    values = {"agent": watch.agent, "trigger": watch.trigger}
    if keys is None:
        files = tx.fetch_all(SeenFile, sql, **values)
    else:
        files = [file for key in keys for file in tx.fetch_all(SeenFile, f"{sql} AND path = :key", **values, key=key)]
    return {file.path: file for file in files}


def update_presence(
    tx: Tx, watch: TriggerKey, receiver: Receiver, updates: Iterable[tuple[SeenFile, Presence]]
) -> None:
    """Store each file's presence, unless its row has changed since `seen` returned it."""
    for file, presence in updates:
        change = "DELETE FROM seen_files" if presence is Presence.DELETED else "UPDATE seen_files SET absent_at = :at"
        changed = tx.execute(
            f"{change} WHERE {_BY_PATH} AND signature = :signature",
            agent=watch.agent,
            trigger=watch.trigger,
            path=file.path,
            signature=file.signature,
            at=tx.now if presence is Presence.ABSENT else None,
        )
        if changed and presence is Presence.DELETED:
            received_files.forget(tx, receiver, file.path, file.signature)
        elif changed:
            whereabouts = Whereabouts(watch.agent, file.path, "", file.signature)
            received_files.set_absent(tx, [whereabouts], presence is Presence.ABSENT)


def record(tx: Tx, watch: TriggerKey, receiver: Receiver, files: list[SettledFile]) -> list[str]:
    """Store the files as seen, with an event for each one whose content is new to the agent.

    Return the keys of the files that another node stored first. The caller must look at those again.
    """
    received_files.lock(tx)
    if renaming.present_name(tx, watch.agent) != watch.agent:
        return []  # This node is late to see a rename. The watch under the new name finds the files.
    return [file.key for file in files if not _record(tx, watch, receiver, file)]


def _record(tx: Tx, watch: TriggerKey, receiver: Receiver, file: SettledFile) -> bool:
    primary_key = {"agent": watch.agent, "trigger": watch.trigger, "path": file.key}
    old = tx.fetch_one(SeenFileRow, f"SELECT * FROM seen_files WHERE {_BY_PATH} {tx.for_update}", **primary_key)
    if (old.signature if old else None) != file.expected_signature:
        return False
    sql = (
        f"UPDATE seen_files SET signature = :signature, digest = :digest, absent_at = NULL WHERE {_BY_PATH}"
        if old
        else """INSERT INTO seen_files (agent, trigger, path, signature, digest)
        VALUES (:agent, :trigger, :path, :signature, :digest) ON CONFLICT DO NOTHING"""
    )
    if not tx.execute(sql, **primary_key, signature=file.signature, digest=file.digest):
        return False
    write = _consume_agent_write(tx, watch, file)
    content = Content(file.key, file.location, file.signature, file.digest)
    if old and old.absent_at is None and old.digest == file.digest:
        received_files.touch(tx, watch.agent, content)
    elif write and write.agent == watch.agent:
        received_files.receive(tx, receiver, content)
    elif (arrival := file.make_arrival(write.depth + 1 if write else file.depth)).fate != Fate.ACCEPTED:
        # The agent does not get the file, so it is still news to another watch.
        received_files.pass_over(tx, watch.agent, content)
        inbox.accept(tx, arrival)
    elif received_files.receive(tx, receiver, content):
        arrival.happened_at = file.changed_at
        inbox.accept(tx, arrival)
    return True


def _consume_agent_write(tx: Tx, watch: TriggerKey, file: SettledFile) -> AgentWriteRow | None:
    """Return the recorded write that produced the file's content, if there is one.

    That write and all earlier ones to the file are marked as seen by this watch, so each explains one change at most.
    """
    sql = f"SELECT * FROM agent_writes WHERE path IN (:path, :real_path) ORDER BY number DESC {tx.for_update}"
    this_watch = [watch.agent, watch.trigger]
    match = None
    for write in tx.fetch_all(AgentWriteRow, sql, path=fit_key(file.path), real_path=fit_key(file.real_path)):
        seen_by = decode(write.heeded)
        if this_watch in seen_by:
            continue
        if not match and write.digest == file.digest and file.changed_at < write.at + WRITE_FOLLOWS_WITHIN:
            match = write
        if match:
            sql = "UPDATE agent_writes SET heeded = :seen_by WHERE number = :number"
            tx.execute(sql, number=write.number, seen_by=encode([*seen_by, this_watch]))
    return match
