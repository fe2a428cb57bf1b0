"""Every action of the owner, for the commands, the API and the page.

An action is a transaction: `await store.try_write(actions.approve, run_id)`. It takes any start of a run's id, and
returns the report of what it changed. `RefusedError` says that the run is in no state for it.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...state.common.batching import batched
from ...state.common.secrets import Secrets
from ...state.common.text import clean
from ...state.db.store import Store
from ...state.db.transaction import RefusedError, Tx
from ...state.queries import lookups
from ...state.queue import admin, inbox, live_output
from ...state.triggers import scheduled_runs
from ...state.types import RESUMABLE, Decision
from ..reports import NotFoundError, UsageError, history
from ..reports.history import Report
from ..reports.lookup import check_agent, check_status, find_definition, find_run

if TYPE_CHECKING:
    from ...triggers.base import Trigger
    from ..home.loader import Definition, Home

_RESUMED_AT_ONCE = 50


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
) -> Report:
    """Queue a run by hand. With `follow`, its first reply already streams."""
    from ...triggers.routing import manual
    from ...triggers.webhook.bodies import parse_json

    definition = find_definition(home, agent)
    if not definition.agent.config.enabled:
        raise RefusedError(f"{agent} is disabled; take `enabled: false` out of its file to run it")
    try:  # It is held to a webhook's limits, and scrubbed like one.
        event = parse_json(json.dumps(event), home.secrets)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the event is too large: {error}") from None
    arrival = manual(definition.triggers, tx.now, text=text and home.secrets.scrub(text), event=event, dry_run=dry_run)
    if like := _stood_in_for(definition, trigger, bare=not text and event is None):
        arrival.trigger = arrival.data["trigger"] = like.identity
        arrival.options = like.options.model_copy(
            update=arrival.options.model_dump(exclude_defaults=True, by_alias=False)
        )
    receipt = inbox.accept(tx, arrival)
    if receipt.run_id is None:
        raise RefusedError(f"the event starts no run: {arrival.reason}")
    if follow:
        live_output.follow(tx, receipt.run_id)
    return history.run(tx, receipt.run_id)


def _stood_in_for(definition: "Definition", name: str | None, *, bare: bool) -> "Trigger | None":
    """The trigger whose `prompt` and `when` a run by hand takes. With nothing else to go on, the one schedule."""
    triggers = definition.triggers.triggers
    if name is None:
        timed = [one for one in triggers if one.is_schedule]
        return timed[0] if bare and len(timed) == 1 and (timed[0].prompt or timed[0].when) else None
    fitting = [one for one in triggers if one.identity == name] or [one for one in triggers if one.kind == name]
    if len(fitting) != 1:
        known = ", ".join(repr(one.identity) for one in triggers) or "none"
        raise UsageError(f"{name!r} does not name one trigger of {definition.agent.name}, which has {known}")
    return fitting[0]


def approve(tx: Tx, run_id: str, *, call: str | None = None) -> Report:
    """With `call`, only if the run still waits for that one."""
    return _decide(tx, run_id, Decision.APPROVED, "", call)


def deny(tx: Tx, secrets: Secrets, run_id: str, text: str = "", *, call: str | None = None) -> Report:
    return _decide(tx, run_id, Decision.DENIED, secrets.scrub(text), call)


def answer(tx: Tx, secrets: Secrets, run_id: str, text: str, *, call: str | None = None) -> Report:
    if not text.strip():
        raise UsageError("the answer is empty")
    return _decide(tx, run_id, Decision.ANSWERED, secrets.scrub(text), call)


def _decide(tx: Tx, start: str, decision: Decision, text: str, call: str | None) -> Report:
    run_id = find_run(tx, start).id
    admin.decide(tx, run_id, decision, text, call)
    return history.run(tx, run_id)


def cancel(tx: Tx, run_id: str) -> Report:
    admin.cancel(tx, find_run(tx, run_id).id)
    return history.run(tx, run_id)


def resume(tx: Tx, run_id: str) -> Report:
    admin.resume(tx, find_run(tx, run_id).id)
    return history.run(tx, run_id)


async def resume_many(store: Store, *, agent: str | None = None, status: str | None = None) -> list[Report]:
    """Resume the stopped and failed runs that match, oldest first, in small transactions."""
    status = check_status(status, RESUMABLE)
    found = []
    for wanted in [status] if status else RESUMABLE:
        found += await store.try_read(lookups.resumable, wanted, agent and clean(agent))
    run_ids = [row.id for row in sorted(found)]
    resumed = []
    for batch in batched(run_ids, _RESUMED_AT_ONCE):
        resumed += await store.try_write(_resume_each, batch)
    return resumed[::-1]


def _resume_each(tx: Tx, run_ids: Sequence[str]) -> list[Report]:
    resumed = []
    for run_id in run_ids:
        try:
            resumed.append(resume(tx, run_id))
        except (RefusedError, NotFoundError):
            continue  # It was resumed or pruned since it was listed.
    return resumed


def pause(tx: Tx, home: Path, agent: str, paused: bool = True) -> Report:
    admin.pause(tx, check_agent(tx, home, agent), paused)
    return {"agent": agent, "paused": paused, "queued": inbox.queued(tx, agent)}


def cancel_wake(tx: Tx, agent: str, key: str, thread: str | None = None) -> Report:
    """Withdraw a wake that the agent has set itself: in one thread, or in all that have the key."""
    cancelled = scheduled_runs.cancel(tx, clean(agent), clean(key), thread and clean(thread))
    return {"agent": agent, "key": key, "cancelled": cancelled}
