"""A run as it was when a message about it was queued. The run may have gone on by the time of delivery."""

from typing import NamedTuple

from ..common.text import decode, encode
from ..db.row_factory import row_factory
from ..db.transaction import Tx
from ..rows import RunRow
from ..types import EndReason, RunStatus, WaitReason

# The keys of the stored JSON, in the order of the fields below. Each is also the name of a column of `runs`.
_KEYS = (
    *("status", "reason", "detail", "result", "output", "ended_at", "ready_at", "node"),
    *("length", "steps", "seconds", "tokens", "nanos", "input_tokens", "cached_tokens", "files"),
)


class RunSnapshot(NamedTuple):
    """The columns of a run that can change."""

    status: RunStatus
    reason: WaitReason | EndReason | None
    detail: str | None
    result: str | None
    output: str | None
    ended_at: float | None
    ready_at: float | None
    node: str | None
    length: int
    steps: int
    seconds: float
    tokens: int
    nanos: int
    input_tokens: int
    cached_tokens: int
    files: str | None

    @classmethod
    def take(cls, tx: Tx, run_id: str) -> "RunSnapshot | None":
        return tx.fetch_one(cls, f"SELECT {', '.join(_KEYS)} FROM runs WHERE id = :id", id=run_id)

    @classmethod
    def from_json(cls, text: str) -> "RunSnapshot":
        stored = {"files": None} | decode(text)  # Earlier releases kept no files.
        return row_factory(cls, _KEYS)(stored[key] for key in _KEYS)

    def to_json(self) -> str:
        return encode(self._by_key())

    def apply_to(self, run: RunRow) -> RunRow:
        """Return the run as it was at the time of the snapshot."""
        # At run time a row is a named tuple (see `state/rows.py`).
        return run._replace(**self._by_key())  # pyright: ignore[reportAttributeAccessIssue]

    def _by_key(self) -> dict[str, object]:
        return dict(zip(_KEYS, self, strict=True))
