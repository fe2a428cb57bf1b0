"""A run's events and the output of its pre-check, as the model reads them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...state.common.media import MARKUP
from ...state.common.text import decode, shorten
from ...state.db.transaction import Tx
from ...state.queue.batch import Batch
from ...state.queue.entries import PrecheckEntry
from .event_files import FileText, head_and_tail
from .style import STANDARD, Event, Style, fence
from .token_limits import fair_share
from .voices import Voices

_MIN_SHARE = 300
_TOO_LARGE = "[The file is too large to come with the event. Read it by its path.]"


def paging_hint(name: str) -> str:
    """Return the words that say where the rest of a shortened text is. They give the run `read_file`."""
    return f'; read_file(path="result:{name}") pages through all of it'


def search_words(value: Any, depth: int = 0) -> str:
    """Return the values in a list of events, without the keys and headers that all events share."""
    if isinstance(value, dict):
        shared = ("id", "kind", "time", "headers", "media_type", "size") if depth == 1 else ()
        value = [item for key, item in value.items() if key not in shared]
    if isinstance(value, list):
        return " ".join(search_words(item, depth + 1) for item in value[:50])[:4000] if depth < 6 else ""
    return "" if value is None else str(value)[:4000]


class Rendered(NamedTuple):
    text: str
    search_words: str
    """What to search the agent's memory for."""


@dataclass(slots=True)
class EventRenderer:
    batch: Batch
    precheck: PrecheckEntry | None
    on_change: bool

    async def render(self, max_size: int, style: Style, voices: Voices, files: dict[str, FileText]) -> Rendered:
        """Return the events as text. `files` has the text of their files, by each event's id."""
        if self.batch.is_held:
            return self._render(None, max_size, style, voices, files)
        return await self.batch.read(lambda tx: self._render(tx, max_size, style, voices, files))

    def _render(
        self, tx: Tx | None, max_size: int, style: Style, voices: Voices, files: dict[str, FileText]
    ) -> Rendered:
        """Keep of each event only as much as may be shown, before the next one is loaded."""
        outlines: list[Event] = []
        texts, sizes, event = [], [], {}
        for stored in self.batch.events:
            event = decode(stored.json(tx) if tx else stored.held or "")
            if file := files.get(stored.id):
                event = _without_source(event)
            elif stored.kind == "watch" and event.get("size"):
                file = FileText(_TOO_LARGE)
            text = style.describe(event, file.text if file else None)
            sizes.append(len(text) + (file.dropped if file else 0))
            # A further event can only lower the share of each.
            texts.append(head_and_tail(text, _share(sizes, max_size)) if tx else text)
            outlines.append(_outline(event))
        share = _share(sizes, max_size)
        parts = [
            style.attribute(outline, shorten(text, share, paging_hint(outline["id"]), length=size), voices)
            for outline, text, size in zip(outlines, texts, sizes, strict=True)
        ]
        heading = [f"{len(parts)} events came together."] if len(parts) > 1 else []
        text = shorten("\n\n".join(heading + parts), max_size * 3 // 2, paging_hint("events"))
        return Rendered(text, f"{search_words([event])} {text if event.get('path') else ''}")

    def render_precheck(self, max_size: int) -> str:
        text = self._precheck_text()
        return text and fence({"id": self.batch.events[-1].id}, shorten(text, max_size, paging_hint("check")))

    def full_text(self, name: str) -> Callable[[Tx], Iterable[str]] | None:
        """Return a query for the pieces of the whole text that a paging hint names, if there is such a text."""
        if name == "events":
            return self._all_events
        if name == "check":
            return lambda tx: [self._precheck_text()]
        if stored := next((event for event in self.batch.events if event.id == name), None):
            return lambda tx: [STANDARD.describe(decode(stored.json(tx)), None)]
        return None

    def _all_events(self, tx: Tx) -> Iterator[str]:
        for index, event in enumerate(self.batch.events):
            yield "\n" if index else ""
            yield event.json(tx)

    def _precheck_text(self) -> str:
        if self.precheck is None:
            return ""
        text = f"The pre-check's output:\n{self.precheck.output or '(empty)'}"
        if self.on_change:
            text += f"\n\nIts output at the last finished run:\n{self.precheck.previous_output or '(empty)'}"
        return text


def _share(sizes: list[int], max_size: int) -> int:
    return max(fair_share(sizes, max_size), _MIN_SHARE)


def _without_source(event: Event) -> Event:
    """Leave out a body that is the source of the event's file, as that of a posted mail is."""
    return event | {"body": None} if isinstance(event.get("body"), str) and event.get("media_type") in MARKUP else event


def _outline(event: Event) -> Event:
    """Return what `Style.attribute` reads of an event: its fields and their types, but not what a sender wrote."""
    return {name: value if name in ("id", "kind", "trigger") else type(value)() for name, value in event.items()}
