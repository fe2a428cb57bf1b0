"""The history of notes and of state."""

from ..db.transaction import Row, Tx
from .collections import among


def record(tx: Tx, book: int, key: str, title: str, text: str | None, run_id: str | None) -> None:
    tx.run(
        """INSERT INTO revisions (book, key, title, text, at, run_id)
        VALUES (:book, :key, :title, :text, :at, :run_id)""",
        book=book,
        key=key,
        title=title,
        text=text,
        at=tx.now,
        run_id=run_id,
    )


def keep_last(tx: Tx, book: int, key: str, count: int) -> None:
    tx.run(
        """DELETE FROM revisions WHERE book = :book AND key = :key AND number <= (
            SELECT number FROM revisions WHERE book = :book AND key = :key ORDER BY number DESC LIMIT 1 OFFSET :count
        )""",
        book=book,
        key=key,
        count=count,
    )


def history(tx: Tx, books: list[Row], key: str, limit: int) -> list[Row]:
    """Newest first."""
    sql, listed = among((book.number for book in books), tx)
    return tx.rows(
        f"SELECT * FROM revisions WHERE book {sql} AND key = :key ORDER BY number DESC LIMIT :limit",
        among=listed,
        key=key,
        limit=limit,
    )
