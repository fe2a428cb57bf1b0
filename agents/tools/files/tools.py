"""The `files` tools. Their docstrings are what the model reads."""

import asyncio
import contextlib
import errno
import hashlib
import io
import os
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated, BinaryIO
from weakref import WeakValueDictionary

from pydantic import Field

from ....state.common.blocking import in_thread
from ....state.common.text import clean
from ...definition import Agent
from ...runtime import Runtime
from ...sandbox.policy import Confinement
from ..base import Context, Harness, Tool, ToolError
from ..python.functions import as_tool
from .access import Workspace, append_to_file, digest_of, move, open_file, walk
from .replaced import RESULT_PREFIX, SeenFiles, Version, open_copy, replace_and_keep, version_of
from .search import list_folder, search
from .text import as_text, encoding_of, is_partial, numbered_lines, paginate, pdf_lines

MAX_EDIT = 32 * 1024 * 1024
MAX_MOVED = 10_000

Position = Annotated[int, Field(ge=0)]
# Runs that share a workspace take turns at a file, so that none loses another's change.
_file_locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    return file_tools(agent.confinement)


def file_tools(confinement: Confinement) -> list[Tool]:
    files = _Files(Workspace(confinement), confinement.home)
    return [
        as_tool(files.read_file, effect="read", group="files"),
        as_tool(files.write_file, effect=lambda call: "local" if call.get("append") else "idempotent", group="files"),
        as_tool(files.edit_file, effect="local", group="files"),
        as_tool(files.move_file, effect="local", group="files"),
        as_tool(files.list_files, effect="read", group="files"),
        as_tool(files.search_files, effect="read", group="files"),
    ]


class _Files:
    def __init__(self, workspace: Workspace, home: Path) -> None:
        self._workspace, self._home = workspace, home
        self._seen = SeenFiles()

    async def read_file(
        self, ctx: Context, path: str, offset: Position = 1, limit: Position = 0, column: Position = 0
    ) -> str:
        """Read a workspace text file or PDF, or a `result:` path. offset: first line; limit: lines (0: a page)."""
        harness = ctx.harness
        window = (max(offset, 1), limit, column, harness.page_size, harness.scrub)

        def page_of(file: BinaryIO) -> str:
            if _is_pdf(file):
                return paginate(pdf_lines(file), *window)
            if text := as_text(file):
                return paginate(numbered_lines(text), *window)
            raise ToolError(f"{path} is a binary file of {os.fstat(file.fileno()).st_size:,} bytes, not text.")

        def read_copy() -> str:
            with _as_tool_errors(path), open_copy(self._home, path) as file:
                return page_of(file)

        def read() -> tuple[str, Path, Version | None]:
            with _as_tool_errors(path), open_file(resolved := self._workspace.to_read(path)) as file:
                version = version_of(os.fstat(file.fileno()))
                is_pdf, page = _is_pdf(file), page_of(file)
            is_whole = offset <= 1 and not (column or is_pdf or is_partial(page) or "[secret " in page)
            return page, resolved, version if is_whole else None

        if path.startswith(RESULT_PREFIX):
            return await in_thread(read_copy)
        if path.startswith("result:"):
            stored = await harness.stored_result(path)
            if stored is None:
                raise ToolError(f"There is no stored {path}. Use the path exactly as the cut result gave it.")
            with io.TextIOWrapper(stored, "utf-8", newline="\n") as text:
                return await in_thread(paginate, numbered_lines(text), *window)
        page, resolved, version = await in_thread(read)
        if version:
            self._seen.add(ctx, resolved, version)
        return page

    async def write_file(self, ctx: Context, path: str, content: str, append: bool = False) -> str:
        """Create or replace a file in the workspace, or append to it. Folders are created."""
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Give a file's path; its folders are created.")
        async with self._lock_for_writing(path) as resolved:
            addition = await in_thread(_bytes_to_append, resolved, clean(content)) if append else None
            if addition is None:
                version, notice = await self._replace(
                    ctx, resolved, clean(content).encode(), self._seen.get(ctx, resolved)
                )
                self._seen.add(ctx, resolved, version)
            else:
                await self._announce(ctx.harness, resolved, await in_thread(digest_of, resolved, addition))
                await in_thread(append_to_file, resolved, addition)
                notice = ""
        return f"{'Appended' if append else 'Wrote'} {len(content):,} characters to {path}.{notice}"

    async def edit_file(self, ctx: Context, path: str, old_text: str, new_text: str, replace_all: bool = False) -> str:
        """Replace exact text in a file. old_text must occur once, unless replace_all."""
        if not old_text:
            raise ToolError("old_text is empty. To create or extend a file, use write_file.")
        async with self._lock_for_writing(path) as resolved:
            edited = version_of(await in_thread(resolved.lstat))
            content, count = await in_thread(_apply_edit, resolved, old_text, clean(new_text), replace_all)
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
        """Find lines that match a regular expression (any case if all lower case), in files that match glob."""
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


def _is_pdf(file: BinaryIO) -> bool:
    return os.pread(file.fileno(), 5, 0) == b"%PDF-"


def _bytes_to_append(resolved: Path, content: str) -> bytes | None:
    """Return the content in the file's own encoding and line ending, or None if there is no such file yet."""
    try:
        file = open_file(resolved)
    except FileNotFoundError:
        return None
    with file:
        encoding = _text_encoding(file, resolved)
        return _encode(_with_endings_of(file.read(65536).decode(encoding, "replace"), content), encoding, resolved)


def _apply_edit(resolved: Path, old: str, new: str, replace_all: bool) -> tuple[bytes, int]:
    """Return the file's new content and the number of replacements, without writing anything."""
    with open_file(resolved) as file:
        if os.fstat(file.fileno()).st_size > MAX_EDIT:
            raise ToolError(f"{resolved.name} is over {MAX_EDIT >> 20} MB, too large to edit.")
        encoding = _text_encoding(file, resolved)
        text = file.read().decode(encoding, "surrogateescape")
    if _with_endings_of(text, old) in text:
        old, new = _with_endings_of(text, old), _with_endings_of(text, new)
    count = text.count(old)
    if count == 0:
        raise ToolError(
            f"old_text is not in {resolved.name}. Read the file and copy the text exactly, with its spaces."
        )
    if count > 1 and not replace_all:
        raise ToolError(f"old_text occurs {count} times. Include more of the text around it, or set replace_all.")
    if len(text) + count * (len(new) - len(old)) > 2 * MAX_EDIT:
        raise ToolError(f"This edit would make {resolved.name} larger than {MAX_EDIT >> 19} MB.")
    return _encode(text.replace(old, new), encoding, resolved), count


def _text_encoding(file: BinaryIO, resolved: Path) -> str:
    if encoding := encoding_of(file):
        return encoding
    raise ToolError(f"{resolved.name} is a binary file, which text would damage.")


def _with_endings_of(existing: str, text: str) -> str:
    """Give the text the line endings of `existing`. The model reads and writes only line feeds."""
    return text.replace("\r\n", "\n").replace("\n", "\r\n") if existing.partition("\n")[0].endswith("\r") else text


def _encode(text: str, encoding: str, resolved: Path) -> bytes:
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        missing = error.object[error.start]
        raise ToolError(f"{resolved.name} is in {encoding}, which has no {missing!r}. Do without it.") from None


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
    except UnicodeError:
        raise ToolError(f"{path!r} has characters that cannot be read or stored.") from None
    except OSError as error:
        cause = "it is a link that loops or has just changed" if error.errno == errno.ELOOP else error.strerror
        raise ToolError(f"Cannot use {path}: {cause}.") from None
