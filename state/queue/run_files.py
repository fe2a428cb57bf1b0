"""The files that a run hands in with `finish`.

They are stored when `finish` is called, so that neither a wait, a crash nor `then` can change them. The run's row lists
them only from its end. Those of an end before a resume stay until the run is pruned, for the messages that name them.
"""

from collections.abc import Sequence
from typing import Annotated

from ..common.text import decode
from ..db.transaction import Tx
from ..stored import Stored, key


class RunFile(Stored):
    call: Annotated[str, key("call")]
    position: Annotated[int, key("position")]
    name: Annotated[str, key("name")]
    """A name that is safe to save the file under, and that no other file of the call has."""
    path: Annotated[str, key("path")]
    """Where the file was in the workspace."""
    size: Annotated[int, key("size")]
    sha256: Annotated[str, key("sha256")]


def to_column(files: Sequence[RunFile]) -> str | None:
    return f"[{','.join(file.to_json() for file in files)}]" if files else None


def from_column(text: str | None) -> list[RunFile]:
    return [RunFile.model_validate(each, by_alias=True, by_name=False) for each in decode(text)] if text else []


def save(tx: Tx, run: int, file: RunFile, content: bytes) -> None:
    tx.execute(
        """INSERT INTO run_files (run, call, position, listing, content)
        VALUES (:run, :call, :position, :listing, :content)""",
        run=run,
        call=file.call,
        position=file.position,
        listing=file.to_json(),
        content=content,
    )


def of_call(tx: Tx, run: int, call: str) -> list[RunFile]:
    sql = "SELECT listing FROM run_files WHERE run = :run AND call = :call ORDER BY position"
    return [RunFile.from_json(listing) for listing in tx.column(sql, run=run, call=call)]


def discard(tx: Tx, run: int, call: str) -> None:
    tx.execute("DELETE FROM run_files WHERE run = :run AND call = :call", run=run, call=call)


def content_of(tx: Tx, run: int, file: RunFile) -> bytes | None:
    """Return None if the run has been pruned."""
    sql = "SELECT content FROM run_files WHERE run = :run AND call = :call AND position = :position"
    return tx.value(sql, run=run, call=file.call, position=file.position)
