"""A run's requests to the owner: calls that need approval, and questions."""

from collections.abc import Iterable
from typing import NamedTuple

from ..db.transaction import RefusedError, Tx
from ..rows import RunRow
from ..types import NEEDS_OWNER, Decision, RunStatus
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


def may_be_unread(tx: Tx, run: RunRow) -> bool:
    """Whether a decision that names no call could be meant for an earlier request, and this one was never shown."""
    if not is_waiting(run) or run.shown_length == run.length:
        return False
    # A denial is the one decision that fits both kinds of request.
    return any(
        each.answer and (each.wait.reason == run.reason or each.answer.verdict == Decision.DENIED)
        for each in history(tx, run)
    )


def mark_shown(tx: Tx, shown: Iterable[RunRow]) -> None:
    sql = "UPDATE runs SET shown_length = :length WHERE number = :number AND length = :length"
    tx.execute_many(sql, [{"number": run.number, "length": run.length} for run in shown])
