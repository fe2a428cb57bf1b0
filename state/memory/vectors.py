"""The vectors of passages. A book is embedded in order, so one number says how far that has come."""

from ..db.transaction import Row, Tx


def adopt(tx: Tx, model: str) -> None:
    """Have every book that another model embedded done again."""
    tx.run("UPDATE books SET embedded = 0 WHERE embedded > 0 AND model <> :model", model=model)


def lagging(tx: Tx, limit: int) -> list[int]:
    sql = "SELECT number FROM books WHERE embedded < latest ORDER BY number LIMIT :limit"
    return [row.number for row in tx.rows(sql, limit=limit)]


def reached(book: Row, model: str) -> int:
    """Up to which passage the book has vectors from this model."""
    return book.embedded if book.model == model else 0


def pending(tx: Tx, book: int, model: str, limit: int) -> tuple[Row, list[Row]]:
    """The book, and its next passages that have no vector."""
    row = tx.rows("SELECT * FROM books WHERE number = :book", book=book)[0]
    sql = "SELECT number, title, text FROM passages WHERE book = :book AND number > :after ORDER BY number LIMIT :limit"
    return row, tx.rows(sql, book=book, after=reached(row, model), limit=limit)


def keep(tx: Tx, book: Row, model: str, vectors: dict[int, bytes]) -> None:
    """Store the vectors of what `pending` gave, unless another node was quicker."""
    moved = tx.run(
        "UPDATE books SET embedded = :reached, model = :model WHERE number = :book AND embedded = :before",
        book=book.number,
        before=book.embedded,
        reached=max(vectors, default=book.latest),
        model=model,
    )
    if moved and vectors:
        tx.run_many(
            """INSERT INTO vectors (passage, data) SELECT number, :data FROM passages WHERE number = :number
            ON CONFLICT (passage) DO UPDATE SET data = excluded.data""",
            [{"number": number, "data": data} for number, data in vectors.items()],
        )


def after(tx: Tx, book: int, model: str, number: int, limit: int) -> list[Row]:
    return tx.rows(
        """SELECT passages.number, data FROM passages JOIN vectors ON passage = passages.number
        WHERE book = :book AND passages.number > :number
        AND passages.number <= (SELECT embedded FROM books WHERE books.number = :book AND model = :model)
        ORDER BY passages.number LIMIT :limit""",
        book=book,
        model=model,
        number=number,
        limit=limit,
    )
