"""Opens what is inside a workspace, and nothing else.

A path is resolved and checked first. Then it is opened one folder at a time without following any link, so a link
that is swapped in between makes the call fail instead of leading outside.
"""

import contextlib
import hashlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ...sandbox.helper.git_guard import controls_git, in_repository
from ...sandbox.helper.protection import Protection
from ...sandbox.paths import real_path
from ...sandbox.policy import Confinement
from ..base import ToolError

MAX_DEPTH = 100
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class Workspace:
    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self.root = real_path(confinement.workspace)
        self._readable = [self.root, *confinement.resolve(confinement.readable)]

    def to_read(self, path: str) -> Path:
        """Return the real path, or raise `ToolError` if the agent may not read it."""
        resolved = real_path(self._join(path))
        if not any(resolved.is_relative_to(root) for root in self._readable):
            raise _outside_error(path)
        return resolved

    def to_write(self, path: str, *, follow: bool = True) -> Path:
        """Return the real path, or raise `ToolError` if the agent may not write it.

        With `follow` off, a link stands for itself and not for its target.
        """
        joined = self._join(path)
        entry = real_path(joined) if joined.name == ".." else real_path(joined.parent) / joined.name
        resolved = real_path(entry) if follow else entry
        if not resolved.is_relative_to(self.root):
            raise _outside_error(path)
        if resolved == self.root:
            raise ToolError(f"{path!r} is the workspace itself. Name a file in it.")
        if in_repository(self.show(resolved)):
            # The config and hooks in .git name programs, which the owner's git, or an MCP server's, would run.
            raise ToolError(f"{path} is protected: only git may change what is in .git.")
        if controls_git(self.show(resolved)):
            raise ToolError(f"{path} would make git take its folder for a repository. Choose another name.")
        protection = self.protection()
        if protection.covers(str(resolved)) or protection.covers(str(entry)):
            raise ToolError(f"{path} is protected: the owner made it read-only. Leave it as it is.")
        return resolved

    def protection(self) -> Protection:
        return Protection(str(self._confinement.workspace), self._confinement.protect)

    def show(self, resolved: Path) -> str:
        """Return the path as the model sees it: relative to the workspace if it lies inside."""
        return str(resolved.relative_to(self.root) if resolved.is_relative_to(self.root) else resolved)

    def as_configured(self, resolved: Path) -> Path:
        """Return the path under the workspace as the owner configured it, which may be through a link."""
        return self._confinement.workspace / resolved.relative_to(self.root)

    def _join(self, path: str) -> Path:
        if "\0" in path or len(path) > 4096 or path.count("/") > MAX_DEPTH:
            raise ToolError(f"A path has no NUL, and at most 4,096 characters and {MAX_DEPTH} folders.")
        if path == "~" or path.startswith("~/"):
            raise _outside_error(path)
        if not self.root.is_dir():
            self.root.mkdir(parents=True, exist_ok=True)
        return self.root / path


def _outside_error(path: str) -> ToolError:
    return ToolError(f"{path} is outside the workspace, or a link that leads outside. Use a path inside the workspace.")


@contextlib.contextmanager
def open_folder(folder: Path, *, create: bool = False) -> Iterator[int]:
    descriptor = os.open(folder.anchor, _FOLDER_FLAGS)
    try:
        for name in folder.parts[1:]:
            try:
                inner = os.open(name, _FOLDER_FLAGS, dir_fd=descriptor)
            except FileNotFoundError:
                if not create:
                    raise
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
                inner = os.open(name, _FOLDER_FLAGS, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(resolved: Path, flags: int = os.O_RDONLY) -> BinaryIO:
    with open_folder(resolved.parent, create=bool(flags & os.O_CREAT)) as folder:
        # Without O_NONBLOCK, opening a named pipe would wait for its other end.
        descriptor = os.open(resolved.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=folder)
    try:
        _require_regular(resolved, os.fstat(descriptor).st_mode)
    except ToolError:
        os.close(descriptor)
        raise
    return open(descriptor, "ab" if flags & os.O_APPEND else "rb")


def _require_regular(resolved: Path, mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise ToolError(f"{resolved.name} is a folder. See what it holds with list_files.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{resolved.name} is a pipe, socket or device, not a file.")


def digest_of(resolved: Path, appended: bytes = b"") -> str:
    """Return the SHA-256 that the file has once `appended` is added to it."""
    with open_file(resolved) as file:
        digest = hashlib.file_digest(file, "sha256")  # pyright: ignore[reportArgumentType]
    digest.update(appended)
    return digest.hexdigest()


def replace_file(resolved: Path, content: bytes) -> None:
    """Replace the file atomically: a reader, or a crash, finds the old content or the new, never a part."""
    temporary_name = f".wakeful-{secrets.token_hex(8)}.tmp"
    with open_folder(resolved.parent, create=True) as folder:
        try:
            mode = os.lstat(resolved.name, dir_fd=folder).st_mode
            _require_regular(resolved, mode)
        except FileNotFoundError:
            mode = None
        try:
            with open(
                os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb"
            ) as file:
                if mode is not None:
                    os.fchmod(file.fileno(), mode & 0o777)
                _write_durably(file, content)
            os.replace(temporary_name, resolved.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary_name, dir_fd=folder)
            raise
        _flush_folder(folder)


def append_to_file(resolved: Path, content: bytes) -> None:
    with open_file(resolved, os.O_WRONLY | os.O_APPEND | os.O_CREAT) as file:
        _write_durably(file, content)


def move(source: Path, target: Path) -> None:
    with open_folder(source.parent) as old, open_folder(target.parent, create=True) as new:
        with contextlib.suppress(FileNotFoundError):  # The name may have been taken since the move was planned.
            os.lstat(target.name, dir_fd=new)
            raise ToolError(f"{target.name} already exists there. Choose another name.")
        os.rename(source.name, target.name, src_dir_fd=old, dst_dir_fd=new)
        _flush_folder(new)


def list_entries(folder: Path) -> list[tuple[str, os.stat_result]]:
    """Return each entry's name and status, sorted by name. Links are not followed."""
    found = []
    with open_folder(folder) as outer, _listable(outer) as descriptor:
        for name in sorted(os.listdir(descriptor)):
            with contextlib.suppress(FileNotFoundError):
                found.append((name, os.lstat(name, dir_fd=descriptor)))
    return found


def walk(folder: Path, skip: frozenset[str] = frozenset()) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield everything beneath the folder, without entering folders whose name is in `skip`."""
    pending = [folder]
    while pending:
        current = pending.pop()
        try:
            found = list_entries(current)
        except OSError:
            if current == folder:
                raise
            continue
        yield from ((current / name, status) for name, status in found)
        pending += [current / name for name, status in found[::-1] if stat.S_ISDIR(status.st_mode) and name not in skip]


def _write_durably(file: BinaryIO, content: bytes) -> None:
    # The journal will say that this was written, so it has to outlast a power cut too.
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def _flush_folder(folder: int) -> None:
    with contextlib.suppress(OSError), _listable(folder) as descriptor:  # Some file systems cannot sync a folder.
        os.fsync(descriptor)


@contextlib.contextmanager
def _listable(folder: int) -> Iterator[int]:
    descriptor = os.open(".", os.O_RDONLY, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
