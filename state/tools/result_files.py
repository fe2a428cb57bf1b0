"""The files of tool results, and the pictures made of events. They lie outside the journal, which reports read whole.

`call` is a call's name in the journal, or an event's id.
"""

from ..db.transaction import Tx


def save(tx: Tx, run: int, call: str, name: str, content: bytes) -> None:
    sql = "INSERT INTO result_files (run, call, name, content) VALUES (:run, :call, :name, :content)"
    tx.execute(f"{sql} ON CONFLICT DO NOTHING", run=run, call=call, name=name, content=content)


def content_of(tx: Tx, run: int, call: str, name: str) -> bytes | None:
    sql = "SELECT content FROM result_files WHERE run = :run AND call = :call AND name = :name"
    return tx.value(sql, run=run, call=call, name=name)
