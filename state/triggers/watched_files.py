"""What each watch has seen, and what agents wrote themselves. A file's entry and its event commit together."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Row, Tx
from ..queue import inbox
from ..queue.inbox import fit_key
from .cursors import TriggerName

WRITES_KEPT_FOR = 30 * 86400
WRITES_KEPT_PER_FILE = 4
# A write follows its note at once; this allows for a file server whose clock is off.
WRITE_FOLLOWS_WITHIN = 600
_ONE = "agent = :agent AND trigger = :trigger AND path = :path"
_COLUMNS = "SELECT path, signature, absent_at FROM seen_files"


class Settled(NamedTuple):
    key: str
    signature: str
    digest: str
    expected: str | None
    """The stored signature from before the file was read."""
    places: tuple[str, str]
    """Its absolute path as configured, and with links resolved."""
    changed_at: float
    depth: int
    arrival: Callable[[int], inbox.Arrival]
    """Its event, for a depth."""


def note_write(tx: Tx, agent: str, path: str, digest: str, depth: int) -> None:
    """The agent, in a run of this depth, is about to give the file the content with this SHA-256."""
    now = time.time()  # It is compared with the times of files.
    oldest = f"SELECT number FROM agent_writes WHERE at < :old LIMIT 2 {tx.skip_locked}"
    tx.run(f"DELETE FROM agent_writes WHERE number IN ({oldest})", old=now - WRITES_KEPT_FOR)
    tx.run(
        """DELETE FROM agent_writes WHERE path = :path AND number <=
        (SELECT number FROM agent_writes WHERE path = :path ORDER BY number DESC LIMIT 1 OFFSET :kept)""",
        path=fit_key(path),
        kept=WRITES_KEPT_PER_FILE - 1,
    )
    tx.run(
        """INSERT INTO agent_writes (path, digest, agent, depth, at, heeded)
        VALUES (:path, :digest, :agent, :depth, :now, '[]')""",
        path=fit_key(path),
        digest=digest,
        agent=agent,
        depth=depth,
        now=now,
    )


def listing(tx: Tx, name: TriggerName, keys: Iterable[str] | None = None) -> dict[str, Row]:
    """The stored entries of a watch, or those of them with these keys."""
    who = {"agent": name[0], "trigger": name[1]}
    if keys is None:
        rows = tx.rows(f"{_COLUMNS} WHERE agent = :agent AND trigger = :trigger", **who)
    else:
        rows = [row for key in keys for row in tx.rows(f"{_COLUMNS} WHERE {_ONE}", **who, path=key)]
    return {row.path: row for row in rows}


def revise(tx: Tx, name: TriggerName, changes: Iterable[tuple[Row, str]]) -> None:
    """Make entries `gone`, `absent` or `present`, unless they have changed since they were listed."""
    for row, state in changes:
        verb = "DELETE FROM seen_files" if state == "gone" else "UPDATE seen_files SET absent_at = :at"
        values = {"path": row.path, "signature": row.signature, "at": tx.now if state == "absent" else None}
        tx.run(f"{verb} WHERE {_ONE} AND signature = :signature", agent=name[0], trigger=name[1], **values)


def record(tx: Tx, name: TriggerName, files: list[Settled]) -> list[str]:
    """Fire those with new content. Returns the keys that another node got to first, which need another look."""
    return [file.key for file in files if not _record(tx, name, file)]


def _record(tx: Tx, name: TriggerName, file: Settled) -> bool:
    which = {"agent": name[0], "trigger": name[1], "path": file.key}
    old = tx.first(f"SELECT * FROM seen_files WHERE {_ONE} {tx.for_update}", **which)
    if (old and old.signature) != file.expected:
        return False
    sql = (
        f"UPDATE seen_files SET signature = :signature, digest = :digest, absent_at = NULL WHERE {_ONE}"
        if old
        else """INSERT INTO seen_files (agent, trigger, path, signature, digest)
        VALUES (:agent, :trigger, :path, :signature, :digest) ON CONFLICT DO NOTHING"""
    )
    if not tx.run(sql, **which, signature=file.signature, digest=file.digest):
        return False
    write = _heed_write(tx, name, file)
    is_news = not old or old.absent_at is not None or old.digest != file.digest
    if is_news and not (write and write.agent == name[0]):
        inbox.accept(tx, file.arrival(write.depth + 1 if write else file.depth))
    return True


def _heed_write(tx: Tx, name: TriggerName, file: Settled) -> Row | None:
    """The note that explains the file's content. For this watch it is used up, and so are those before it."""
    sql = f"SELECT * FROM agent_writes WHERE path IN (:path, :real) ORDER BY number DESC {tx.for_update}"
    match = None
    for write in tx.rows(sql, path=fit_key(file.places[0]), real=fit_key(file.places[1])):
        heeded = decode(write.heeded)
        if list(name) in heeded:
            continue
        if not match and write.digest == file.digest and file.changed_at < write.at + WRITE_FOLLOWS_WITHIN:
            match = write
        if match:
            sql = "UPDATE agent_writes SET heeded = :heeded WHERE number = :number"
            tx.run(sql, number=write.number, heeded=encode([*heeded, name]))
    return match
