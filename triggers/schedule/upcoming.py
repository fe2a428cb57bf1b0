"""What triggers will do, for people to read."""

import heapq
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ...state.common.clock import iso
from ...state.common.formatting import spell_duration
from ...state.db.transaction import Tx
from ...state.triggers import cursors
from ..after.config import AfterTrigger
from ..base import AgentTriggers, Trigger
from ..files.config import WatchTrigger
from ..webhook.config import WebhookTrigger
from . import cron
from .config import TimeTrigger
from .schedules import Cron, Every, due_at, schedule_of


class Fire(NamedTuple):
    at: float
    trigger: TimeTrigger


def next_fires(tx: Tx, agent: AgentTriggers, after: float, count: int) -> list[Fire]:
    """The time triggers' fires strictly after a moment, soonest first and with their jitter."""
    each = [_fires(tx, agent, trigger, after) for trigger in agent.triggers if isinstance(trigger, TimeTrigger)]
    return list(islice(heapq.merge(*each, key=lambda fire: fire.at), max(count, 0)))


def _fires(tx: Tx, agent: AgentTriggers, trigger: TimeTrigger, after: float) -> Iterator[Fire]:
    schedule = schedule_of(trigger, agent.zone)
    start = after - (trigger.jitter or 0)
    if isinstance(schedule, Every):
        cursor = cursors.cursor(tx, (agent.agent, trigger.identity))
        if cursor and cursor.schedule == str(schedule):
            start -= (start - cursor.through) % schedule.seconds
        else:  # It will count from when it is loaded.
            start = after
    fires = (Fire(due_at(agent, trigger, slot), trigger) for slot in schedule.slots_after(start))
    return dropwhile(lambda fire: fire.at <= after, fires)


def describe(trigger: Trigger, zone: ZoneInfo) -> str:
    conditions = [trigger.filter, trigger.when]
    if trigger.when:
        conditions[1] = f"the output of {trigger.when} {'has changed' if trigger.on_change else 'is not empty'}"
    return ", if ".join(filter(None, [_occasion(trigger, zone), " and ".join(filter(None, conditions))]))


def _occasion(trigger: Trigger, zone: ZoneInfo) -> str:
    if isinstance(trigger, WebhookTrigger):
        return f"On a {trigger.webhook} webhook"
    if isinstance(trigger, WatchTrigger):
        return f"On a new or changed file in {trigger.source}"
    if isinstance(trigger, AfterTrigger):
        return f"When a run of {trigger.after} is done"
    assert isinstance(trigger, TimeTrigger)
    schedule = schedule_of(trigger, zone)
    if isinstance(schedule, Cron):
        words = f"{cron.explain(schedule.expression)} ({schedule.zone})"
    elif isinstance(schedule, Every):
        words = f"Every {trigger.source}"
    else:
        words = f"Once, at {iso(schedule.at, trigger.zone(zone))}"
    return f"{words}, up to {spell_duration(trigger.jitter)} later" if trigger.jitter else words
