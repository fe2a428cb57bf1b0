"""Every action of the owner, for the commands, the API and the page.

An action is a transaction: `await store.try_write(actions.approve, run_id)`. It takes any prefix of a run's id, and
returns the report of what it changed. `RefusedError` says that the run's state does not allow the action.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...state.common.batching import batched
from ...state.common.secrets import Secrets
from ...state.common.text import clean
from ...state.db.store import Store
from ...state.db.transaction import RefusedError, Tx
from ...state.queries import lookups
from ...state.queue import admin, inbox, live_output, quarantine, runs
from ...state.queue.options import NO_OPTIONS
from ...state.rows import RunRow
from ...state.triggers import scheduled_runs
from ...state.types import NOT_ENDED, RESUMABLE, Decision, RunStatus
from ..reports import NotFoundError, UsageError, history, timeline
from ..reports.lookup import check_agent, check_status, find_definition, find_run
from ..reports.types import CancelledRuns, DecidedRun, PauseResult, RunReport

if TYPE_CHECKING:
    from ...triggers.base import Trigger
    from ..home.loader import Definition, Home

_RUNS_PER_COMMIT = 50


def start(
    tx: Tx,
    home: "Home",
    agent: str,
    *,
    text: str | None = None,
    event: Any = None,
    trigger: str | None = None,
    dry_run: bool = False,
    follow: bool = False,
    idempotency_key: str | None = None,
) -> RunReport:
    """Queue a manual run. With `follow`, the run streams its output from the first reply on.

    The same request with the same `idempotency_key` gets the run that the first one started.
    """
    from ...triggers.routing import manual
    from ...triggers.webhook.bodies import parse_json

    definition = find_definition(home, agent)
    if not definition.agent.config.enabled:
        raise RefusedError(f"{agent} is disabled; take `enabled: false` out of its file to run it")
    try:  # The event has the same limits as a webhook's body.
        event = parse_json(json.dumps(event))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the event is too large: {error}") from None
    arrival = manual(definition.triggers, tx.now, text=text, event=event, dry_run=dry_run, secrets=home.secrets)
    if imitated := _trigger_to_imitate(definition, trigger, has_input=bool(text) or event is not None):
        arrival.trigger = arrival.data["trigger"] = imitated.identity
        arrival.options = imitated.options.model_copy(
            update=arrival.options.model_dump(exclude_defaults=True, by_alias=False)
        )
    if idempotency_key:
        request = json.dumps([idempotency_key, text, event, trigger, dry_run])
        arrival.key = f"manual:{hashlib.sha256(request.encode()).hexdigest()}"
    receipt = inbox.accept(tx, arrival)
    if receipt.run_id is None:
        raise RefusedError(f"the event starts no run: {arrival.reason}")
    if follow:
        live_output.follow(tx, receipt.run_id)
    return history.run(tx, receipt.run_id)


def _trigger_to_imitate(definition: "Definition", name: str | None, *, has_input: bool) -> "Trigger | None":
    """Return the trigger whose `prompt`, `when` and `notify` a manual run uses.

    That is the named trigger. A run with no name and no input uses the agent's schedule, if there is exactly each.
    """
    triggers = definition.triggers.triggers
    if name is None:
        schedules = [each for each in triggers if each.is_schedule]
        if has_input or len(schedules) != 1:
            return None
        return schedules[0] if schedules[0].options != NO_OPTIONS else None
    matching = [each for each in triggers if each.identity == name] or [each for each in triggers if each.kind == name]
    if len(matching) != 1:
        known = ", ".join(repr(each.identity) for each in triggers) or "none"
        raise UsageError(f"{name!r} does not name one trigger of {definition.agent.name}, which has {known}")
    return matching[0]


def approve(tx: Tx, run_id: str, *, call: str | None = None) -> DecidedRun:
    """Approve the run's request. With `call`, it is approved only if the run still waits for that call."""
    return _decide(tx, run_id, Decision.APPROVED, "", call)


def deny(tx: Tx, secrets: Secrets, run_id: str, text: str = "", *, call: str | None = None) -> DecidedRun:
    return _decide(tx, run_id, Decision.DENIED, secrets.scrub(text), call)


