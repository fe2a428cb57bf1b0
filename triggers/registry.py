"""Every kind of trigger, by its key in an agent file."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator

from ..state.common.secrets import MissingSecretError, Secrets
from .after.config import AfterTrigger
from .base import Trigger
from .files.config import WatchTrigger
from .schedule.config import AtTrigger, CronTrigger, EveryTrigger
from .webhook.config import WebhookTrigger
from .webhook.signatures import SCHEMES

KINDS: dict[str, type[Trigger]] = {
    model.kind: model for model in (CronTrigger, EveryTrigger, AtTrigger, WebhookTrigger, WatchTrigger, AfterTrigger)
}


def _trigger(value: Any) -> Trigger:
    """The item as the model that its leading key names, so that errors speak of that kind alone."""
    if isinstance(value, Trigger):
        return value
    if not isinstance(value, dict):
        raise ValueError("a trigger is a key with a value, such as `every: 15m`")
    kinds = [kind for kind in KINDS if kind in value]
    if len(kinds) > 1:
        raise ValueError(f"`{kinds[0]}` and `{kinds[1]}` are two triggers; begin each with its own dash")
    if not kinds:
        raise ValueError(f"a trigger needs one of the keys {', '.join(KINDS)}{_suggestion(value)}")
    return KINDS[kinds[0]].model_validate(value)


def _suggestion(keys: dict[Any, Any]) -> str:
    for key in keys:
        if key not in Trigger.model_fields and (close := get_close_matches(str(key).lower(), KINDS, 1)):
            return f"; for `{key}`, did you mean `{close[0]}`?"
    return f"; this one has {', '.join(map(str, keys)) or 'none'}"


TriggerConfig = Annotated[
    CronTrigger | EveryTrigger | AtTrigger | WebhookTrigger | WatchTrigger | AfterTrigger, BeforeValidator(_trigger)
]


def trigger_problems(triggers: Sequence[Trigger], secrets: Secrets) -> list[tuple[tuple[str | int, ...], str]]:
    """What is wrong beyond single values, each with its place in the list, such as `(0, "secret_env")`."""
    problems: list[tuple[tuple[str | int, ...], str]] = []
    seen: set[str] = set()
    for index, trigger in enumerate(triggers):
        if trigger.identity in seen:
            problems.append(((index,), "this trigger cannot be told from an earlier one; give each its own `name`"))
        seen.add(trigger.identity)
        if trigger.on_change and not trigger.when:
            problems.append(((index, "on_change"), "`on_change` compares the output of `when`, which is missing"))
        if isinstance(trigger, WebhookTrigger):
            problems += [((index, "secret_env"), cause) for cause in _secret_problems(trigger, secrets)]
    return problems


def _secret_problems(trigger: WebhookTrigger, secrets: Secrets) -> list[str]:
    problems = [] if trigger.secret_env else ["a webhook needs `secret_env`, the variable that holds its secret"]
    for name in trigger.secret_env:
        try:
            SCHEMES[trigger.webhook].key(secrets.get(name))
        except MissingSecretError as error:
            problems.append(str(error))
        except ValueError as error:
            problems.append(f"{name} {error}")
    return problems
