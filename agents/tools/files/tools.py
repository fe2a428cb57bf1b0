"""The `files` tools. Their docstrings are what the model reads."""

import asyncio
import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

from ....state.common.blocking import in_thread
from ....state.common.media import is_editable
from ....state.common.text import clean
from ...definition import Agent
from ...documents.encodings import encoding_of
from ...documents.types import DocumentError, Options
from ...runtime import Runtime
from ...sandbox.policy import Confinement
from ..base import Context, Harness, Tool, ToolError
from ..python.functions import as_tool
from ..reading import TIMEOUT
from .access import Workspace, append_to_file, digest_of, move, open_file, walk
from .read import Page, Position, Projects, View, read_page, read_stored
from .replaced import RESULT_PREFIX, SeenFiles, Version, open_copy, replace_and_keep, version_of
from .search import list_folder, search

MAX_EDIT = 32 * 1024 * 1024
MAX_MOVED = 10_000
_BINARY_SUFFIXES = (".pdf", ".docx", ".xlsx", ".pptx", ".odt", ".ods", ".zip", ".png", ".jpg")

# Runs that share a workspace take turns at a file, so that none loses another's change.
_file_locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    return file_tools(agent.confinement)


def file_tools(confinement: Confinement) -> list[Tool]:
    files = _Files(Workspace(confinement), confinement.home)
    return [
        as_tool(files.read_file, effect="read", group="files", timeout=TIMEOUT),
        as_tool(files.write_file, effect=lambda call: "local" if call.get("append") else "idempotent", group="files"),
        as_tool(files.edit_file, effect="local", group="files"),
        as_tool(files.move_file, effect="local", group="files"),
        as_tool(files.list_files, effect="read", group="files"),
        as_tool(files.search_files, effect="read", group="files", timeout=TIMEOUT),
    ]


