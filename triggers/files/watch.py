"""One `watch` trigger at work: it compares the files on disk with the stored ones, and fires for those that changed.

A changed file is pending until it has settled, which means that it has stayed the same for the `settle` time.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar, TypeVarTuple

import structlog

from ...state.common.batching import batched
from ...state.common.tasks import stop
from ...state.db.store import UnavailableError
from ...state.outbox import alerts
from ...state.queue.inbox import Arrival, event_data, fit_key
from ...state.triggers import received_files, watched_files
from ...state.triggers.keys import TriggerKey
from ...state.triggers.received_files import Receiver
from ...state.triggers.watched_files import Presence, SeenFile, SettledFile
from ...state.types import Fate, MessageKind
from ..backpressure import QueueFullError
from ..base import AgentTriggers, SourceContext
from ..routing import route, skip
from . import loop_detection, scans
from .config import WatchTrigger
from .coverage import Coverage
from .dirty_paths import Changes, DirtyPaths
from .inotify import Inotify, WatchedFolders
from .patterns import Scope, is_under
from .scans import OPEN_FILE_SETTLE, ReadResult, Scan, Signature

BATCH_DELAY = 0.02
"""How long a watch waits for more changes, so that a burst is handled together."""
RETRY_DELAY = 5.0
ABSENT_KEPT_FOR = 30 * 86400
FILES_PER_COMMIT, BYTES_PER_COMMIT, UPDATES_PER_COMMIT = 50, 2**22, 500

T = TypeVar("T")
Args = TypeVarTuple("Args")
log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class WatchResources:
    """What all watches share."""

    inotify: Inotify
    threads: ThreadPoolExecutor
    """Watches have threads of their own, so that a mount which hangs holds up nothing else."""
    readers: asyncio.Semaphore
    """Limits how many batches of file content are in memory at once."""

    def in_thread(self, work: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self.threads, work, *args)


@dataclass(slots=True)
class _PendingFile:
    signature: Signature
    unchanged_since: float
    stored_signature: str | None


class _Comparison(NamedTuple):
    scan: Scan
    changed: dict[str, _PendingFile]
    presence: list[tuple[SeenFile, Presence]]


class Watch:
    """A watch has a task, and holds data about single files, only while some files are dirty or pending."""

    def __init__(
        self, context: SourceContext, resources: WatchResources, agent: AgentTriggers, trigger: WatchTrigger
    ) -> None:
        self.agent, self.trigger = agent, trigger
        self.scope = Scope(agent.workspace, trigger)
        self.writers = {agent.agent}
        """The agents that can be expected to make files here."""
        self.fingerprint: int | None = None
        """The fingerprint of the last full scan."""
        self.dirty = DirtyPaths(self.scope, partial(asyncio.get_running_loop().call_soon_threadsafe, self._on_dirty))
        self._context, self._resources, self._store = context, resources, context.store
        self._key = TriggerKey(agent.agent, trigger.identity)
        self._coverage = Coverage(agent, trigger, self.scope)
        self._has_scanned = False
        self._folders = WatchedFolders(resources.inotify, self.dirty.add)
        self._pending: dict[str, _PendingFile] = {}
        self._task: asyncio.Task[None] | None = None
        self._became_dirty = asyncio.Event()
        self._closed = False
        self._reported_problems: set[str] = set()
        """The read errors that the owner has been told of since everything was last readable."""

    async def close(self) -> None:
        self._closed = True
        await stop(self._task)
        self._folders.renew()
        self._folders.drop_stale()

    def _on_dirty(self) -> None:
        self._became_dirty.set()
        if not self._task and not self._closed:
            self._task = asyncio.create_task(self._run_until_idle())

    async def _run_until_idle(self) -> None:
        try:
            while self.dirty or self._pending:
                await asyncio.sleep(BATCH_DELAY)
                self._became_dirty.clear()
                try:
                    if self.dirty:
                        await self._update_pending(self.dirty.take())
                    await self._fire_settled()
                except (QueueFullError, UnavailableError):
                    await asyncio.sleep(RETRY_DELAY)
                except Exception:
                    log.exception("a watch failed and will scan again", agent=self.agent.agent)
                    await asyncio.sleep(RETRY_DELAY)
                    self.dirty.request_full_scan()
                await self._wait_until_dirty_or_settled()
        finally:
            self._task = None

    async def _wait_until_dirty_or_settled(self) -> None:
        soonest = min(map(self._settles_at, self._pending), default=math.inf)
        if soonest < math.inf and not self.dirty:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._became_dirty.wait(), soonest - time.monotonic() - BATCH_DELAY / 2)

    @property
    def _receiver(self) -> Receiver:
        roster, coverage = self._context.roster, self._coverage
        return Receiver(
            self.agent.agent, self.trigger.version, coverage.siblings, coverage.covers, roster.home.id, roster.agents
        )

    def _file_key(self, path: str) -> str:
        """Return the path as it is stored. Inside the workspace it is relative, so that a home can be moved."""
        return fit_key(self.scope.shown(path))

    async def _notice_earlier_removals(self) -> None:
        """Mark the files that were had through other watches and are gone now, so that they fire if they return."""
        folders = await self._resources.in_thread(self._coverage.resolve_links)
        files = await self._store.read(received_files.unwatched, self._receiver, self._key.trigger, folders)
        missing = await self._resources.in_thread(self._coverage.missing, files) if files else []
        for batch in batched(missing, UPDATES_PER_COMMIT):
            await self._store.write(received_files.set_absent, batch)

    async def _update_pending(self, changes: Changes) -> None:
        if not self._has_scanned:
            await self._notice_earlier_removals()
            self._has_scanned = True
        # The database is read before the disk. Otherwise a file that another node stores in between would look deleted.
        keys = None if changes.paths is None else [self._file_key(path) for path in changes.paths]
        seen = await self._store.read(watched_files.seen, self._key, keys)
        scan, changed, presence = await self._resources.in_thread(self._compare, changes, seen)
        for batch in batched(presence, UPDATES_PER_COMMIT):
            await self._store.write(watched_files.update_presence, self._key, self._receiver, batch)
        for path in list(self._pending) if changes.paths is None else changes.paths:
            if path not in changed:
                self._pending.pop(path, None)
        for path, pending in changed.items():
            if (earlier := self._pending.get(path)) and earlier.signature == pending.signature:
                pending.unchanged_since = earlier.unchanged_since
            self._pending[path] = pending
        if changes.paths is None and not scan.unreadable and not self._pending:
            self._reported_problems.clear()
        await self._report_unreadable(scan)

    def _scan(self, paths: set[str] | None) -> Scan:
        """Look at these paths. With None, scan everything and renew the inotify watches along the way."""
        if paths is not None:
            scan = Scan()
            for path in paths:
                scan.add_path(path)
            return scan
        self._folders.renew()
        scan = scans.scan(self.scope, self._folders.add)
        self._folders.drop_stale()
        self.fingerprint = scan.fingerprint
        return scan

    def _compare(self, changes: Changes, seen: dict[str, SeenFile]) -> _Comparison:
        scan, now = self._scan(changes.paths), time.monotonic()
        removed = {self._file_key(path) for path in changes.removed}
        changed: dict[str, _PendingFile] = {}
        presence: list[tuple[SeenFile, Presence]] = []
        for path, signature in scan.files.items():
            file = seen.pop(self._file_key(path), None)
            if file and file.signature == signature.text:
                if file.absent_at is not None:
                    presence.append((file, Presence.PRESENT))
            elif file and (file.path in removed or is_under(path, changes.moved_folders)):
                # The file was removed and made anew, so it fires even if its content is the same.
                presence.append((file, Presence.DELETED))
                changed[path] = _PendingFile(signature, now, None)
            else:
                changed[path] = _PendingFile(signature, now, file.signature if file else None)
        # A root that was moved away may be a share or a home that comes back, so its files count only as absent.
        moved_out = {folder for folder in changes.moved_folders if not self.scope.leads_to_root(folder)}
        cutoff = self._store.clock.now() - ABSENT_KEPT_FOR
        for key, file in seen.items():  # The scan did not find these.
            path = self.scope.absolute(key)
            # A file that a narrowed glob leaves out has not gone anywhere. A key with `…` is not a whole path.
            if is_under(path, scan.unreadable) or not ("…" in key or self.scope.wants_file(path)):
                continue
            if key in removed or is_under(path, moved_out) or (file.absent_at is not None and file.absent_at < cutoff):
                presence.append((file, Presence.DELETED))
            elif file.absent_at is None:
                presence.append((file, Presence.ABSENT))
        return _Comparison(scan, changed, presence)

    def _settles_at(self, path: str) -> float:
        pending = self._pending[path]
        at_least = OPEN_FILE_SETTLE if self.dirty.is_open(path, pending.signature) else 0
        return pending.unchanged_since + max(self.trigger.settle, at_least)

    async def _fire_settled(self) -> None:
        """Fire for the files that have settled, oldest first."""
        now = time.monotonic()
        settled = [path for path in self._pending if self._settles_at(path) <= now]
        settled.sort(key=lambda path: (self._pending[path].signature.modified, path), reverse=True)
        while settled:
            batch, size = [], 0
            while settled and len(batch) < FILES_PER_COMMIT and size < BYTES_PER_COMMIT:
                batch.append(settled.pop())
                size += self._pending[batch[-1]].signature.size
            admitted = await self._context.backpressure.admit(self.agent.agent, len(batch))
            settled += reversed(batch[admitted:])
            async with self._resources.readers:
                await self._fire({path: self._pending.pop(path) for path in batch[:admitted]})

    async def _fire(self, batch: dict[str, _PendingFile]) -> None:
        results, failures = await self._resources.in_thread(self._read, batch)
        retry = batch.keys() - results.keys() - failures.unreadable.keys()
        if results:
            depths = await self._guess_depths({path: batch[path].signature for path in results})
            files = [self._settled_file(path, batch[path], result, depths[path]) for path, result in results.items()]
            conflicts = await self._store.write(watched_files.record, self._key, self._receiver, files)
            retry |= {path for path in results if self._file_key(path) in conflicts}
        for path in batch:
            if path in retry:
                self.dirty.add(path, "touched")
            else:
                self.dirty.mark_closed(path)
        if failures.unreadable:
            self.fingerprint = None  # This makes the next periodic scan try them again.
            await self._report_unreadable(failures)

    def _read(self, batch: dict[str, _PendingFile]) -> tuple[dict[str, ReadResult], Scan]:
        """Return the files that were read, and the errors. A file that has changed meanwhile is in neither."""
        results, failures = {}, Scan()
        for path, pending in batch.items():
            try:
                if result := scans.read(self.scope, path, pending.signature):
                    results[path] = result
            except OSError as error:
                failures.add_error(path, error)
        return results, failures

    async def _guess_depths(self, files: dict[str, Signature]) -> dict[str, int]:
        clock_offset = self._store.clock.now() - time.time()
        changed_at = {path: signature.changed / 1e9 + clock_offset for path, signature in files.items()}
        tracked_tools = self._context.tracked_tools
        return await self._store.read(loop_detection.depths, self.agent.agent, self.writers, tracked_tools, changed_at)

    def _settled_file(self, path: str, pending: _PendingFile, result: ReadResult, depth: int) -> SettledFile:
        def make_arrival(depth: int) -> Arrival:
            shown = self._context.secrets.scrub(self.scope.shown(path))
            fields = {"path": shown, "size": pending.signature.size, "media_type": result.media_type}
            data = event_data(self.trigger.kind, self.trigger.identity, self._store.clock.now(), **fields)
            as_sent = {"path": self.scope.shown(path)}
            arrival = route(
                self.agent,
                self.trigger,
                data,
                content=result.content,
                depth=depth,
                as_sent=as_sent,
                secrets=self._context.secrets,
            )
            if result.links_outside:
                skip(arrival, "link", f"{shown} links to outside the workspace; watch its target by an absolute path")
            if arrival.fate == Fate.FILTERED:
                arrival.content = None
            return arrival

        return SettledFile(
            key=self._file_key(path),
            signature=pending.signature.text,
            digest=result.digest,
            expected_signature=pending.stored_signature,
            path=path,
            real_path=result.real_path,
            location=result.location,
            changed_at=pending.signature.changed / 1e9,
            depth=depth,
            make_arrival=make_arrival,
        )

    async def _report_unreadable(self, scan: Scan) -> None:
        if not scan.unreadable:
            return
        path = min(scan.unreadable)
        problem = f"{self.trigger.identity}: cannot read {self.scope.shown(path)}: {scan.unreadable[path]}"
        if problem not in self._reported_problems:
            self._reported_problems.add(problem)
            agent, detail = self.agent.agent, self._context.secrets.scrub(problem)
            log.warning("a watch is held up", agent=agent, cause=detail)
            await self._store.write(alerts.announce, agent, MessageKind.PROBLEM, cause="watch", detail=detail)
