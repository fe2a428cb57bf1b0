"""The version history of notes and of thread state."""

from ..db.transaction import Tx
from ..rows import CollectionRow, RevisionRow
from .collections import in_numbers


def record(tx: Tx, collection_number: int, key: str, title: str, text: str | None, run_id: str | None) -> None:
    tx.execute(
        """INSERT INTO revisions (book, key, title, text, at, run_id)
        VALUES (:collection, :key, :title, :text, :at, :run_id)""",
        collection=collection_number,
        key=key,
        title=title,
        text=text,
        at=tx.now,
        run_id=run_id,
    )


def keep_last(tx: Tx, collection_number: int, key: str, count: int) -> None:
    """Delete all but the newest `count` versions of the key."""
    tx.execute(
        """DELETE FROM revisions WHERE book = :collection AND key = :key AND number <= (
            SELECT number FROM revisions WHERE book = :collection AND key = :key
            ORDER BY number DESC LIMIT 1 OFFSET :count
        )""",
        collection=collection_number,
        key=key,
        count=count,
    )


def history(tx: Tx, scope: list[CollectionRow], key: str, limit: int) -> list[RevisionRow]:
    """Return the versions of the key in these collections, newest first."""
    condition, parameter = in_numbers(tx, (collection.number for collection in scope))
    return tx.fetch_all(
        RevisionRow,
        f"SELECT * FROM revisions WHERE book {condition} AND key = :key ORDER BY number DESC LIMIT :limit",
        numbers=parameter,
        key=key,
        limit=limit,
    )


def made_by_others(tx: Tx, collection_number: int, since: float, run_id: str) -> bool:
    """Whether the owner or another run has changed the collection since that time."""
    sql = "SELECT 1 FROM revisions WHERE book = :collection AND at > :since AND COALESCE(run_id, '') <> :run LIMIT 1"
    return bool(tx.value(sql, collection=collection_number, since=since, run=run_id))
