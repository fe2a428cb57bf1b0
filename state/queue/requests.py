"""A run's requests to the owner: calls that need approval, and questions."""

from typing import NamedTuple

from ..db.transaction import RefusedError, Tx
from ..rows import RunRow
from ..types import NEEDS_OWNER, RunStatus
from . import journal
from .entries import AnswerEntry, WaitEntry


class AlreadyDecidedError(RefusedError):
    """The request that a decision names has been settled before."""


class Request(NamedTuple):
    id: str
    """The name of the call. If one call is put to the owner again, as after a crash, `-2`, `-3`, … is added."""
    wait: WaitEntry
    answer: AnswerEntry | None


def history(tx: Tx, run: RunRow) -> list[Request]:
    """Return all the run's requests, oldest first."""
    requests: list[Request] = []
    asked: dict[str, list[int]] = {}
    is_open: set[str] = set()
    for entry in journal.select(tx, "run = :run AND kind IN ('wait', 'answer') ORDER BY position", run=run.number):
        if isinstance(entry, WaitEntry) and entry.call and entry.reason in NEEDS_OWNER:
            indexes = asked.setdefault(entry.call, [])
            indexes.append(len(requests))
            is_open.add(entry.call)
            requests.append(Request(entry.call if len(indexes) == 1 else f"{entry.call}-{len(indexes)}", entry, None))
        elif isinstance(entry, AnswerEntry) and entry.call in is_open:
            is_open.remove(entry.call)
            index = asked[entry.call][-1]
            requests[index] = requests[index]._replace(answer=entry)
    return requests


def is_waiting(run: RunRow) -> bool:
    return run.status == RunStatus.WAITING and run.reason in NEEDS_OWNER


def current(tx: Tx, run: RunRow) -> Request | None:
    """Return the request that the run waits on."""
    if not is_waiting(run):
        return None
    # The row may be older than the journal.
    return next((request for request in reversed(history(tx, run)) if request.wait.position < run.length), None)