class _Files:
    def __init__(self, workspace: Workspace, home: Path) -> None:
        self._workspace, self._home = workspace, home
        self._seen = SeenFiles()

    async def read_file(
        self,
        ctx: Context,
        path: str,
        offset: Position = 1,
        limit: Position = 0,
        column: Position = 0,
        encoding: str = "",
        part: str = "",
        pages: str = "",
        whole: bool = False,
        source: bool | None = None,
    ) -> str:
        """Read a workspace file (text, PDF, Office, HTML, mail, ZIP, picture) or a `result:` path. \
offset: first line; limit: lines (0: a page); part: an attachment, member or sheet; pages: as pictures, like 2-4; \
whole: with hidden parts; source: HTML or mail unconverted."""
        view = View(offset, limit, column, Options(encoding, part, pages, whole), source)

        def read_copy() -> str:
            with _as_tool_errors(path), open_copy(self._home, path) as file:
                return read_page(file, path, view, ctx.harness, is_code=True).text

        def read() -> tuple[Page, Path, Version]:
            with _as_tool_errors(path), open_file(resolved := self._workspace.to_read(path)) as file:
                version = version_of(os.fstat(file.fileno()))
                # What the run has written itself, it gets back as it wrote it.
                is_code = bool(self._seen.get(ctx, resolved)) or Projects(self._workspace.root).has_page(resolved)
                return read_page(file, resolved.name, view, ctx.harness, is_code=is_code), resolved, version

        if path.startswith(RESULT_PREFIX):
            return await in_thread(read_copy)
        if path.startswith("result:"):
            return await read_stored(ctx.harness, path, view)
        page, resolved, version = await in_thread(read)
        if page.is_whole:
            self._seen.add(ctx, resolved, version)
        return page.text

    async def write_file(self, ctx: Context, path: str, content: str, append: bool = False, encoding: str = "") -> str:
        """Create or replace a file in the workspace, or append to it. Folders are created."""
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Give a file's path; its folders are created.")
        async with self._lock_for_writing(path) as resolved:
            addition = await in_thread(_bytes_to_append, resolved, clean(content), encoding) if append else None
            if addition is None:
                encoded = _encode(clean(content), _named_encoding(encoding or "utf-8"), resolved)
                version, notice = await self._replace(ctx, resolved, encoded, self._seen.get(ctx, resolved))
                self._seen.add(ctx, resolved, version)
            else:
                await self._announce(ctx.harness, resolved, await in_thread(digest_of, resolved, addition))
                await in_thread(append_to_file, resolved, addition)
                notice = ""
        if resolved.suffix.lower() in _BINARY_SUFFIXES:
            notice += (
                f"\nIt holds plain text, so it will not open as {resolved.suffix}. Write .csv, .md or .html instead."
            )
        return f"{'Appended' if append else 'Wrote'} {len(content):,} characters to {path}.{notice}"

    async def edit_file(
        self, ctx: Context, path: str, old_text: str, new_text: str, replace_all: bool = False, encoding: str = ""
    ) -> str:
        """Replace exact text in a file. old_text must occur once, unless replace_all."""
        if not old_text:
            raise ToolError("old_text is empty. To create or extend a file, use write_file.")
        async with self._lock_for_writing(path) as resolved:
            edited = version_of(await in_thread(resolved.lstat))
            content, count = await in_thread(_apply_edit, resolved, old_text, clean(new_text), replace_all, encoding)
            version, notice = await self._replace(ctx, resolved, content, edited)
            if self._seen.get(ctx, resolved) == edited:
                self._seen.add(ctx, resolved, version)
        return f"Replaced {count} occurrence{'s' * (count > 1)} in {path}.{notice}"

    async def move_file(self, ctx: Context, source: str, destination: str) -> str:
        """Move or rename a file or folder within the workspace. Never overwrites."""
        with _as_tool_errors(source):
            old, new = await in_thread(self._plan_move, source, destination)
            async with _file_locks.setdefault(new, asyncio.Lock()):
                for resolved, digest in await in_thread(_moved_files, old, new):
                    await self._announce(ctx.harness, resolved, digest)
                await in_thread(move, old, new)
        return f"Moved {source} to {self._workspace.show(new)}."

    def list_files(self, ctx: Context, path: str = ".", pattern: str = "", offset: Position = 1) -> str:
        """List a folder of the workspace; with a glob pattern such as *.csv, what matches at any depth."""
        with _as_tool_errors(path):
            return list_folder(self._workspace, path, pattern, max(offset, 1), ctx.harness.page_size)

    def search_files(self, ctx: Context, pattern: str, path: str = ".", glob: str = "") -> str:
        """Find lines that match a regular expression (any case if all lower case), in files and documents by glob."""
        with _as_tool_errors(path):
            return search(self._workspace, pattern, path, glob, ctx.harness)

    @contextlib.asynccontextmanager
    async def _lock_for_writing(self, path: str) -> AsyncIterator[Path]:
        with _as_tool_errors(path):
            resolved = await in_thread(self._workspace.to_write, path)
            async with _file_locks.setdefault(resolved, asyncio.Lock()):
                yield resolved

    async def _announce(self, harness: Harness, resolved: Path, digest: str) -> None:
        """Record the coming write, so that it does not fire the agent's own watches."""
        await harness.announce_write(self._workspace.as_configured(resolved), digest)

    async def _replace(self, ctx: Context, resolved: Path, content: bytes, seen: Version | None) -> tuple[Version, str]:
        await self._announce(ctx.harness, resolved, hashlib.sha256(content).hexdigest())
        return await replace_and_keep(ctx, self._home, resolved, content, seen)

    def _plan_move(self, source: str, destination: str) -> tuple[Path, Path]:
        old = self._workspace.to_write(source, follow=False)
        if destination.endswith("/") or self._workspace.to_read(destination).is_dir():
            destination = os.path.join(destination, old.name)
        new = self._workspace.to_write(destination, follow=False)
        if new.is_relative_to(old):
            raise ToolError(f"{source} cannot be moved onto or into itself.")
        if self._workspace.protection().forbids_move(str(old), str(new)):
            raise ToolError("This move would change protected files, which the owner made read-only.")
        return old, new


def _bytes_to_append(resolved: Path, content: str, named: str) -> bytes | None:
    """Return the content in the file's own encoding and line ending, or None if there is no such file yet."""
    try:
        file = open_file(resolved)
    except FileNotFoundError:
        return None
    with file:
        encoding = _text_encoding(file, resolved, named)
        return _encode(_with_endings_of(file.read(65536).decode(encoding, "replace"), content), encoding, resolved)


