"""Finds out which earlier trigger a new one continues, so that renaming or respelling a trigger loses nothing."""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..state.triggers.keys import TriggerKey
from ..state.triggers.served import Traits
from .base import Trigger

MAX_PREDECESSORS = 20


def traits_of(trigger: Trigger) -> Traits:
    return Traits(
        kind="schedule" if trigger.is_schedule else trigger.kind,
        source=trigger.source,
        when=" ".join(word.removeprefix("./") for word in trigger.when.split()) if trigger.when else None,
        prompt=hashlib.sha256(trigger.prompt.encode()).hexdigest()[:16] if trigger.prompt else None,
        filter=trigger.filter,
    )


class Likeness(NamedTuple):
    """What two triggers have in common, with the strongest evidence first."""

    when: bool
    source: bool
    prompt: bool
    filter: bool
    identity: bool


class Succession(NamedTuple):
    predecessors: dict[TriggerKey, list[TriggerKey]]
    """For each new trigger, those whose place it takes, the most alike first."""
    prechecks: dict[TriggerKey, list[TriggerKey]]
    """For each new trigger, those from whose latest pre-check it goes on."""
    runs: dict[str, str]
    """The identity to which the runs of each of the agent's earlier triggers go."""


def match(
    new: Mapping[TriggerKey, Traits],
    gone: Mapping[TriggerKey, Traits],
    just_gone: Collection[TriggerKey],
    staying: Mapping[TriggerKey, Traits],
) -> Succession:
    """Pair one agent's new triggers with those that are gone. `just_gone` are its own that this very edit removes."""
    pairs = [
        (likeness, successor, earlier)
        for successor, traits in new.items()
        for earlier, earlier_traits in gone.items()
        if (likeness := _likeness(traits, earlier_traits, successor.trigger == earlier.trigger, earlier in just_gone))
    ]
    pairs.sort(key=lambda pair: (pair[1].agent == pair[2].agent, pair[2] in just_gone, pair[0]), reverse=True)
    found = Succession({}, {}, {})
    best: dict[TriggerKey, Likeness] = {}
    for likeness, successor, earlier in pairs:
        best.setdefault(earlier, likeness)
        # When several alike triggers are renamed at once, each continues only the one that it resembles most.
        if likeness == best[earlier] or successor not in found.predecessors:
            found.predecessors.setdefault(successor, []).append(earlier)
        if likeness.when and earlier in just_gone:
            found.prechecks.setdefault(successor, [earlier])
        if earlier.agent == successor.agent:
            found.runs.setdefault(earlier.trigger, successor.trigger)
    for successor, traits in new.items():
        # With no direct predecessor, as when it is split off or put back, it has seen what any with its command has.
        alike = [key for key, other in (*gone.items(), *staying.items()) if traits.when and other.when == traits.when]
        found.prechecks.setdefault(successor, alike)
    return found


def _likeness(new: Traits, old: Traits, same_identity: bool, same_edit: bool) -> Likeness | None:
    """Return None unless there is evidence that the new trigger is the old one, edited."""
    if new.when and old.when and new.when != old.when:
        return None
    same_when = new.when is not None and new.when == old.when
    likeness = Likeness(
        same_when, new.source == old.source, new.prompt == old.prompt, new.filter == old.filter, same_identity
    )
    return (
        likeness
        if likeness.when or likeness.source or (same_edit and new.kind == old.kind and likeness.prompt)
        else None
    )
