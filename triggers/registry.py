"""The list of all kinds of trigger, and the parsing and checking of an agent file's `triggers:`."""

from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Union

from pydantic import BeforeValidator

from ..state.common.config_types import Place
from ..state.common.secrets import Secrets
from .base import OutboxSource, Source, Trigger


class Kind(NamedTuple):
    """The classes of one kind, each as `module:Class`. They are named, so that only a daemon imports the sources."""

    trigger: str
    source: str | None = None
    outbox_source: str | None = None


KINDS = [
    Kind("schedule.config:CronTrigger", "schedule.source:ScheduleSource"),
    Kind("schedule.config:EveryTrigger", "schedule.source:ScheduleSource"),
    Kind("schedule.config:AtTrigger", "schedule.source:ScheduleSource"),
    Kind("webhook.config:WebhookTrigger", "webhook.source:WebhookSource"),
    Kind("files.config:WatchTrigger", "files.source:WatchSource"),
    Kind("after.config:AfterTrigger", outbox_source="after.source:AfterSource"),
]


def _import_classes(references: list[str | None]) -> list[Any]:
    """Import each named class once, in the order of `KINDS`."""
    names = [reference.split(":") for reference in dict.fromkeys(references) if reference]
    return [getattr(import_module(f".{module}", __package__), name) for module, name in names]


TRIGGER_CLASSES: dict[str, type[Trigger]] = {cls.kind: cls for cls in _import_classes([kind.trigger for kind in KINDS])}


def source_classes() -> list[type[Source]]:
    return _import_classes([kind.source for kind in KINDS])


def outbox_source_classes() -> list[type[OutboxSource]]:
    return _import_classes([kind.outbox_source for kind in KINDS])


def _parse_trigger(value: object) -> Trigger:
    """Validate the item as the kind that its key names, so that errors are about that kind alone."""
    if isinstance(value, Trigger):
        return value
    if not isinstance(value, dict):
        raise ValueError("a trigger is a key with a value, such as `every: 15m`")
    kinds = [kind for kind in TRIGGER_CLASSES if kind in value]
    if len(kinds) > 1:
        raise ValueError(f"`{kinds[0]}` and `{kinds[1]}` are two triggers; begin each with its own dash")
    if not kinds:
        raise ValueError(f"a trigger needs one of the keys {', '.join(TRIGGER_CLASSES)}{_suggestion(list(value))}")
    return TRIGGER_CLASSES[kinds[0]].model_validate(value)


def _suggestion(keys: list[object]) -> str:
    for key in keys:
        if key not in Trigger.model_fields and (close := get_close_matches(str(key).lower(), TRIGGER_CLASSES, 1)):
            return f"; for `{key}`, did you mean `{close[0]}`?"
    return f"; this one has {', '.join(map(str, keys)) or 'none'}"


if TYPE_CHECKING:
    TriggerConfig = Trigger
else:
    # The union lets the message about an unknown key list the keys of the right kind.
    TriggerConfig = Annotated[Union[*TRIGGER_CLASSES.values()], BeforeValidator(_parse_trigger)]


def trigger_problems(triggers: Sequence[Trigger], secrets: Secrets) -> list[tuple[Place, str]]:
    """Return what is wrong beyond single values, each with its place in the list, such as `(0, "secret_env")`."""
    problems: list[tuple[Place, str]] = []
    seen: set[str] = set()
    for index, trigger in enumerate(triggers):
        if trigger.identity in seen:
            problems.append(((index,), "this trigger cannot be told from an earlier one; give each its own `name`"))
        seen.add(trigger.identity)
        if trigger.on_change and not trigger.when:
            problems.append(((index, "on_change"), "`on_change` compares the output of `when`, which is missing"))
        problems += [((index, *place), cause) for place, cause in trigger.problems(secrets)]
    return problems