def _apply_edit(resolved: Path, old: str, new: str, replace_all: bool, named: str) -> tuple[bytes, int]:
    """Return the file's new content and the number of replacements, without writing anything."""
    with open_file(resolved) as file:
        if os.fstat(file.fileno()).st_size > MAX_EDIT:
            raise ToolError(f"{resolved.name} is over {MAX_EDIT >> 20} MB, too large to edit.")
        encoding = _text_encoding(file, resolved, named)
        text = file.read().decode(encoding, "surrogateescape")
    if _with_endings_of(text, old) in text:
        old, new = _with_endings_of(text, old), _with_endings_of(text, new)
    count = text.count(old)
    if count == 0:
        raise ToolError(
            f"old_text is not in {resolved.name}. Read the file with source=true and copy the text exactly, with its "
            "spaces. If you read it with an encoding, give that here too."
        )
    if count > 1 and not replace_all:
        raise ToolError(f"old_text occurs {count} times. Include more of the text around it, or set replace_all.")
    if len(text) + count * (len(new) - len(old)) > 2 * MAX_EDIT:
        raise ToolError(f"This edit would make {resolved.name} larger than {MAX_EDIT >> 19} MB.")
    return _encode(text.replace(old, new), encoding, resolved), count


def _text_encoding(file: BinaryIO, resolved: Path, named: str) -> str:
    """Return the encoding to change the file in. One that the model has `named` replaces only a guess."""
    if not (is_editable(os.pread(file.fileno(), 1024, 0)) and (detected := encoding_of(file))):
        raise ToolError(f"{resolved.name} is a document or a binary file, which text would damage. Write a new file.")
    # Unicode is no guess, but a file that begins in ASCII may be in nearly any encoding.
    head = os.pread(file.fileno(), MAX_EDIT, 0) if named else b""
    is_certain = detected.startswith("utf") and (b"\0" in head or not head.isascii())
    return _named_encoding(named) if named and not is_certain else detected


def _named_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ToolError(f"{name!r} is not an encoding. Give one such as utf-8 or cp1252.") from None
    return name


def _with_endings_of(existing: str, text: str) -> str:
    """Give the text the line endings of `existing`. The model reads and writes only line feeds."""
    return text.replace("\r\n", "\n").replace("\n", "\r\n") if existing.partition("\n")[0].endswith("\r") else text


def _encode(text: str, encoding: str, resolved: Path) -> bytes:
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        missing = error.object[error.start]
        advice = "Do without it, or give the file's true `encoding`."
        raise ToolError(f"{resolved.name} is in {encoding}, which has no {missing!r}. {advice}") from None


def _moved_files(old: Path, new: Path) -> list[tuple[Path, str]]:
    """Return the new path and the digest of each file that the move takes along."""
    mode = old.lstat().st_mode
    if os.path.lexists(new):
        raise ToolError(f"{new.name} already exists there. Choose another name.")
    files = [old] if stat.S_ISREG(mode) else []
    for resolved, status in walk(old) if stat.S_ISDIR(mode) else ():
        if stat.S_ISREG(status.st_mode):
            files.append(resolved)
        if len(files) > MAX_MOVED:
            raise ToolError(f"{old.name} holds over {MAX_MOVED:,} files. Move it in parts.")
    return [(new / resolved.relative_to(old), digest_of(resolved)) for resolved in files]


@contextlib.contextmanager
def _as_tool_errors(path: str) -> Iterator[None]:
    """Turn errors from the file system into messages for the model."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{path} does not exist. See what does with list_files.") from None
    except DocumentError as error:
        raise ToolError(f"{path} cannot be read. {error}") from None
    except UnicodeError:
        raise ToolError(f"{path!r} has characters that cannot be read or stored.") from None
    except OSError as error:
        cause = "it is a link that loops or has just changed" if error.errno == errno.ELOOP else error.strerror
        raise ToolError(f"Cannot use {path}: {cause}.") from None
