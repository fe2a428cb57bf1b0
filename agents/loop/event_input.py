"""The event as tools and commands get it: the latest, with the whole batch and the pre-check's output."""

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...state.common.text import encode
from ...state.db.transaction import Tx
from ...state.queue.batch import Batch, Event, StoredEvent
from ...state.queue.entries import PrecheckEntry

_CHUNK = 1024 * 1024


class EventInput(NamedTuple):
    batch: Batch
    precheck: PrecheckEntry | None
    home: Path

    def for_tool(self) -> Event:
        events = self.batch.events
        event = self.batch.load_now(events[-1]) if events else {}
        return event | ({"batch": self.batch.as_list()} if len(events) > 1 else {}) | self._check

    async def open_json(self, before: str = "", after: str = "") -> BinaryIO:
        """Return a file that holds the event's JSON between two texts."""
        if self.batch.is_held:
            return io.BytesIO("".join(self._pieces(lambda event: event.held or "", before, after)).encode())
        return await self.spool(lambda tx: self._pieces(lambda event: event.json(tx), before, after))

    async def spool(self, pieces: Callable[[Tx], Iterable[str]]) -> BinaryIO:
        """Return a temporary file that holds these pieces of text."""

        def write(tx: Tx) -> BinaryIO:
            file = _temporary_file(self.home / "state")  # The system's temporary folder is often in memory.
            for piece in pieces(tx):
                for start in range(0, len(piece), _CHUNK):
                    file.write(piece[start : start + _CHUNK].encode(errors="replace"))
            file.seek(0)
            return file

        return await self.batch.read(write)

    @property
    def _check(self) -> Event:
        if not self.precheck:
            return {}
        return {"check": {"output": self.precheck.output, "previous": self.precheck.previous_output or None}}

    def _pieces(self, load: Callable[[StoredEvent], str], before: str, after: str) -> Iterator[str]:
        events = self.batch.events
        yield before
        yield load(events[-1]).removesuffix("}") if events else "{"
        if len(events) > 1:
            for index, event in enumerate(events):
                yield "," if index else ',"batch":['
                yield load(event)
            yield "]"
        if check := self._check:
            yield ("," if events else "") + encode(check)[1:-1]
        yield "}" + after


def _temporary_file(folder: Path) -> BinaryIO:
    try:
        return tempfile.TemporaryFile(dir=folder)
    except OSError:  # On PostgreSQL a home need not have a writable `state`.
        return tempfile.TemporaryFile()
