"""Reading the files of a `knowledge` folder as chunks, for the indexer."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

import structlog

from ...state.common.secrets import Secrets
from ...state.common.text import clean
from ...state.memory.collections import Chunk, Collection
from ..definition import Agent
from ..documents.reader import read_document
from ..documents.types import BinaryError, DocumentError, Options
from ..sandbox.paths import real_path
from ..tools.base import ToolError
from ..tools.files.access import list_entries, open_file
from ..tools.reading import Scrub, scrubber_for
from .chunking import CHUNK_CHARS, sections, split_text

MAX_TEXT = 10 * 2**20
MAX_FILES = 100_000
MAX_HEADING = 100
_SKIPPED = ("node_modules", "__pycache__")
_READER_VERSION = 2
"""Raising it has every index read its files again. Passages that come out the same keep their embeddings."""

log = structlog.get_logger()


def file_fingerprint(status: os.stat_result) -> str:
    # This uses ctime, because a copy can preserve a file's mtime but not its ctime.
    return f"{status.st_size}:{status.st_ctime_ns}:{_READER_VERSION}"


class KnowledgeFolder:
    """The `DocumentSource` for one entry of `knowledge`, which may also be a single file."""

    def __init__(self, agent: Agent, collection: Collection, secrets: Secrets) -> None:
        self.collection = collection
        self._agent = agent
        self._secrets = secrets
        self._configured_path = agent.home / Path(collection.owner).expanduser()

    def scan(self) -> dict[str, str]:
        root, fingerprints = self._root(), {}
        if root.is_file():
            return {"": file_fingerprint(root.stat())}
        if not root.exists():
            return {}
        for path, status in self._files(root):
            if len(fingerprints) == MAX_FILES:
                raise OSError(f"it holds more than {MAX_FILES:,} files")
            if (key := str(path.relative_to(root))) == clean(key):
                fingerprints[key] = file_fingerprint(status)
        return fingerprints

    def read(self, key: str) -> list[Chunk]:
        source = " ".join(os.path.normpath(os.path.join(self.collection.owner, key)).split())
        return [
            Chunk.of(f"{source} ({heading[:MAX_HEADING]})" if heading else source, piece)
            for heading, body in sections(_text_of(self._root() / key, self._secrets.scrub))
            for piece in list(split_text(body, CHUNK_CHARS)) or filter(None, [heading])
        ]

    def _root(self) -> Path:
        """Resolve the folder's path. Refuse a link that leads out of a workspace, since an agent could have made it."""
        root, home = real_path(self._configured_path), self._agent.home
        workspaces = [self._agent.workspace, *self._agent.other_workspaces]
        if self._configured_path.is_relative_to(home / "work"):
            workspaces.append(home.joinpath(*self._configured_path.relative_to(home).parts[:2]))
        enclosing = (workspace for workspace in workspaces if self._configured_path.is_relative_to(workspace))
        if any(not root.is_relative_to(real_path(workspace)) for workspace in enclosing):
            raise PermissionError("it is a link that leads out of a workspace")
        return root

    def _files(self, root: Path) -> Iterator[tuple[Path, os.stat_result]]:
        """Yield the regular files under `root`, skipping links and the parts of the home that agents may not read."""
        private = {real_path(self._agent.home / part) for part in ("state", "work", "wakeful.toml")}
        pending = [root]
        while pending:
            folder = pending.pop()
            try:
                children = list_entries(folder)
            except (PermissionError, FileNotFoundError):
                if folder == root:
                    raise
                continue
            for name, status in children:
                if name.startswith(".") or name in _SKIPPED or (path := folder / name) in private:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    pending.append(path)
                elif stat.S_ISREG(status.st_mode):
                    yield path, status


def _text_of(path: Path, scrub: Scrub) -> str:
    try:
        with open_file(path) as file:
            document = read_document(file, path.name, options=Options(pictures=False))
            text = "" if document.kind == "image" else document.text(MAX_TEXT + 1)
    except BinaryError:
        return ""
    except DocumentError as error:
        raise ToolError(str(error)) from None
    if len(text) > MAX_TEXT:
        raise ToolError(f"it holds more than {MAX_TEXT >> 20} MB of text")
    if document.notes and document.kind != "html":
        log.info("a file is indexed with reservations", file=str(path), notes=scrub(" ".join(document.notes)))
    return scrubber_for(document, scrub)(text)
