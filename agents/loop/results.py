"""Giving the model the result of a call: free of secrets, shortened to a page, and with a warning if it loops."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

from ...state.common.text import shorten
from ...state.queue.entries import NoticeEntry, ResultEntry
from ..prompt.events import paging_hint
from .recorder import Recorder
from .transcript import PendingCall

WARN_AT_REPEATS, STOP_AT_REPEATS = 3, 5
MAX_RESULT = 10_000_000
# A page of `read_file` may run a little over, and must not be shortened again.
_PAGE_SLACK = 200
_LOOP_WARNING = "[You keep doing the same with the same result. Do something else, or the run will be stopped.]"


@dataclass(slots=True)
class Results:
    recorder: Recorder
    scrub: Callable[[str], str]
    page_size: int

    def give(self, call: PendingCall, text: str, *, error: bool = False, repeatable: bool = False) -> None:
        """Answer a tool call with a result, or a plain reply with a notice."""
        entry_type = ResultEntry if call.tool_call else NoticeEntry
        self.record(call, entry_type(call=call.name, text=text, error=error), repeatable=repeatable)

    def record(
        self, call: PendingCall, entry: ResultEntry | NoticeEntry, *, repeatable: bool = False, start_only: bool = False
    ) -> None:
        """Prepare the entry's text for the model and record it. A `repeatable` call never counts as a loop."""
        entry.text = full_text = shorten(self.scrub(entry.text), MAX_RESULT)
        if len(full_text) > self.page_size + _PAGE_SLACK:
            hint = paging_hint(f"{self.recorder.run.number}-{self.recorder.position}")
            entry.text, entry.full_text = (
                (_start if start_only else shorten)(full_text, self.page_size, hint),
                full_text,
            )
        if not repeatable:
            entry.fingerprint = self._fingerprint(call, full_text)
            if self.recorder.transcript.repeats(entry.fingerprint) >= WARN_AT_REPEATS:
                entry.text += f"\n\n{self.recorder.voices.harness(_LOOP_WARNING)}"
        self.recorder.record(entry)

    def _fingerprint(self, call: PendingCall, result: str) -> int:
        reply = self.recorder.transcript.reply
        assert reply
        return zlib.crc32(result.encode(), call.fingerprint() if call.tool_call else zlib.crc32(reply.text.encode()))


def _start(text: str, limit: int, hint: str) -> str:
    line = text.count("\n", 0, limit) + 1
    return f"{text[:limit]}\n[… {len(text) - limit:,} characters left out{hint}; the rest begins at offset={line} …]"
