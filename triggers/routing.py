"""Prepares an event for the inbox, for all kinds of trigger: applies the trigger's filter and finds the thread."""

from typing import Any

from ..state.common.secrets import Secrets
from ..state.common.text import encode, shorten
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
) -> Arrival:
    """Return the event with its fate, its thread and the trigger's options, ready to be stored.

    `data` comes from `event_data`, and the caller has removed secrets from it. A second event of the trigger with the
    same `key` is a repeat, and is not stored.
    """
    arrival = Arrival(
        agent.agent,
        trigger.identity,
        data,
        key=key and fit_key(key),
        content=content,
        overlap=trigger.overlap,
        debounce=trigger.debounce.window if trigger.debounce else None,
        depth=depth,
        answers=agent.keeps_history,
        options=trigger.options,
    )
    try:
        if trigger.filter and not filters.matches(trigger.filter, data):
            arrival.fate, arrival.reason = Fate.FILTERED, f"the filter does not hold: {trigger.filter}"
            return arrival
    except Exception as error:  # On odd data, jmespath also raises plain Python errors.
        return skip(arrival, "filter", f"the filter failed: {shorten(str(error), 300)}")
    if depth > MAX_DEPTH:
        return skip(arrival, "loop", f"depth {depth}: more than {MAX_DEPTH} runs caused one another in a loop")
    return _assign_thread(agent, arrival)


def record_only(
    agent: AgentTriggers, trigger: Trigger, data: dict[str, Any], fate: Fate, reason: str, key: str | None
) -> Arrival:
    """Return an event that is put on record with this fate, and gets no run."""
    return Arrival(agent.agent, trigger.identity, data, key=key and fit_key(key), fate=fate, reason=reason)


def skip(arrival: Arrival, problem: str, reason: str) -> Arrival:
    """Mark the event as skipped, so that it gets no run and the owner is told of the problem."""
    arrival.fate, arrival.problem, arrival.reason = Fate.SKIPPED, problem, reason
    return arrival


def manual(
    agent: AgentTriggers, now: float, *, text: str | None = None, event: Any = None, dry_run: bool = False
) -> Arrival:
    """Return the event for a run that the owner starts by hand.

    `event` is an event as `wakeful show --json` lists it, or the `data` of one, or else just a body. The caller removes
    known secrets from `text` and `event`.
    """
    text, event = Secrets({}).scrub_all([text, event])
    given = _fields_of(text if event is None else event)
    fixed = event_data("manual", "manual", now)
    arrival = Arrival(
        agent.agent,
        "manual",
        fixed | {name: value for name, value in given.items() if name not in fixed and value is not None},
        answers=agent.keeps_history and not dry_run and bool(text or event),
        options=RunOptions(prompt=text if text and event is not None else None, dry_run=dry_run),
    )
    return _assign_thread(agent, arrival)


def _fields_of(event: Any) -> dict[str, Any]:
    if isinstance(event, dict):
        if {"trigger", "fate", "run_id"} <= event.keys() and isinstance(event.get("data"), dict):
            return event["data"]
        if {"body", "path"} & event.keys() and event.keys() <= {*filters.EVENT_FIELDS}:
            return event
    return {"body": event}


def _assign_thread(agent: AgentTriggers, arrival: Arrival) -> Arrival:
    if agent.thread or agent.own_threads:
        try:
            key = filters.evaluate(agent.thread, arrival.data) if agent.thread else None
            arrival.thread = arrival.data["id"] if key in (None, "") else fit_key(_as_text(key))
        except Exception as error:
            return skip(arrival, "thread", f"the thread expression failed: {shorten(str(error), 300)}")
    return arrival


def _as_text(key: object) -> str:
    if isinstance(key, float) and key.is_integer():
        key = int(key)
    return key if isinstance(key, str) else encode(key)
