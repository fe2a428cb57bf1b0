"""The keys of one item in a `notify` list, on a trigger, in an agent's file or in wakeful.toml."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from ..common.config_types import AnyCase, Many, Section, Variable
from ..types import MessageKind

NotifyEvent = Literal["done", "failed", "stopped", "waiting", "cancelled", "skipped"]

DEFAULT_HOME_EVENTS: tuple[NotifyEvent, ...] = ("failed", "stopped", "waiting")
DEFAULT_AGENT_EVENTS: tuple[NotifyEvent, ...] = ("done", *DEFAULT_HOME_EVENTS)
DEFAULT_TRIGGER_EVENTS: tuple[NotifyEvent, ...] = ("done",)
MAX_SUBJECT = 200
_SIGNED_BY = " signed by "


def _split_words(value: object) -> object:
    """Accept `done, failed` or `done failed` in place of a list."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _valid_subject(text: str) -> str:
    if not 0 < len(subject := " ".join(text.split())) <= MAX_SUBJECT:
        raise ValueError(f"a subject has 1 to {MAX_SUBJECT} characters")
    return subject


class NotifyConfig(Section):
    url_env: Variable
    events: Annotated[Many[AnyCase[NotifyEvent]] | None, BeforeValidator(_split_words)] = None
    """The default depends on where the list stands; see the constants above."""
    secret_env: Variable | None = None
    subject: Annotated[str, AfterValidator(_valid_subject)] | None = None


class Target(NamedTuple):
    """Where a notification goes. Its `str` is what the outbox stores.

    It holds only the names of variables, so no URL is stored, and a corrected URL applies to pending messages too.
    """

    url_env: str
    secret_env: str | None = None

    def __str__(self) -> str:
        return _SIGNED_BY.join(filter(None, self))

    @classmethod
    def parse(cls, stored: str) -> "Target":
        return cls(*stored.split(_SIGNED_BY))


class Route(NamedTuple):
    """One kind of message goes to a target, under the owner's subject if there is one."""

    kind: MessageKind
    target: str
    subject: str | None


def routes_of(configs: Iterable[NotifyConfig], default_events: Iterable[NotifyEvent]) -> list[Route]:
    """Return what a `notify` list asks for. Where it names a target twice for one kind, the first subject counts."""
    subjects: dict[tuple[MessageKind, str], str | None] = {}
    for config in configs:
        kinds = [MessageKind(event) for event in (default_events if config.events is None else config.events)]
        for kind in (*kinds, MessageKind.PROBLEM) if MessageKind.FAILED in kinds else kinds:
            route = kind, str(Target(config.url_env, config.secret_env))
            subjects[route] = subjects.get(route) or config.subject
    return [Route(kind, target, subject) for (kind, target), subject in subjects.items()]
