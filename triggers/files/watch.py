"""One `watch` trigger: compares what is there with what is stored, and fires what has settled."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog

from ...state.common.batching import batched
from ...state.common.secrets import Secrets
from ...state.common.tasks import stop
from ...state.db.store import Store, UnavailableError
from ...state.db.transaction import Row
from ...state.outbox import alerts
from ...state.queue.inbox import Arrival, event_data, fit_key
from ...state.triggers import watched_files
from ..backpressure import Backpressure, QueueFullError
from ..base import AgentTriggers
from ..routing import arrive, skip
from . import loop_detection, scans
from .config import WatchTrigger
from .dirty_paths import Changes, DirtyPaths
from .inotify import Inotify, WatchedFolders
from .patterns import Scope, is_under
from .scans import OPEN_FILE_SETTLES, Reading, Scan, Signature

GATHER = 0.02
RETRY = 5.0
ABSENT_KEPT_FOR = 30 * 86400
FILES_PER_COMMIT, BYTES_PER_COMMIT, REVISIONS_PER_COMMIT = 50, 2**22, 500

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class WatchContext:
    """What all watches share."""

    store: Store
    secrets: Secrets
    room: Backpressure
    notices: Inotify
    in_thread: Callable[..., Awaitable[Any]]
    readers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))
    """Bounds the content that is in memory at once."""


@dataclass(slots=True)
class _Pending:
    signature: Signature
    since: float
    stored: str | None


class Watch:
    """It holds a task, and anything about single files, only while some are unsettled."""

    def __init__(self, commons: WatchContext, agent: AgentTriggers, trigger: WatchTrigger) -> None:
        self.agent, self.trigger = agent, trigger
        self.scope = Scope(agent.workspace, trigger)
        self.writers = {agent.agent}
        """The agents that can be expected to make files here."""
        self.fingerprint: int | None = None
        """Of the last whole scan."""
        self.hints = DirtyPaths(self.scope, partial(asyncio.get_running_loop().call_soon_threadsafe, self._wake))
        self._commons, self._store = commons, commons.store
        self._name = (agent.agent, trigger.identity)
        self._subscription = WatchedFolders(commons.notices, self.hints.hear)
        self._pending: dict[str, _Pending] = {}
        self._task: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self._closed = False
        self._told: set[str] = set()
        """What it has said that it cannot read, since it last read everything."""

    async def close(self) -> None:
        self._closed = True
        await stop(self._task)
        self._subscription.renew()
        self._subscription.drop_stale()

    def _wake(self) -> None:
        self._woken.set()
        if not self._task and not self._closed:
            self._task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        try:
            while self.hints or self._pending:
                await asyncio.sleep(GATHER)
                self._woken.clear()
                try:
                    if self.hints:
                        await self._look(self.hints.take())
                    await self._fire_settled()
                except (QueueFullError, UnavailableError):
                    await asyncio.sleep(RETRY)
                except Exception:
                    log.exception("a watch failed and will scan again", agent=self.agent.agent)
                    await asyncio.sleep(RETRY)
                    self.hints.rescan()
                await self._rest()
        finally:
            self._task = None

    async def _rest(self) -> None:
        soonest = min(map(self._settles_at, self._pending), default=math.inf)
        if soonest < math.inf and not self.hints:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), soonest - time.monotonic() - GATHER / 2)

    def _key(self, path: str) -> str:
        # Relative where it can be, so that a home can move.
        return fit_key(self.scope.shown(path))

    async def _look(self, heard: Changes) -> None:
        # Stored first: what another node stores after the scan must not look as if it had vanished.
        keys = None if heard.paths is None else [self._key(path) for path in heard.paths]
        stored = await self._store.read(watched_files.listing, self._name, keys)
        found, news, revisions = await self._commons.in_thread(self._compare, heard, stored)
        for batch in batched(revisions, REVISIONS_PER_COMMIT):
            await self._store.write(watched_files.revise, self._name, batch)
        for path in list(self._pending) if heard.paths is None else heard.paths:
            if path not in news:
                self._pending.pop(path, None)
        for path, pending in news.items():
            if (earlier := self._pending.get(path)) and earlier.signature == pending.signature:
                pending.since = earlier.since
            self._pending[path] = pending
        if heard.paths is None and not found.unreadable and not self._pending:
            self._told.clear()
        await self._tell_unreadable(found)

    def _find(self, paths: set[str] | None) -> Scan:
        if paths is not None:
            found = Scan()
            for path in paths:
                found.look_at(path)
            return found
        self._subscription.renew()
        found = scans.scan(self.scope, self._subscription.add)
        self._subscription.drop_stale()
        self.fingerprint = found.fingerprint
        return found

    def _compare(
        self, heard: Changes, stored: dict[str, Row]
    ) -> tuple[Scan, dict[str, _Pending], list[tuple[Row, str]]]:
        found, now = self._find(heard.paths), time.monotonic()
        removed = {self._key(path) for path in heard.removed}
        # A root that leaves may be a share or a home on the move, so its files can still return untouched as no news.
        taken_out = {folder for folder in heard.folders_left if not self.scope.leads_to_root(folder)}
        news, revisions = {}, []
        for path, signature in found.files.items():
            row = stored.pop(self._key(path), None)
            if row and row.signature == signature.text:
                if row.absent_at is not None:
                    revisions.append((row, "present"))
            elif row and (row.path in removed or is_under(path, heard.folders_left)):
                revisions.append((row, "gone"))
                news[path] = _Pending(signature, now, None)
            else:
                news[path] = _Pending(signature, now, row and row.signature)
        long_ago = self._store.clock.now() - ABSENT_KEPT_FOR
        for key, row in stored.items():
            path = key if key.startswith("/") else f"{self.scope.workspace}/{key}"
            if is_under(path, found.unreadable):
                continue
            if key in removed or is_under(path, taken_out) or (row.absent_at is not None and row.absent_at < long_ago):
                revisions.append((row, "gone"))
            elif row.absent_at is None:
                revisions.append((row, "absent"))
        return found, news, revisions

    def _settles_at(self, path: str) -> float:
        pending = self._pending[path]
        patience = OPEN_FILE_SETTLES if self.hints.is_open(path, pending.signature) else 0
        return pending.since + max(self.trigger.settle, patience)

    async def _fire_settled(self) -> None:
        now = time.monotonic()
        ready = [path for path in self._pending if self._settles_at(path) <= now]
        ready.sort(key=lambda path: (self._pending[path].signature.modified, path), reverse=True)
        while ready:
            batch, size = [], 0
            while ready and len(batch) < FILES_PER_COMMIT and size < BYTES_PER_COMMIT:
                batch.append(ready.pop())
                size += self._pending[batch[-1]].signature.size
            granted = await self._commons.room.take(self.agent.agent, len(batch))
            ready += reversed(batch[granted:])
            async with self._commons.readers:
                await self._fire({path: self._pending.pop(path) for path in batch[:granted]})

    async def _fire(self, batch: dict[str, _Pending]) -> None:
        readings, failures = await self._commons.in_thread(self._read, batch)
        again = batch.keys() - readings.keys() - failures.unreadable.keys()
        if readings:
            skew = self._store.clock.now() - time.time()
            changes = {path: batch[path].signature.changed / 1e9 + skew for path in readings}
            depths = await self._store.read(loop_detection.depths, self.agent.agent, self.writers, changes)
            settled = [self._settled(path, batch[path], reading, depths[path]) for path, reading in readings.items()]
            overtaken = await self._store.write(watched_files.record, self._name, settled)
            again |= {path for path in readings if self._key(path) in overtaken}
        for path in batch:
            if path in again:
                self.hints.hear(path, "touched")
            else:
                self.hints.forget(path)
        if failures.unreadable:
            self.fingerprint = None  # So the next sweep tries them again.
            await self._tell_unreadable(failures)

    def _read(self, batch: dict[str, _Pending]) -> tuple[dict[str, Reading], Scan]:
        readings, failures = {}, Scan()
        for path, pending in batch.items():
            try:
                if reading := scans.read(self.scope, path, pending.signature):
                    readings[path] = reading
            except OSError as error:
                failures.failed(path, error)
        return readings, failures

    def _settled(self, path: str, pending: _Pending, reading: Reading, depth: int) -> watched_files.Settled:
        def arrival(depth: int) -> Arrival:
            shown = self._commons.secrets.scrub(self.scope.shown(path))
            facts = {"path": shown, "size": pending.signature.size, "media_type": reading.media_type}
            data = event_data("watch", self.trigger.identity, self._store.clock.now(), **facts)
            event = arrive(self.agent, self.trigger, data, content=reading.content, depth=depth)
            if reading.leads_outside:
                skip(event, "link", f"{shown} links to outside the workspace; watch its target by an absolute path")
            if event.fate == "filtered":
                event.content = None
            return event

        signature, places = pending.signature, (path, reading.real_path)
        changed_at = signature.changed / 1e9
        key = self._key(path)
        return watched_files.Settled(
            key, signature.text, reading.digest, pending.stored, places, changed_at, depth, arrival
        )

    async def _tell_unreadable(self, found: Scan) -> None:
        if not found.unreadable:
            return
        path = min(found.unreadable)
        trouble = f"{self.trigger.identity}: cannot read {self.scope.shown(path)}: {found.unreadable[path]}"
        if trouble not in self._told:
            self._told.add(trouble)
            detail = self._commons.secrets.scrub(trouble)
            log.warning("a watch is held up", agent=self.agent.agent, cause=detail)
            await self._store.write(alerts.announce, self.agent.agent, "problem", cause="watch", detail=detail)
