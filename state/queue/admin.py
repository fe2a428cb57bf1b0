"""What the owner can do to runs and agents."""

from ..db.transaction import RefusedError, Row, Tx
from . import journal, runs


def _locked(tx: Tx, run_id: str) -> Row:
    if run := runs.lock(tx, run_id):
        return run
    raise RefusedError(f"there is no run {run_id}")


def _standing(run: Row) -> str:
    return f"run {run.id} is {run.status}" + (f" ({run.reason})" if run.reason not in (None, run.status) else "")


def decide(tx: Tx, run_id: str, verdict: str, text: str = "", call: str | None = None) -> None:
    """Give a waiting run the verdict `approved`, `denied` or `answered`; with `call`, only if it waits for that one."""
    run = _locked(tx, run_id)
    fitting = {"approved": ["approval"], "denied": ["approval", "question"], "answered": ["question"]}[verdict]
    wait = journal.latest(tx, run, "wait")
    if run.status != "waiting" or run.reason not in fitting or not wait:
        raise RefusedError(f"{_standing(run)}; it waits for no {'answer' if verdict == 'answered' else 'approval'}")
    if call is not None and call != wait.body["call"]:
        raise RefusedError(f"run {run.id} now waits for another call")
    if run.ready_at is not None and run.ready_at <= tx.now:
        raise RefusedError(f"the request of run {run.id} has expired")
    journal.append(tx, run, "answer", call=wait.body["call"], by="owner", verdict=verdict, text=text)
    runs.wake(tx, run)


def cancel(tx: Tx, run_id: str) -> None:
    if not runs.cancel(tx, run_id, "cancelled by the owner"):
        raise RefusedError(f"{_standing(_locked(tx, run_id))}; it has already ended")


def resume(tx: Tx, run_id: str) -> None:
    """Put a stopped or failed run back in its thread's line. Its next stretch gives it a fresh budget."""
    run = _locked(tx, run_id)
    if run.status not in ("stopped", "failed"):
        raise RefusedError(f"{_standing(run)}; only a stopped or failed run can be resumed")
    if run.parent:
        raise RefusedError(f"run {run.id} worked for run {run.parent}, which has had its answer; resume that one")
    # With no step made, it has nothing to keep, and wakes anew to what has happened since.
    journal.append(tx, run, "resumed", afresh=run.steps == 0)
    tx.run(
        """UPDATE runs SET status = 'queued', reason = NULL, detail = NULL, result = NULL, output = NULL,
        ended_at = NULL, cuts = 0 WHERE number = :number""",
        number=run.number,
    )
    runs.reorder(tx, run.agent, run.thread)


def pause(tx: Tx, agent: str, paused: bool) -> None:
    """A paused agent's runs are not claimed. Those at work go on until they wait or end."""
    tx.run(
        "INSERT INTO agents (name, paused) VALUES (:agent, :paused) ON CONFLICT (name) DO UPDATE SET paused = :paused",
        agent=agent,
        paused=paused,
    )
    tx.signal("ready", agent, tx.now)
