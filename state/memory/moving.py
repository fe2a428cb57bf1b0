"""Giving an agent's notes and state to another name. Where both have one with the same key, the later one stays."""

from ..db.transaction import Tx
from ..rows import ChunkRow, CollectionRow
from ..types import CollectionKind, sql_list
from . import collections
from .collections import Chunk, Collection

_KINDS = sql_list([CollectionKind.THREAD_NOTES, CollectionKind.AGENT_NOTES, CollectionKind.STATE])


def move_memory(tx: Tx, old: str, new: str) -> None:
    names = {"old": old, "new": new}
    tx.execute(
        f"""UPDATE books AS o SET owner = :new WHERE kind IN {_KINDS} AND owner = :old AND NOT EXISTS
        (SELECT 1 FROM books n WHERE n.kind = o.kind AND n.owner = :new AND n.thread = o.thread)""",
        **names,
    )
    for left in tx.fetch_all(CollectionRow, f"SELECT * FROM books WHERE kind IN {_KINDS} AND owner = :old", old=old):
        _merge(tx, left, collections.lock(tx, Collection(left.kind, new, left.thread)))
    for loser, winner, comparison in ((new, old, ">"), (old, new, ">=")):
        tx.execute(
            f"""DELETE FROM thread_state AS l WHERE agent = :loser AND EXISTS (SELECT 1 FROM thread_state w
            WHERE w.agent = :winner AND w.thread = l.thread AND w.key = l.key AND w.at {comparison} l.at)""",
            loser=loser,
            winner=winner,
        )
    tx.execute("UPDATE thread_state SET agent = :new WHERE agent = :old", **names)


def _merge(tx: Tx, source: CollectionRow, target: int) -> None:
    where = "WHERE book = :target AND key = :key"
    for note in tx.fetch_all(ChunkRow, "SELECT * FROM passages WHERE book = :book ORDER BY number", book=source.number):
        if (tx.value(f"SELECT at FROM passages {where}", target=target, key=note.key) or 0) < note.at:
            collections.put_chunk(tx, target, note.key, note.part, Chunk.of(note.title, note.text), note.run_id)
            tx.execute(f"UPDATE passages SET at = :at {where}", target=target, key=note.key, at=note.at)
        collections.delete_chunks(tx, source.number, note.key, note.part, 1)
    tx.execute("UPDATE revisions SET book = :target WHERE book = :source", target=target, source=source.number)
