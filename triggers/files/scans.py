"""Listing and reading watched files. All of it blocks, and so runs in threads."""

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

MAX_CONTENT = 25 * 2**20
# A writer that has not closed its file may pause this long. Some never close, such as those of logs.
OPEN_FILE_SETTLES = 30.0
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Signature(NamedTuple):
    """What changes whenever a file may have. Times are in nanoseconds."""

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
    """Paths with the cause. What was known at or under them still holds."""

    @property
    def fingerprint(self) -> int:
        return sum(map(hash, self.files.items())) + sum(map(hash, self.unreadable))

    def look_at(self, path: str) -> None:
        try:
            if signature := _signature(os.stat(path)):
                self.files[path] = signature
        except OSError as error:
            self.failed(path, error)

    def failed(self, path: str, error: OSError) -> None:
        if error.errno not in _NOT_THERE:
            self.unreadable[path] = error.strerror or str(error)


def scan(scope: Scope, notice: Callable[[str], None] | None = None) -> Scan:
    """`notice` gets each folder that matters before it is listed, so that no change falls between."""
    found = Scan()
    for root in scope.roots:
        if notice:
            _notice_way_to(root.path, notice)
        if root.is_literal:
            found.look_at(root.path)
        _walk(scope, root, found, notice)
    return found


def _notice_way_to(path: str, notice: Callable[[str], None]) -> None:
    """The folders above a root tell when it is made or replaced."""
    way = []
    while path != (path := os.path.dirname(path)):
        way.append(path)
        if os.path.isdir(path):
            break
    for folder in reversed(way):
        notice(folder)


def _walk(scope: Scope, root: Root, found: Scan, notice: Callable[[str], None] | None) -> None:
    folders = [root.path]
    while folders:
        folder = folders.pop()
        if notice:
            notice(folder)
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        if scope.root_wants_folder(root, entry.path):
                            folders.append(entry.path)
                    elif scope.root_wants_file(root, entry.path):
                        found.look_at(entry.path)
        except OSError as error:
            found.failed(folder, error)


class Reading(NamedTuple):
    real_path: str
    digest: str
    content: bytes | None
    media_type: str
    leads_outside: bool = False


def read(scope: Scope, path: str, signature: Signature) -> Reading | None:
    """The file, or None if a writer is still at it or it is not, from start to end, the one with this signature."""
    if _signature(os.stat(path)) != signature:
        return None
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        # Asked of the open file where the system can, so that no link is swapped after the check.
        opened = f"/proc/self/fd/{file.fileno()}"
        real_path = os.readlink(opened) if os.path.islink(opened) else os.path.realpath(path)
        if real_path != path and not _may_read(scope, real_path):
            return Reading(real_path, "outside", None, media.UNKNOWN, leads_outside=True)
        if abs(time.time() - signature.changed / 1e9) < OPEN_FILE_SETTLES and _has_writer(file.fileno()):
            return None
        fits = signature.size <= MAX_CONTENT
        head = file.read(signature.size if fits else 1024)
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(head)).hexdigest()
        if _signature(os.fstat(file.fileno())) != signature:
            return None
    named, packed = mimetypes.guess_type(path)
    return Reading(real_path, digest, head if fits else None, media.type_of(head, None if packed else named))


def _has_writer(descriptor: int) -> bool:
    """Finds the writers that no notice told of, since they began before a start or in a folder that was just made."""
    if sys.platform != "linux":
        return False
    try:
        # Linux refuses a read lease while the file is open for writing. A lease's usual signal would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:  # Of another user's file, it does not say.
        return error.errno == errno.EAGAIN
    return False


def _may_read(scope: Scope, real_path: str) -> bool:
    """An agent can make links in its workspace, so only the owner's own roots lead out of it."""
    outer = [root.path for root in scope.roots if not is_within(root.path, scope.workspace)]
    return any(is_within(real_path, os.path.realpath(place)) for place in (scope.workspace, *outer))
