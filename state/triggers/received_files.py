"""The files that each agent has had, whichever of its watches found them.

A watch's own rows (`watched_files.py`) say what is new to that watch. These say what is new to the agent, so that a
watch which is new, edited or renamed does not fire for it again.
"""

import posixpath
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Tx
from ..queue.inbox import fit_key
from ..rows import ReceivedFileRow
from . import served

_BY_KEY = "agent = :agent AND path = :path"


class Receiver(NamedTuple):
    """A watch, with what it knows of the other watches and agents."""

    agent: str
    version: str
    """A hash of the watch's name and globs."""
    siblings: list[str]
    """The versions of the agent's other watches."""
    covers: Callable[[str], bool]
    """Whether any watch of the agent covers a path, which is absolute or relative to the workspace."""
    home: str
    agents: Collection[str]
    """The agents that have a file in this home."""


class Content(NamedTuple):
    key: str
    """The path as `seen_files` stores it."""
    location: str
    """The absolute path, with the links among its folders resolved."""
    signature: str
    digest: str


def stamp(path: str, signature: str) -> str:
    """Return what stays the same when a file or its folder is moved: its time, its size and its name."""
    modified, _, size, _ = signature.split()
    return fit_key(f"{modified} {size} {posixpath.basename(path)}")


def lock(tx: Tx) -> None:
    """Take turns with other nodes, whose watches and agents may have other names while an edit is rolled out."""
    if tx.postgres:
        tx.execute("SELECT pg_advisory_xact_lock(hashtextextended('received_files', 1))")


def receive(tx: Tx, receiver: Receiver, file: Content) -> bool:
    """Record that the agent has the file. Return whether the watch should fire for it.

    It should if the content is new to the agent, or was new when another watch beside this one fired for it.
    """
    values = {"agent": receiver.agent, "path": file.key, "location": fit_key(file.location)}
    values["stamp"] = stamp(file.key, file.signature)
    rows = tx.fetch_all(
        ReceivedFileRow,
        f"""SELECT * FROM received_files WHERE {_BY_KEY} UNION SELECT * FROM received_files WHERE location = :location
        UNION SELECT * FROM received_files WHERE stamp = :stamp AND digest = :digest""",
        **values,
        digest=file.digest,
    )
    own = [row for row in rows if row.agent == receiver.agent]
    replaced = [row for row in own if row.path == file.key or row.location == values["location"]]
    if replaced:
        had = next((row for row in replaced if _is_unchanged(row, file)), None)
    else:
        had = next((row for row in own if _has_moved(row, receiver, file)), None)
        replaced = [had] if had else []
    if had:
        owed = decode(had.owed)
        fires = receiver.version in owed
    else:
        fires = bool(replaced) or not _predecessor_had(tx, receiver, file, rows)
        owed = receiver.siblings if fires else []
    for row in replaced:
        tx.execute(f"DELETE FROM received_files WHERE {_BY_KEY}", agent=row.agent, path=row.path)
    tx.execute(
        """INSERT INTO received_files (agent, path, location, stamp, signature, digest, owed)
        VALUES (:agent, :path, :location, :stamp, :signature, :digest, :owed)""",
        **values,
        signature=file.signature,
        digest=file.digest,
        owed=encode([version for version in owed if version != receiver.version]),
    )
    return fires


def _is_unchanged(row: ReceivedFileRow, file: Content) -> bool:
    """Whether a file in the row's place is the one that was had. If it was away, it must have returned untouched."""
    return row.digest == file.digest and (not row.absent or row.signature == file.signature)


def _has_moved(row: ReceivedFileRow, receiver: Receiver, file: Content) -> bool:
    """Whether the same file went along with an edit. A move between two watched places is news, not an edit."""
    if row.location:
        return not receiver.covers(row.location)
    # Rows of earlier formats have only their key, which a change of workspace lengthens or shortens.
    shorter, longer = sorted((row.path, file.key), key=len)
    return longer.endswith("/" + shorter) or not receiver.covers(row.path)


def _predecessor_had(tx: Tx, receiver: Receiver, file: Content, rows: list[ReceivedFileRow]) -> bool:
    """Whether an agent that has since been removed or renamed had this very file."""
    for row in rows:
        if row.agent == receiver.agent or row.agent in receiver.agents:
            continue
        same_place = row.location == fit_key(file.location)
        is_same = _is_unchanged(row, file) if same_place else not (row.location and receiver.covers(row.location))
        if is_same and not served.lives_elsewhere(tx, receiver.home, row.agent):
            return True
    return False


def touch(tx: Tx, agent: str, file: Content) -> None:
    """Follow a file whose metadata has changed, and whose content has not."""
    tx.execute(
        f"""UPDATE received_files SET signature = :signature, stamp = :stamp, location = :location
        WHERE {_BY_KEY} AND digest = :digest AND NOT absent""",
        agent=agent,
        path=file.key,
        location=fit_key(file.location),
        stamp=stamp(file.key, file.signature),
        signature=file.signature,
        digest=file.digest,
    )


def pass_over(tx: Tx, agent: str, file: Content) -> None:
    """Note content that the agent was not given. What it had before is news if it comes back."""
    sql = f"DELETE FROM received_files WHERE {_BY_KEY} AND digest != :digest"
    tx.execute(sql, agent=agent, path=file.key, digest=file.digest)


def forget(tx: Tx, receiver: Receiver, key: str, signature: str) -> None:
    """Forget a removed file, unless another watch has already found its successor."""
    sql = f"DELETE FROM received_files WHERE {_BY_KEY} AND signature = :signature RETURNING location"
    if location := tx.value(sql, agent=receiver.agent, path=key, signature=signature):
        others = tx.rows("SELECT agent, path FROM received_files WHERE location = :location", location=location)
        for agent, path in others:
            if agent not in receiver.agents and not served.lives_elsewhere(tx, receiver.home, agent):
                tx.execute(f"DELETE FROM received_files WHERE {_BY_KEY}", agent=agent, path=path)


class Whereabouts(NamedTuple):
    agent: str
    path: str
    location: str
    signature: str


def set_absent(tx: Tx, files: Iterable[Whereabouts], absent: bool = True) -> None:
    sql = f"UPDATE received_files SET absent = :absent WHERE {_BY_KEY} AND signature = :signature"
    tx.execute_many(sql, [file._asdict() | {"absent": absent} for file in files])


def unwatched(tx: Tx, receiver: Receiver, trigger: str, folders: Iterable[str]) -> list[Whereabouts]:
    """Return the files that count as present and that this watch has no row for, so that it would not miss them.

    They are the agent's own, and those that removed agents had in these folders.
    """
    columns = "SELECT agent, path, location, signature FROM received_files r WHERE NOT absent"
    files = tx.fetch_all(
        Whereabouts,
        f"""{columns} AND agent = :agent AND NOT EXISTS (SELECT 1 FROM seen_files s
        WHERE s.agent = r.agent AND s.trigger = :trigger AND s.path = r.path AND s.signature = r.signature)""",
        agent=receiver.agent,
        trigger=trigger,
    )
    for folder in folders:
        # "0" is the character after "/".
        sql = f"{columns} AND agent != :agent AND location >= :folder AND location < :end"
        others = tx.fetch_all(Whereabouts, sql, agent=receiver.agent, folder=folder, end=folder.rstrip("/") + "0")
        files += [file for file in others if file.agent not in receiver.agents]
    return files
