"""A run's append-only record. `docs/architecture.md` lists the kinds of entry."""

from typing import Any, NamedTuple

from ..common.text import decode, encode
from ..db.transaction import Row, Tx

EVERYTHING = 2**31 - 1


class Line(NamedTuple):
    position: int
    at: float
    kind: str
    body: dict[str, Any]


class LeaseLostError(Exception):
    """The run was cancelled or taken over, so this stretch may write nothing more."""


def _insert(tx: Tx, run: int, lines: list[Line]) -> None:
    for line in lines:
        tx.run(
            "INSERT INTO journal (run, position, at, kind, body) VALUES (:run, :position, :at, :kind, :body)",
            run=run,
            position=line.position,
            at=line.at,
            kind=line.kind,
            body=encode(line.body),
        )


def extend(tx: Tx, run: Row, lines: list[Line], *, steps: int, seconds: float) -> None:
    """Add a stretch's entries. Each of its commits begins here, so that none passes without the lease."""
    progressed = any(line.kind == "reply" for line in lines)
    if not tx.run(
        """UPDATE runs SET length = length + :added, steps = :steps, seconds = :seconds, cuts = cuts * :keep_cuts
        WHERE number = :number AND epoch = :epoch""",
        number=run.number,
        epoch=run.epoch,
        added=len(lines),
        steps=steps,
        seconds=seconds,
        keep_cuts=int(not progressed),
    ):
        raise LeaseLostError
    _insert(tx, run.number, lines)


def append(tx: Tx, run: Row, kind: str, **body: Any) -> None:
    """Add one entry to a run that no stretch is writing to."""
    position = tx.value("UPDATE runs SET length = length + 1 WHERE number = :n RETURNING length - 1", n=run.number)
    _insert(tx, run.number, [Line(position, tx.now, kind, body)])


def read(tx: Tx, run: int, start: int = 0, stop: int = EVERYTHING) -> list[Line]:
    rows = tx.rows(
        """SELECT position, at, kind, body FROM journal
        WHERE run = :run AND position >= :start AND position < :stop ORDER BY position""",
        run=run,
        start=start,
        stop=stop,
    )
    return [Line(row.position, row.at, row.kind, decode(row.body)) for row in rows]


def latest(tx: Tx, run: Row, *kinds: str) -> Line | None:
    among = ", ".join(f"'{kind}'" for kind in kinds)
    sql = f"SELECT position FROM journal WHERE run = :run AND kind IN ({among}) ORDER BY position DESC LIMIT 1"
    position = tx.value(sql, run=run.number)
    return None if position is None else read(tx, run.number, position, position + 1)[0]


def unfinished_call(tx: Tx, run: Row) -> str | None:
    """The tool of a call that began, cannot be repeated, and has no result."""
    line = latest(tx, run, "intent", "result", "then")
    return line.body["tool"] if line and line.kind == "intent" else None


def whole_result(tx: Tx, asker: Row, run: int, position: int) -> str | None:
    """The uncut text of a result, for a run of the same thread."""
    sql = "SELECT 1 FROM runs WHERE number = :run AND agent = :agent AND thread = :thread"
    lines = tx.value(sql, run=run, agent=asker.agent, thread=asker.thread) and read(tx, run, position, position + 1)
    return lines[0].body.get("whole") if lines else None


def read_earlier(tx: Tx, span: list[int] | None) -> list[list[Line]]:
    """The kept conversation that ends with `span` (run, start, stop): one part for each run, oldest first."""
    parts = []
    while span and (lines := read(tx, *span)):
        parts.append(lines)
        span = lines[0].body.get("after")
    return parts[::-1]


def begin_prompt(tx: Tx, run: Row, position: int, conversation: int | None) -> None:
    sql = "UPDATE runs SET prompt_at = :position, conversation = :conversation WHERE number = :number"
    tx.run(sql, number=run.number, position=position, conversation=conversation)


def save_snapshot(tx: Tx, digest: str, body: str) -> None:
    tx.run("INSERT INTO setups (digest, body) VALUES (:digest, :body) ON CONFLICT DO NOTHING", digest=digest, body=body)


def read_snapshot(tx: Tx, digest: str) -> str:
    return tx.value("SELECT body FROM setups WHERE digest = :digest", digest=digest)
