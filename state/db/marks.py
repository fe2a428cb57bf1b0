"""Facts about this copy of the database: that it is a backup, was restored, or was moved."""

from typing import NamedTuple

from ..types import Mark
from .transaction import Tx


class Marked(NamedTuple):
    at: float
    detail: str


def find(tx: Tx, mark: Mark) -> Marked | None:
    return tx.fetch_one(Marked, "SELECT at, detail FROM marks WHERE name = :mark", mark=mark)


def put(tx: Tx, mark: Mark, detail: str = "") -> None:
    tx.execute(
        """INSERT INTO marks (name, at, detail) VALUES (:mark, :now, :detail)
        ON CONFLICT (name) DO UPDATE SET at = excluded.at, detail = excluded.detail""",
        mark=mark,
        now=tx.now,
        detail=detail,
    )


def remove(tx: Tx, mark: Mark) -> bool:
    return bool(tx.execute("DELETE FROM marks WHERE name = :mark", mark=mark))
