"""Copying the `files` of a `finish` call from the workspace to the database, without known secrets."""

import email
import gzip
import hashlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath

from ...state.common import media
from ...state.common.blocking import in_thread
from ...state.common.formatting import spell_size
from ...state.queue import run_files
from ...state.queue.run_files import RunFile
from ..documents.reader import read_document
from ..documents.types import DocumentError, Options
from ..tools.base import ToolError
from ..tools.files.access import Workspace, open_file
from ..tools.finish import can_have_files
from .stretch import Stretch

MAX_FILE = 25_000_000
MAX_TOTAL = 50_000_000
MAX_UNPACKED = 200_000_000
"""How many bytes of an archive or an office file are searched for secrets."""
_MAX_NAME_BYTES = 200
_MAX_NESTING = 3
_UNSAFE_IN_NAMES = frozenset('\\/:*?"<>|')


async def keep(stretch: Stretch, call: str, paths: list[str]) -> list[RunFile]:
    """Add the files to the next commit, unless an earlier stretch has kept them. Raise `ToolError` if one is unfit."""
    if kept := await stretch.runtime.store.read(run_files.of_call, stretch.run.number, call):
        return kept
    agent = stretch.refresh_agent()
    if not can_have_files(agent.config.tools):
        raise ToolError("Not finished: the owner has taken your file tools away. Finish without files.")
    try:
        located = await in_thread(_locate, Workspace(agent.confinement), paths)
        if not stretch.executor.is_real:  # Its writes were only pretended, so the files are missing or stale.
            return []
        read = await in_thread(_read_all, stretch, call, located)
    except ToolError as error:
        raise ToolError(f"Not finished: {error}") from None
    for file, content in read:
        stretch.recorder.stage(run_files.save, stretch.run.number, file, content)
    return [file for file, _ in read]


def _locate(workspace: Workspace, paths: list[str]) -> dict[Path, str]:
    """Return each real path once, with the path by which the model first named it."""
    located: dict[Path, str] = {}
    for path in paths:
        located.setdefault(workspace.to_read(path), path)
    return located


def _read_all(stretch: Stretch, call: str, located: dict[Path, str]) -> list[tuple[RunFile, bytes]]:
    def scrub(content: bytes) -> bytes:
        return stretch.own_secrets.scrub_bytes(stretch.runtime.secrets.scrub_bytes(content))

    read: list[tuple[RunFile, bytes]] = []
    for resolved, given in located.items():
        path = stretch.scrub(given)
        content = _without_secrets(path, _read(resolved, path), scrub)
        if len(content) + sum(file.size for file, _ in read) > MAX_TOTAL:
            raise ToolError(f"with {path} the files are larger than {spell_size(MAX_TOTAL)} together. Hand in fewer.")
        name = _free_name(path, {file.name.casefold() for file, _ in read})
        digest = hashlib.sha256(content).hexdigest()
        read.append(
            (RunFile(call=call, position=len(read), name=name, path=path, size=len(content), sha256=digest), content)
        )
    return read


def _read(resolved: Path, path: str) -> bytes:
    try:
        with open_file(resolved) as file:
            content = file.read(MAX_FILE + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise ToolError(f"there is no file {path} in the workspace. Write it first, or leave it out.") from None
    except OSError as error:
        raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_FILE:
        raise ToolError(f"{path} is larger than {spell_size(MAX_FILE)}. Leave it out, and say where it is.")
    return content


def _without_secrets(path: str, content: bytes, scrub: Callable[[bytes], bytes]) -> bytes:
    """Redact a text. Redacting would damage any other file, so one that holds a secret is refused."""
    if b"\0" not in content and not media.attachable(content):
        content = scrub(content)
        if not media.MAIL_HEADERS.match(content):  # A mail's parts are encoded.
            return content
    for layer in _Unpacker().layers(content):
        narrow = layer.replace(b"\0", b"")  # This finds a secret in UTF-16 too.
        if scrub(narrow) != narrow:
            raise ToolError(f"{path} holds a secret, which may not leave the workspace. Make it anew without that.")
    return content


class _Unpacker:
    """Opens PDF, mail, gzip and ZIP, which office files are too, until `MAX_UNPACKED` bytes have come out."""

    def __init__(self) -> None:
        self._left = MAX_UNPACKED

    def layers(self, content: bytes, depth: int = 0) -> Iterator[bytes]:
        yield content
        if depth == _MAX_NESTING:
            return
        # A damaged or encrypted file is the agent's own business, and is kept as it is.
        with suppress(DocumentError, zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError):
            if content.startswith(b"\x1f\x8b"):
                yield from self._inside(gzip.GzipFile(fileobj=io.BytesIO(content)).read, depth)
            elif media.attachable(content) == "application/pdf":
                yield read_document(content, "file.pdf", options=Options(pictures=False)).text(MAX_TOTAL).encode()
            elif content.startswith(b"PK"):
                archive = zipfile.ZipFile(io.BytesIO(content))
                for member in archive.infolist():
                    yield from self._inside(archive.open(member).read, depth)
            elif media.MAIL_HEADERS.match(content):
                for part in email.message_from_bytes(content).walk():
                    if isinstance(payload := part.get_payload(decode=True), bytes):
                        yield from self._inside(io.BytesIO(payload).read, depth)

    def _inside(self, read: Callable[[int], bytes], depth: int) -> Iterator[bytes]:
        content = read(min(self._left, MAX_TOTAL))
        self._left -= len(content)
        yield from self.layers(content, depth + 1)


def _free_name(path: str, taken: set[str]) -> str:
    """Return a name that is safe on any system, hides no file, and is not taken: a second `a.csv` is `a (2).csv`."""
    name = "".join(c if c.isprintable() and c not in _UNSAFE_IN_NAMES else "_" for c in PurePosixPath(path).name)
    base = PurePosixPath(name.strip(" .").lstrip("-") or "file")
    suffix = base.suffix if len(base.suffix) <= 10 else ""
    stem = base.name.removesuffix(suffix).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    names = (f"{stem} ({number}){suffix}" if number > 1 else stem + suffix for number in count(1))
    return next(name for name in names if name.casefold() not in taken)
