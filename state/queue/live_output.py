"""Watching a run from another process. Its model calls stream only while someone does."""

from ..db.transaction import Tx
from ..types import Topic

LASTS = 10.0


def follow(tx: Tx, run_id: str) -> None:
    """Ask the run to publish its reply as it comes, for the next `LASTS` seconds."""
    tx.execute("DELETE FROM follows WHERE until < :now", now=tx.now)
    tx.execute(
        """INSERT INTO follows (run_id, until, words) VALUES (:id, :until, '')
        ON CONFLICT (run_id) DO UPDATE SET until = excluded.until""",
        id=run_id,
        until=tx.now + LASTS,
    )
    tx.signal(Topic.FOLLOWED, run_id, tx.now + LASTS)


def until(tx: Tx, run_id: str) -> float:
    return tx.value("SELECT until FROM follows WHERE run_id = :id", id=run_id) or 0.0


def show_words(tx: Tx, run_id: str, position: int, words: str) -> None:
    sql = "UPDATE follows SET position = :position, words = :words WHERE run_id = :id"
    tx.execute(sql, id=run_id, position=position, words=words)


def words(tx: Tx, run_id: str) -> tuple[int, str]:
    """Return the journal position that the reply in progress will get, and its text so far."""
    return tx.first("SELECT position, words FROM follows WHERE run_id = :id", id=run_id) or (0, "")
