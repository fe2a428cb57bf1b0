"""What the owner can do to runs and agents."""

from ..db.transaction import RefusedError, Tx
from ..rows import RunRow
from ..types import NEEDS_OWNER, RESUMABLE, Decision, Topic
from . import journal, quarantine, requests, runs, threads
from .entries import BY_OWNER, AnswerEntry, ResumeEntry


def _lock(tx: Tx, run_id: str) -> RunRow:
    if run := runs.lock(tx, run_id):
        return run
    raise RefusedError(f"there is no run {run_id}")


def _describe(run: RunRow) -> str:
    return f"run {run.id} is {run.status}" + (f" ({run.reason})" if run.reason not in (None, run.status) else "")


def decide(tx: Tx, run_id: str, decision: Decision, text: str = "", call: str | None = None) -> None:
    """Settle the request of a waiting run. With `call`, it is settled only if that is the request's id."""
    run = _lock(tx, run_id)
    request = requests.current(tx, run)
    if call is not None and not (request and request.id == call):
        raise _not_open(tx, run, call)
    if not request or not request.wait.call or decision not in NEEDS_OWNER[request.wait.reason]:
        wanted = "answer" if decision == Decision.ANSWERED else "approval"
        raise RefusedError(f"{_describe(run)}; it waits for no {wanted}")
    if run.ready_at is not None and run.ready_at <= tx.now:
        raise RefusedError(f"the request of run {run.id} has expired")
    journal.append(tx, run, AnswerEntry(call=request.wait.call, by=BY_OWNER, verdict=decision, text=text))
    runs.requeue(tx, run)


def _not_open(tx: Tx, run: RunRow, call: str) -> RefusedError:
    now = _describe(run)
    if requests.is_waiting(run):
        now = f"run {run.id} now waits for another call, which `wakeful show {run.id}` prints"
    named = next((request for request in requests.history(tx, run) if request.id == call), None)
    if named and (answer := named.answer):
        return requests.AlreadyDecidedError(f"call {call} was already {answer.verdict}, by the {answer.by}; {now}")
    return RefusedError(f"call {call} was withdrawn; {now}" if named else f"there is no request {call!r}; {now}")


def cancel(tx: Tx, run_id: str) -> None:
    run = _lock(tx, run_id)
    if run.quarantine is not None:
        quarantine.dismiss(tx, run)
    if not runs.cancel(tx, run_id, "cancelled by the owner"):
        raise RefusedError(f"{_describe(run)}; it has already ended")


def resume(tx: Tx, run_id: str) -> None:
    """Put a stopped or failed run back in its thread's line. Its next stretch gives it a fresh budget.

    A run that is held after a restore goes on as it was.
    """
    run = _lock(tx, run_id)
    if run.quarantine is not None:
        quarantine.release(tx, run)
        return
    if run.status not in RESUMABLE:
        raise RefusedError(f"{_describe(run)}; only a stopped or failed run can be resumed")
    if run.parent:
        raise RefusedError(f"run {run.id} worked for run {run.parent}, which has had its answer; resume that one")
    # A run with no step has nothing to keep, and a new prompt shows it what has happened since.
    journal.append(tx, run, ResumeEntry(afresh=run.steps == 0))
    tx.execute(
        f"""UPDATE runs SET status = 'queued', reason = NULL, detail = NULL, result = NULL, output = NULL,
        files = NULL, ended_at = NULL, cuts = 0, {runs.RAISE_PRIORITY} WHERE number = :number""",
        number=run.number,
    )
    threads.reorder(tx, run.agent, run.thread)


def pause(tx: Tx, agent: str, paused: bool) -> None:
    """A paused agent's runs are not claimed. Those at work go on until they wait or end."""
    tx.execute(
        "INSERT INTO agents (name, paused) VALUES (:agent, :paused) ON CONFLICT (name) DO UPDATE SET paused = :paused",
        agent=agent,
        paused=paused,
    )
    tx.signal(Topic.READY, agent, tx.now)
