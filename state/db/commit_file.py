"""A home's last commit, noted in a file beside the database. A database that lacks this commit is an older copy.

The file is written after the commit and is not synced, so a crash can leave it behind the database, but never ahead.
"""

import contextlib
import os
import zlib
from typing import NamedTuple

from .engine import Database

_SIZE = 96


class Commit(NamedTuple):
    database: int
    """A checksum of the database's address."""
    writer: str
    batch: int
    at: float


class CommitFile:
    def __init__(self, database: Database) -> None:
        self._path = database.folder / "last-commit"
        url = database.engine.url
        self.database = zlib.crc32(f"{url.host} {url.port} {url.database}".encode())
        self._descriptor: int | None = None

    def write(self, writer: str, batch: int, at: float) -> None:
        body = f"{self.database} {writer} {batch} {at:.3f}".encode()
        with contextlib.suppress(OSError):  # The commit stands even if the disk has no room for this.
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600)
            os.pwrite(self._descriptor, (b"%s %d" % (body, zlib.crc32(body))).ljust(_SIZE), 0)

    def read(self) -> Commit | None:
        """Return None if the file is missing, or was read in the middle of a write."""
        with contextlib.suppress(OSError, ValueError):
            body, _, checksum = self._path.read_bytes().strip().rpartition(b" ")
            if zlib.crc32(body) == int(checksum):
                database, writer, batch, at = body.decode().split()
                return Commit(int(database), writer, int(batch), float(at))
        return None

    def clear(self) -> None:
        """Empty the file in place, because another process may have it open."""
        with contextlib.suppress(FileNotFoundError):
            os.truncate(self._path, 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
