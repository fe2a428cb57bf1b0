"""What all kinds of trigger do with an event on arrival: filter it, and find its thread."""

from typing import Any

from ..state.common.secrets import Secrets
from ..state.common.text import encode, shorten
from ..state.queue.inbox import Arrival, event_data, fit_key
from . import filters
from .base import AgentTriggers, Trigger

DEEPEST_CAUSE = 10


def arrive(
    agent: AgentTriggers,
    trigger: Trigger,
    data: dict[str, Any],
    *,
    key: str | None = None,
    content: bytes | None = None,
    depth: int = 0,
) -> Arrival:
    """`data` is already scrubbed."""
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
        if trigger.filter and not filters.holds(trigger.filter, data):
            arrival.fate, arrival.reason = "filtered", f"the filter does not hold: {trigger.filter}"
            return arrival
    except Exception as error:  # Odd data gets errors of Python's own out of jmespath.
        return skip(arrival, "filter", f"the filter failed: {shorten(str(error), 300)}")
    if depth > DEEPEST_CAUSE:
        return skip(arrival, "loop", f"depth {depth}: more than {DEEPEST_CAUSE} runs caused one another in a loop")
    return _into_thread(agent, arrival)


def record_only(
    agent: AgentTriggers, trigger: Trigger, data: dict[str, Any], fate: str, reason: str, key: str | None
) -> Arrival:
    """An event that gets no run, whatever it holds."""
    return Arrival(agent.agent, trigger.identity, data, key=key and fit_key(key), fate=fate, reason=reason)


def skip(arrival: Arrival, problem: str, reason: str) -> Arrival:
    """Give it no run, and tell the owner."""
    arrival.fate, arrival.problem, arrival.reason = "skipped", problem, reason
    return arrival


def manual(
    agent: AgentTriggers, now: float, *, text: str | None = None, event: Any = None, dry_run: bool = False
) -> Arrival:
    """The owner's own event. `event` is one that `wakeful show --json` lists, or its `data`, or else just a body.

    The caller removes known secrets from both.
    """
    text, event = Secrets({}).scrub_all([text, event])
    given = _fields_of(text if event is None else event)
    own = event_data("manual", "manual", now)
    arrival = Arrival(
        agent.agent,
        "manual",
        own | {name: value for name, value in given.items() if name not in own and value is not None},
        answers=agent.keeps_history and not dry_run and bool(text or event),
        options=({"prompt": text} if text and event is not None else {}) | ({"dry_run": True} if dry_run else {}),
    )
    return _into_thread(agent, arrival)


def _fields_of(event: Any) -> dict[str, Any]:
    if isinstance(event, dict):
        if {"trigger", "fate", "run_id"} <= event.keys() and isinstance(event.get("data"), dict):
            return event["data"]
        if {"body", "path"} & event.keys() and event.keys() <= {*filters.EVENT_FIELDS}:
            return event
    return {"body": event}


def _into_thread(agent: AgentTriggers, arrival: Arrival) -> Arrival:
    if agent.thread or agent.own_threads:
        try:
            key = filters.evaluate(agent.thread, arrival.data) if agent.thread else None
            arrival.thread = arrival.data["id"] if key in (None, "") else fit_key(_as_text(key))
        except Exception as error:
            return skip(arrival, "thread", f"the thread expression failed: {shorten(str(error), 300)}")
    return arrival


def _as_text(key: Any) -> str:
    if isinstance(key, float) and key.is_integer():
        key = int(key)
    return key if isinstance(key, str) else encode(key)
