"""Lists and reads watched files. These functions block, so callers run them in threads."""

import errno
import fcntl
import hashlib
import mimetypes
import os
import signal
import stat
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...state.common import media
from .patterns import Root, Scope, is_within
from .unfinished import looks_unfinished

MAX_CONTENT = 25 * 2**20
# A file that is still open for writing, or looks half written, settles after this long without a change. Logs are never
# closed, and a broken file is never finished.
OPEN_FILE_SETTLE = 30.0
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Signature(NamedTuple):
    """The metadata that changes whenever a file's content may have changed. Times are in nanoseconds."""

    modified: int
    changed: int
    size: int
    inode: int

    @property
    def text(self) -> str:
        return f"{self.modified} {self.changed} {self.size} {self.inode}"


def _signature(status: os.stat_result) -> Signature | None:
    if not stat.S_ISREG(status.st_mode):
        return None
    return Signature(status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)


@dataclass(slots=True)
class Scan:
    files: dict[str, Signature] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The paths that could not be read, each with the cause. The stored files at or under them are left as they are."""

    @property
    def fingerprint(self) -> int:
        return sum(map(hash, self.files.items())) + sum(map(hash, self.unreadable))

    def add_path(self, path: str) -> None:
        try:
            if signature := _signature(os.stat(path)):
                self.files[path] = signature
        except OSError as error:
            self.add_error(path, error)

    def add_error(self, path: str, error: OSError) -> None:
        if error.errno not in _NOT_THERE:
            self.unreadable[path] = error.strerror or str(error)


def scan(scope: Scope, watch_folder: Callable[[str], None] | None = None) -> Scan:
    """List the files in scope. `watch_folder` is called for each folder before it is listed, so no change is missed."""
    found = Scan()
    for root in scope.roots:
        if watch_folder:
            _watch_ancestors(root.path, watch_folder)
        if root.is_literal:
            found.add_path(root.path)
        _walk(scope, root, found, watch_folder)
    return found


def _watch_ancestors(path: str, watch_folder: Callable[[str], None]) -> None:
    """Watch the folders above a root, up to the first that exists, to learn when the root is created or replaced."""
    ancestors = []
    while path != (path := os.path.dirname(path)):
        ancestors.append(path)
        if os.path.isdir(path):
            break
    for folder in reversed(ancestors):
        watch_folder(folder)


def _walk(scope: Scope, root: Root, found: Scan, watch_folder: Callable[[str], None] | None) -> None:
    folders = [root.path]
    while folders:
        folder = folders.pop()
        if watch_folder:
            watch_folder(folder)
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        if scope.root_wants_folder(root, entry.path):
                            folders.append(entry.path)
                    elif scope.root_wants_file(root, entry.path):
                        found.add_path(entry.path)
        except OSError as error:
            found.add_error(folder, error)


class ReadResult(NamedTuple):
    real_path: str
    location: str
    digest: str
    content: bytes | None
    media_type: str
    links_outside: bool = False


def read(scope: Scope, path: str, signature: Signature) -> ReadResult | None:
    """Read the file. Return None if it is still being written, or if its signature differs before or after the read."""
    if _signature(os.stat(path)) != signature:
        return None
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        # Where possible, the real path comes from the open file, so that no link can be swapped after the check.
        opened = f"/proc/self/fd/{file.fileno()}"
        real_path = os.readlink(opened) if os.path.islink(opened) else os.path.realpath(path)
        folder, name = os.path.split(path)
        location = path if real_path == path else os.path.join(os.path.realpath(folder), name)
        if real_path != path and not _may_read(scope, real_path):
            return ReadResult(real_path, location, "outside", None, media.UNKNOWN, links_outside=True)
        is_recent = abs(time.time() - signature.changed / 1e9) < OPEN_FILE_SETTLE
        if is_recent and (_has_writer(file.fileno()) or looks_unfinished(file.fileno(), name, signature.size)):
            return None
        fits = signature.size <= MAX_CONTENT
        head = file.read(signature.size if fits else 1024)
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(head)).hexdigest()
        if _signature(os.fstat(file.fileno())) != signature:
            return None
    type_by_name, encoding = mimetypes.guess_type(path)
    media_type = media.type_of(head, None if encoding else type_by_name)
    return ReadResult(real_path, location, digest, head if fits else None, media_type)


def _has_writer(descriptor: int) -> bool:
    """Whether the file is open for writing.

    inotify misses a writer that began before the daemon started, or in a folder that had only just been created.
    """
    if sys.platform != "linux":
        return False
    try:
        # Linux refuses a read lease while the file is open for writing. A lease's usual signal would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:  # For another user's file, Linux refuses the lease with a different error.
        return error.errno == errno.EAGAIN
    return False


def _may_read(scope: Scope, real_path: str) -> bool:
    """Whether a link's target is in the workspace or under a configured root. An agent can link to anything."""
    outside_roots = [root.path for root in scope.roots if not is_within(root.path, scope.workspace)]
    return any(is_within(real_path, os.path.realpath(folder)) for folder in (scope.workspace, *outside_roots))
