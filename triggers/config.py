"""The items of an agent file's `triggers`."""

import re
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..state.common.config_types import AnyCase, Duration, Many, Section, Variable, parse_duration, parse_moment
from ..state.common.formatting import spell_duration
from ..state.common.secrets import MissingSecretError, Secrets
from ..state.queue.inbox import fit_key
from . import cron, expressions
from .schemes import SCHEMES


def _name(value: Any) -> str:
    if isinstance(value, bool) or not re.fullmatch(r"\w[\w .-]{0,99}", str(value)):
        raise ValueError(f"{value!r} is not a name: use up to 100 letters, digits, spaces, dots and hyphens")
    return str(value)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _zone(name: str) -> str:
    if known := _zone_names().get(name.strip().lower().replace(" ", "_")):
        return known
    raise ValueError(f"{name!r} is not a time zone; write its name, such as Europe/Berlin or UTC")


def _moment(value: Any) -> datetime:
    try:
        return parse_moment(value, first_year=1971)
    except ValueError as error:
        raise ValueError(f"{error}; to repeat, use `cron`") from None


def _interval(seconds: float) -> float:
    if not 1 <= seconds <= 100 * 365 * 86400:
        raise ValueError(f"{spell_duration(seconds)} is out of range: 1s at least, and a hundred years at most")
    return seconds


def _glob(pattern: str) -> str:
    if not pattern.strip() or "\x00" in pattern:
        raise ValueError("write a path or a pattern, such as inbox/*.pdf")
    return pattern.strip()


Expression = Annotated[str, AfterValidator(expressions.check)]
ZoneName = Annotated[str, AfterValidator(_zone)]
Glob = Annotated[str, AfterValidator(_glob)]
Overlap = AnyCase[Literal["skip", "queue", "replace"]]


class Debounce(Section):
    period: Duration
    timeout: Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _period_alone(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Debounce) else {"period": value}

    @property
    def window(self) -> tuple[float, float]:
        return self.period, self.timeout or max(60, 12 * self.period)


class Trigger(Section):
    kind: ClassVar[str]

    name: Annotated[str, BeforeValidator(_name)] | None = None
    prompt: str | None = None
    filter: Expression | None = None
    debounce: Debounce | None = None
    when: str | None = None
    when_timeout: Duration = 60
    on_change: bool = False
    overlap: Overlap = "queue"

    @property
    def source(self) -> str:
        return getattr(self, self.kind)

    @cached_property
    def identity(self) -> str:
        """What its cursor, its repeats and its events are filed under."""
        return self.name or fit_key(f"{self.kind}:{self.source}")

    @cached_property
    def options(self) -> dict[str, Any]:
        """What it asks of its runs."""
        check = {"when": self.when, "when_timeout": self.when_timeout, "on_change": self.on_change}
        return ({"prompt": self.prompt} if self.prompt else {}) | (check if self.when else {})


class TimeTrigger(Trigger):
    overlap: Overlap = "skip"
    catch_up: AnyCase[Literal["latest", "all", "none"]] = "latest"
    jitter: Annotated[Duration | None, BeforeValidator(lambda value: None if value in (0, "0", "0s") else value)] = None
    timezone: ZoneName | None = None

    def zone(self, default: ZoneInfo) -> ZoneInfo:
        return ZoneInfo(self.timezone) if self.timezone else default


class CronTrigger(TimeTrigger):
    kind = "cron"
    cron: Annotated[str, AfterValidator(cron.parse)]

    @property
    def source(self) -> str:
        return f"{self.cron} {self.timezone or ''}".rstrip()


class EveryTrigger(TimeTrigger):
    kind = "every"
    every: Annotated[Duration, AfterValidator(_interval)]

    @property
    def source(self) -> str:
        spelt = spell_duration(self.every)
        return spelt if parse_duration(spelt) == self.every else f"{self.every:.15g}s"


class AtTrigger(TimeTrigger):
    kind = "at"
    at: Annotated[datetime, BeforeValidator(_moment)]

    @property
    def source(self) -> str:
        return f"{self.at.isoformat()} {self.timezone or ''}".rstrip()


class WebhookTrigger(Trigger):
    kind = "webhook"
    webhook: AnyCase[Literal["token", "github", "gitlab", "stripe", "slack", "standard"]]
    secret_env: Many[Variable] = Field(default_factory=list)


class WatchTrigger(Trigger):
    kind = "watch"
    watch: Annotated[Many[Glob], Field(min_length=1)]
    ignore: Many[Glob] = Field(default_factory=list)
    settle: Duration = 1

    @property
    def source(self) -> str:
        return ", ".join(sorted(self.watch))


class AfterTrigger(Trigger):
    kind = "after"
    after: str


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


def trigger_problems(triggers: list[TriggerConfig], secrets: Secrets) -> list[tuple[tuple[str | int, ...], str]]:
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


@dataclass(frozen=True, slots=True)
class AgentTriggers:
    """All that triggers need to know of an agent."""

    agent: str
    triggers: list[TriggerConfig]
    thread: str | None
    own_threads: bool
    """The file says `thread: null`."""
    workspace: Path
    zone: ZoneInfo
    keeps_history: bool
