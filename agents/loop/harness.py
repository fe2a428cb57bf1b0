"""The run, as far as one tool call may use it. `tools/base.py` describes each method."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate

from ...state.common.clock import iso
from ...state.common.formatting import spell_duration
from ...state.common.text import encode
from ...state.db.transaction import Change, Tx
from ...state.queue import journal
from ...state.queue.entries import ResultFileRef, WaitEntry
from ...state.rows import RunRow
from ...state.tools import result_files
from ...state.triggers import watched_files
from ...state.types import Decision, RunStatus, WaitReason
from ..models.messages import Attachment
from ..prompt.event_files import open_event_file
from ..prompt.style import fence
from ..tools.base import P, StoredFile, ToolError
from . import subagents
from .stretch import Stretch
from .transcript import PendingCall

MAX_FILE_NAME = 200
_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,8}")


class CallHarness:
    def __init__(self, stretch: Stretch, call: PendingCall) -> None:
        self._stretch = stretch
        self._call = call
        self._staged: list[Change] = []
        self._event: dict[str, Any] | None = None
        self.for_the_record = ""
        self.prefers_start = False
        self._attachments: list[Attachment] = []
        self._kept: dict[str, bytes] = {}

    @property
    def run(self) -> RunRow:
        return self._stretch.run

    @property
    def page_size(self) -> int:
        return self._stretch.limits().page_size

    def secret(self, name: str) -> str:
        value = self._stretch.runtime.secrets.get(name)
        self._stretch.own_secrets.declare(name, value)
        return value

    def scrub(self, text: str) -> str:
        return self._stretch.scrub(text)

    def stage(self, change: Callable[Concatenate[Tx, P], Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._staged.append(lambda tx: change(tx, *args, **kwargs))

    def attach(self, name: str, media_type: str, content: bytes) -> str:
        name = self.scrub(name)[-MAX_FILE_NAME:] or "picture"
        if any(file.name == name for file in self._attachments):
            name = f"{name} ({len(self._attachments) + 1})"
        self._attachments.append(Attachment(name, media_type, content))
        return name

    def keep(self, suffix: str, content: bytes) -> str:
        name = f"file{len(self._kept) + 1}{suffix if _SUFFIX.fullmatch(suffix) else ''}"
        self._kept[name] = content
        return f"result:{self.run.number}-{self._call.name}/{name}"

    def prefer_start(self) -> None:
        self.prefers_start = True

    def keep_attachments(self) -> list[ResultFileRef]:
        """Add the call's files to the next commit, and return what its result names the attachments by."""
        run, call = self.run.number, self._call.name
        for name, content in self._kept.items():
            self._stretch.recorder.stage(result_files.save, run, call, f"/{name}", content)
        for file in self._attachments:
            self._stretch.recorder.stage(result_files.save, run, call, file.name, file.content)
        return [ResultFileRef(run, call, file.name, file.media_type) for file in self._attachments]

    def warn(self, cause: str, text: str) -> None:
        self._stretch.recorder.warn(cause, self.scrub(text))

    def keep_staged(self) -> None:
        """Add what the call staged to the next commit. The changes of a call that failed are dropped."""
        for change in self._staged:
            self._stretch.recorder.stage(change)

    async def announce_write(self, path: Path, digest: str) -> None:
        await self._stretch.runtime.store.write(
            watched_files.record_agent_write, self.run.agent, str(path), digest, self.run.depth
        )

    async def stored_result(self, path: str) -> StoredFile | None:
        name, store = path.removeprefix("result:").strip(), self._stretch.runtime.store
        if place := re.fullmatch(r"(\d{1,18})-(\d{1,9})", name):
            text = await store.read(journal.full_result, self.run, int(place[1]), int(place[2]))
            return None if text is None else StoredFile(io.BytesIO(text.encode()))
        if place := re.fullmatch(r"(\d{1,18})-([\d.]+)(/[\w.]+)", name):
            may_read = await store.read(journal.in_thread_of, self.run, int(place[1]))
            content = may_read and await store.read(result_files.content_of, int(place[1]), place[2], place[3])
            return StoredFile(io.BytesIO(content), place[3], "") if content else None
        if file := await open_event_file(self._stretch.event_input.batch, self.run.id, name, self.scrub):
            return file
        pieces = self._stretch.event_renderer.full_text(name)
        return StoredFile(await self._stretch.event_input.spool(pieces)) if pieces else None

    @property
    def event(self) -> dict[str, Any]:
        if self._event is None:
            self._event = self._stretch.event_input.for_tool()
        return self._event

    def add_to_record(self, text: str) -> None:
        self.for_the_record += text

    def sleep(self, seconds: float) -> str:
        recorder, zone = self._stretch.recorder, self._stretch.runtime.zone
        until = recorder.now() + seconds
        text = f"sleeps {spell_duration(seconds)}, until {iso(until, zone)}"
        recorder.await_answer(self._call, WaitEntry(reason=WaitReason.SLEEP, text=text, until=until))
        return f"You slept. It is now {iso(recorder.now(), zone)}."

    def ask(self, question: str) -> str:
        answer = self._stretch.recorder.await_answer(self._call, WaitEntry(reason=WaitReason.QUESTION, text=question))
        if answer.verdict == Decision.DENIED:
            raise ToolError(f"The owner will not answer. {self._stretch.voices.owner(answer.text)}")
        if answer.event:
            file = f' Its file is read_file(path="result:{answer.event["id"]}").' * ("media_type" in answer.event)
            event = fence(answer.event, encode(answer.event))
            return f"The next event of this thread came as the answer.{file}\n{event}"
        return f"The owner answers: {self._stretch.voices.owner(answer.text)}"

    def delegate(self, agent: str, task: str) -> str:
        answer = subagents.delegate(self._stretch, self._call, agent, task)
        if answer.verdict != RunStatus.DONE:
            raise ToolError(f"{agent} did not finish ({answer.verdict}): {answer.text}")
        return answer.text if answer.output is None else f"{answer.text}\n{encode(answer.output)}"
