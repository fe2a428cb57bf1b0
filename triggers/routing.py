"""Prepares an event for the inbox, for all kinds of trigger: applies the trigger's filter and finds the thread."""

import hashlib
from typing import Any

from ..state.common import media
from ..state.common.secrets import NO_SECRETS, Secrets
from ..state.common.text import clean, encode, map_strings, shorten
from ..state.queue.inbox import Arrival, event_data, fit_key
from ..state.queue.options import RunOptions
from ..state.types import Fate
from . import filters
from .base import AgentTriggers, Trigger

MAX_DEPTH = 10
"""How many runs may cause one another in a chain before it counts as a loop."""


def route(
    agent: AgentTriggers,
    trigger: Trigger,
    data: dict[str, Any],
    *,
    key: str | None = None,
    content: bytes | None = None,
    depth: int = 0,
    as_sent: dict[str, Any] | None = None,
    secrets: Secrets = NO_SECRETS,
) -> Arrival:
    """Return the event with its fate, its thread and the trigger's options, ready to be stored.

    `data` comes from `event_data`, and the caller has removed `secrets` from it. `as_sent` has those fields as they
    were before, which is how the filter and the thread expression see them. A second event of the trigger with the same
    `key` is a repeat, and is not stored.
    """
    event = data | as_sent if as_sent else data
    if content and b"\0" not in content and not media.attachable(content):
        content = secrets.scrub_bytes(content)
    arrival = Arrival(
        agent.agent,
        trigger.identity,
        data,
        key=key and storable_key(key, secrets),
        siblings=agent.identities,
        predecessors=agent.predecessors.get(trigger.identity, ()),
        content=content,
        overlap=trigger.overlap,
        overlaps_all_threads=agent.own_threads or trigger.is_schedule,
        debounce=trigger.debounce.window if trigger.debounce else None,
        depth=depth,
        answers=agent.keeps_history,
        options=trigger.options,
    )
    try:
        if trigger.filter and not filters.matches(trigger.filter, event):
            arrival.fate, arrival.reason = Fate.FILTERED, secrets.scrub(f"the filter does not hold: {trigger.filter}")
            return arrival
    except Exception as error:  # On odd data, jmespath also raises plain Python errors.
        return skip(arrival, "filter", f"the filter failed: {shorten(secrets.scrub(str(error)), 300)}")
    if depth > MAX_DEPTH:
        return skip(arrival, "loop", f"depth {depth}: more than {MAX_DEPTH} runs caused one another in a loop")
    return _assign_thread(agent, arrival, event, secrets)


def storable_key(key: str, secrets: Secrets) -> str:
    """Return a thread's or a delivery's key as it is stored. One that holds a secret becomes a hash of itself."""
    if secrets.occur_in(key):
        return f"redacted-{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()[:32]}"
    return fit_key(key)


def record_only(
    agent: AgentTriggers, trigger: Trigger, data: dict[str, Any], fate: Fate, reason: str, key: str | None
) -> Arrival:
    """Return an event that is put on record with this fate, and gets no run."""
    key = key and fit_key(key)
    return Arrival(agent.agent, trigger.identity, data, key, siblings=agent.identities, fate=fate, reason=reason)


def skip(arrival: Arrival, problem: str, reason: str) -> Arrival:
    """Mark the event as skipped, so that it gets no run and the owner is told of the problem."""
    arrival.fate, arrival.problem, arrival.reason = Fate.SKIPPED, problem, reason
    return arrival


def manual(
    agent: AgentTriggers,
    now: float,
    *,
    text: str | None = None,
    event: Any = None,
    dry_run: bool = False,
    secrets: Secrets = NO_SECRETS,
) -> Arrival:
    """Return the event for a run that the owner starts by hand.

    `event` is an event as `wakeful show --json` lists it, or the `data` of one, or else just a body.
    """
    given = _fields_of(text if event is None else event)
    fixed = event_data("manual", "manual", now)
    as_sent = {name: value for name, value in given.items() if name not in fixed and value is not None}
    arrival = Arrival(
        agent.agent,
        "manual",
        fixed | secrets.scrub_all(as_sent),
        answers=agent.keeps_history and not dry_run and bool(text or event),
        options=RunOptions(prompt=secrets.scrub(text) if text and event is not None else None, dry_run=dry_run),
    )
    return _assign_thread(agent, arrival, fixed | as_sent, secrets)


def _fields_of(event: Any) -> dict[str, Any]:
    if isinstance(event, dict):
        if {"trigger", "fate", "run_id"} <= event.keys() and isinstance(event.get("data"), dict):
            return event["data"]
        if {"body", "path"} & event.keys() and event.keys() <= {*filters.EVENT_FIELDS}:
            return event
    return {"body": event}


def _assign_thread(agent: AgentTriggers, arrival: Arrival, event: dict[str, Any], secrets: Secrets) -> Arrival:
    if agent.thread or agent.own_threads:
        try:
            key = filters.evaluate(agent.thread, event) if agent.thread else None
            arrival.thread = arrival.data["id"] if key in (None, "") else storable_key(_as_text(key), secrets)
        except Exception as error:
            return skip(arrival, "thread", f"the thread expression failed: {shorten(secrets.scrub(str(error)), 300)}")
    return arrival


def _as_text(key: object) -> str:
    if isinstance(key, float) and key.is_integer():
        key = int(key)
    return key if isinstance(key, str) else encode(map_strings(clean, key))
