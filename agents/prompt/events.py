"""A run's events and the output of its pre-check, as the model reads them."""

import asyncio
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...state.common.media import ATTACHABLE
from ...state.common.text import encode, shorten
from ...state.db.store import Store
from ...state.queue import inbox
from ...state.queue.entries import AttachmentRef, PrecheckEntry
from ..tools.files.text import as_text
from .style import STANDARD, Event, Style, fence
from .token_limits import fair_share

MAX_FILES_SHOWN = 20
_MIN_SHARE = 300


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


@dataclass(slots=True)
class EventRenderer:
    store: Store
    scrub: Callable[[str], str]
    run: int
    events: list[Event]
    precheck: PrecheckEntry | None
    on_change: bool
    tools: list[str]

    async def render(self, max_size: int, style: Style) -> tuple[str, list[AttachmentRef]]:
        """Return the events as text, and the files among them that go to the model as attachments."""
        texts, attachments = [], []
        for index, event in enumerate(self.events):
            content = await self._content(event) if index < MAX_FILES_SHOWN else None
            if content and (media_type := event["media_type"]) in ATTACHABLE:
                name = event.get("path", "body")
                attachments.append(AttachmentRef(run=self.run, event=event["id"], name=name, media_type=media_type))
                content = None
            texts.append(await self._describe(event, content, style))
        share = max(fair_share([len(text) for text in texts], max_size), _MIN_SHARE)
        parts = [
            style.attribute(event, shorten(text, share, paging_hint(self.tools, event["id"])))
            for event, text in zip(self.events, texts, strict=True)
        ]
        heading = [f"{len(self.events)} events came together."] if len(self.events) > 1 else []
        return shorten("\n\n".join(heading + parts), max_size * 3 // 2, paging_hint(self.tools, "events")), attachments

    def render_precheck(self, max_size: int) -> str:
        text = self._precheck_text()
        return text and fence(self.events[-1], shorten(text, max_size, paging_hint(self.tools, "check")))

    async def full_text(self, name: str) -> str | None:
        """Return the whole of the text that a paging hint names."""
        if name == "events":
            return "\n".join(map(encode, self.events))
        if name == "check":
            return self._precheck_text()
        for event in self.events:
            if event["id"] == name:
                return await self._describe(event, await self._content(event), STANDARD)
        return None

    def _precheck_text(self) -> str:
        if self.precheck is None:
            return ""
        text = f"The pre-check's output:\n{self.precheck.output or '(empty)'}"
        if self.on_change:
            text += f"\n\nIts output at the last finished run:\n{self.precheck.previous_output or '(empty)'}"
        return text

    async def _content(self, event: Event) -> bytes | None:
        return await self.store.read(inbox.content_of, self.run, event["id"]) if "media_type" in event else None

    async def _describe(self, event: Event, content: bytes | None, style: Style) -> str:
        text = None if content is None else await asyncio.to_thread(lambda: self.scrub(_decode(content)))
        return style.describe(event, text)


def _decode(content: bytes) -> str:
    text = as_text(io.BytesIO(content))
    return text.read() if text else "[It is a binary file, and cannot be shown.]"
