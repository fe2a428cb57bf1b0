"""A run's events and the output of its pre-check, as the model reads them."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...state.common.media import ATTACHABLE
from ...state.common.text import decode, shorten
from ...state.db.transaction import Tx
from ...state.queue.batch import Batch, StoredEvent
from ...state.queue.entries import AttachmentRef, PrecheckEntry
from ..tools.files.text import as_text
from .style import STANDARD, Event, Style, fence
from .token_limits import fair_share
from .voices import Voices

MAX_FILES_SHOWN = 20
MAX_ATTACHED = 32 * 1024 * 1024
"""The most bytes that are attached to one prompt. Providers take no larger request."""
_MIN_SHARE = 300
_LEFT_OUT = f"[It is not attached, as the files of this batch come to more than {MAX_ATTACHED >> 20} MB.]"


def paging_hint(tools: list[str], name: str) -> str:
    """Return the words that say where the rest of a shortened text is, if the agent has the tool to read it."""
    can_page = "files" in tools or "read_file" in tools
    return f'; read_file(path="result:{name}") pages through all of it' if can_page else ""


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
    attachments: list[AttachmentRef]
    search_words: str
    """What to search the agent's memory for."""


@dataclass(slots=True)
class EventRenderer:
    batch: Batch
    scrub: Callable[[str], str]
    run: int
    precheck: PrecheckEntry | None
    on_change: bool
    tools: list[str]

    async def render(self, max_size: int, style: Style, voices: Voices) -> Rendered:
        """Return the events as text, and the files among them that go to the model as attachments."""
        if self.batch.is_held and all(event.content_size is None for event in self.batch.events):
            return self._render(None, max_size, style, voices)
        return await self.batch.read(lambda tx: self._render(tx, max_size, style, voices))

    def _render(self, tx: Tx | None, max_size: int, style: Style, voices: Voices) -> Rendered:
        """Keep of each event only as much as may be shown, before the next one is loaded."""
        outlines: list[Event] = []
        texts, sizes, attachments, attached, event = [], [], [], 0, {}
        for index, stored in enumerate(self.batch.events):
            event, file_text = decode(stored.json(tx) if tx else stored.held or ""), None
            if tx and stored.content_size is not None and index < MAX_FILES_SHOWN:
                if not stored.content_size or (media_type := event.get("media_type")) not in ATTACHABLE:
                    file_text = self._file_text(tx, stored)
                elif attachments and attached + stored.content_size > MAX_ATTACHED:
                    file_text = _LEFT_OUT
                else:
                    name, attached = event.get("path", "body"), attached + stored.content_size
                    attachments.append(AttachmentRef(run=self.run, event=stored.id, name=name, media_type=media_type))
            text = style.describe(event, file_text)
            sizes.append(len(text))
            # A further event can only lower the share of each.
            texts.append(_head_and_tail(text, _share(sizes, max_size)) if tx else text)
            outlines.append(_outline(event))
        share = _share(sizes, max_size)
        parts = [
            style.attribute(outline, shorten(text, share, paging_hint(self.tools, outline["id"]), length=size), voices)
            for outline, text, size in zip(outlines, texts, sizes, strict=True)
        ]
        heading = [f"{len(parts)} events came together."] if len(parts) > 1 else []
        text = shorten("\n\n".join(heading + parts), max_size * 3 // 2, paging_hint(self.tools, "events"))
        return Rendered(text, attachments, f"{search_words([event])} {text if event.get('path') else ''}")

    def render_precheck(self, max_size: int) -> str:
        text = self._precheck_text()
        return text and fence(
            {"id": self.batch.events[-1].id}, shorten(text, max_size, paging_hint(self.tools, "check"))
        )

    def full_text(self, name: str) -> Callable[[Tx], Iterable[str]] | None:
        """Return a query for the pieces of the whole text that a paging hint names, if there is such a text."""
        if name == "events":
            return self._all_events
        if name == "check":
            return lambda tx: [self._precheck_text()]
        if stored := next((event for event in self.batch.events if event.id == name), None):
            return lambda tx: [STANDARD.describe(decode(stored.json(tx)), self._file_text(tx, stored))]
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

    def _file_text(self, tx: Tx, event: StoredEvent) -> str | None:
        if event.content_size is None:
            return None
        text = as_text(io.BytesIO(event.content(tx)))
        return self.scrub(text.read()) if text else "[It is a binary file, and cannot be shown.]"


def _share(sizes: list[int], max_size: int) -> int:
    return max(fair_share(sizes, max_size), _MIN_SHARE)


def _head_and_tail(text: str, limit: int) -> str:
    return text if len(text) <= 2 * limit else text[:limit] + text[-limit:]


def _outline(event: Event) -> Event:
    """Return what `Style.attribute` reads of an event: its fields and their types, but not what a sender wrote."""
    return {name: value if name in ("id", "kind", "trigger") else type(value)() for name, value in event.items()}
