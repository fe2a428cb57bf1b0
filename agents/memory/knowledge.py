"""A `knowledge` folder as a source of passages."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ...state.common.secrets import Secrets
from ...state.common.text import clean
from ...state.memory.collections import Chunk, Collection
from ..definition import Agent
from ..sandbox.paths import real_path
from ..tools.base import ToolError
from ..tools.files.access import list_entries, open_file
from ..tools.files.text import as_text, pdf_lines
from ..tools.http.html import html_to_text
from .chunking import PASSAGE, sections, split_text

MAX_TEXT = 10 * 2**20
MAX_FILES = 100_000
MAX_HEADING = 100
_SKIPPED = ("node_modules", "__pycache__")


def stamp_of(status: os.stat_result) -> str:
    # Unlike the time of modification, a copy cannot preserve the time of change.
    return f"{status.st_size}:{status.st_ctime_ns}"


class Folder:
    def __init__(self, agent: Agent, book: Collection, secrets: Secrets) -> None:
        self.book = book
        self._agent = agent
        self._secrets = secrets
        self._typed = agent.home / Path(book.owner).expanduser()

    def scan(self) -> dict[str, str]:
        root, stamps = self._root(), {}
        if root.is_file():
            return {"": stamp_of(root.stat())}
        if not root.exists():
            return {}
        for path, status in self._files(root):
            if len(stamps) == MAX_FILES:
                raise OSError(f"it holds more than {MAX_FILES:,} files")
            if (key := str(path.relative_to(root))) == clean(key):
                stamps[key] = stamp_of(status)
        return stamps

    def read(self, key: str) -> list[Chunk]:
        source = " ".join(os.path.normpath(os.path.join(self.book.owner, key)).split())
        return [
            Chunk.of(f"{source} ({heading[:MAX_HEADING]})" if heading else source, piece)
            for heading, body in sections(self._secrets.scrub(_text_of(self._root() / key)))
            for piece in list(split_text(body, PASSAGE)) or filter(None, [heading])
        ]

    def _root(self) -> Path:
        """Inside a workspace, an agent could have replaced the folder with a link."""
        root, home = real_path(self._typed), self._agent.home
        workspaces = [self._agent.workspace, *self._agent.other_workspaces]
        if self._typed.is_relative_to(home / "work"):
            workspaces.append(home.joinpath(*self._typed.relative_to(home).parts[:2]))
        if any(self._typed.is_relative_to(each) and not root.is_relative_to(real_path(each)) for each in workspaces):
            raise PermissionError("it is a link that leads out of a workspace")
        return root

    def _files(self, root: Path) -> Iterator[tuple[Path, os.stat_result]]:
        """No link is followed, and what the home keeps from agents is passed over."""
        private = {real_path(self._agent.home / part) for part in ("state", "work", "wakeful.toml")}
        pending = [root]
        while pending:
            folder = pending.pop()
            try:
                found = list_entries(folder)
            except (PermissionError, FileNotFoundError):
                if folder == root:
                    raise
                continue
            for name, status in found:
                if name.startswith(".") or name in _SKIPPED or (path := folder / name) in private:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    pending.append(path)
                elif stat.S_ISREG(status.st_mode):
                    yield path, status


def _text_of(path: Path) -> str:
    """Empty for a binary file."""
    with open_file(path) as file:
        if os.pread(file.fileno(), 5, 0) == b"%PDF-":
            return "".join(line for _, line in pdf_lines(file))
        stream = as_text(file)
        text = stream.read(MAX_TEXT + 1) if stream else ""
    if len(text) > MAX_TEXT:
        raise ToolError(f"it holds more than {MAX_TEXT >> 20} MB of text")
    return html_to_text(text, "") if path.suffix.lower() in (".html", ".htm") else text