def answer(tx: Tx, secrets: Secrets, run_id: str, text: str, *, call: str | None = None) -> DecidedRun:
    if not text.strip():
        raise UsageError("the answer is empty")
    return _decide(tx, run_id, Decision.ANSWERED, secrets.scrub(text), call)


def _decide(tx: Tx, id_prefix: str, decision: Decision, text: str, call: str | None) -> DecidedRun:
    run = _lock_run(tx, id_prefix)
    request = timeline.open_request(tx, run)
    admin.decide(tx, run.id, decision, text, call and clean(call))
    assert request
    return {**history.run(tx, run.id), "decided": request}


def _lock_run(tx: Tx, id_prefix: str) -> RunRow:
    run = find_run(tx, id_prefix)
    return runs.lock(tx, run.id) or run


def cancel(tx: Tx, run_id: str) -> RunReport:
    admin.cancel(tx, find_run(tx, run_id).id)
    return history.run(tx, run_id)


def resume(tx: Tx, run_id: str, *, seen_length: int | None = None) -> RunReport:
    """With `seen_length`, the run is resumed only if its journal has not grown since the owner saw it."""
    run = _lock_run(tx, run_id)
    if seen_length not in (None, run.length):
        raise RefusedError(f"run {run.id} has already been resumed, and is now {run.status}")
    admin.resume(tx, run.id)
    return history.run(tx, run_id)


async def resume_many(
    store: Store, *, agent: str | None = None, status: str | None = None, restored: bool = False
) -> list[RunReport]:
    """Resume the stopped, failed and held runs that match, oldest first. `restored` chooses only the held ones."""
    agent = agent and clean(agent)
    chosen = RunStatus.WAITING if restored else check_status(status, (*RESUMABLE, RunStatus.WAITING))
    by_number: dict[int, str] = {}
    if chosen in (None, RunStatus.WAITING):
        by_number |= await store.try_read(quarantine.held_run_ids, agent)
        await store.try_write(quarantine.settle_messages, agent, send=True)
    for wanted in RESUMABLE:
        if chosen in (None, wanted):
            by_number |= await store.try_read(lookups.top_level_run_ids, wanted, agent)
    return (await _for_each(store, resume, [by_number[number] for number in sorted(by_number)]))[::-1]


async def cancel_many(
    store: Store, *, agent: str | None = None, status: str | None = None, restored: bool = False
) -> list[RunReport]:
    """Cancel the unfinished runs that match. The newest goes first, so that none gets its turn meanwhile."""
    agent = agent and clean(agent)
    if restored:
        by_number = await store.try_read(quarantine.held_run_ids, agent)
        await store.try_write(quarantine.settle_messages, agent, send=False)
    else:
        by_number = await store.try_read(lookups.unfinished_run_ids, check_status(status, NOT_ENDED), agent)
    return await _for_each(store, cancel, [by_number[number] for number in sorted(by_number, reverse=True)])


async def _for_each(store: Store, action: Callable[[Tx, str], RunReport], run_ids: list[str]) -> list[RunReport]:
    """Act on many runs in small transactions, leaving out any that has moved on or was pruned since it was listed."""

    def act(tx: Tx, batch: Sequence[str]) -> list[RunReport]:
        reports = []
        for run_id in batch:
            with contextlib.suppress(RefusedError, NotFoundError):
                reports.append(action(tx, run_id))
        return reports

    return [report for batch in batched(run_ids, _RUNS_PER_COMMIT) for report in await store.try_write(act, batch)]


def pause(tx: Tx, home: Path, agent: str, paused: bool = True) -> PauseResult:
    admin.pause(tx, check_agent(tx, home, agent), paused)
    return {"agent": agent, "paused": paused, "queued": inbox.queued(tx, agent)}


def cancel_self_scheduled(tx: Tx, agent: str, key: str, thread: str | None = None) -> CancelledRuns:
    """Cancel the run that the agent scheduled for itself under this key, in one thread or in all of them."""
    cancelled = scheduled_runs.cancel(tx, clean(agent), clean(key), thread and clean(thread))
    return {"agent": agent, "key": key, "cancelled": cancelled}
