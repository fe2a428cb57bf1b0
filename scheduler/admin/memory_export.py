"""Notes and state as Markdown files: one to a file, with the title and the thread in the front matter."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import yaml

from ...agents.memory.scopes import notebook
from ...state.common.batching import batched
from ...state.common.secrets import Secrets
from ...state.common.text import front_matter
from ...state.db.store import Store
from ...state.db.transaction import RefusedError, Tx
from ...state.memory import notes
from ...state.memory.collections import Chunk, Collection
from ...state.queue.inbox import MAIN_THREAD
from ..home.text_files import read_text
from ..home.yaml_text import parse_yaml
from ..reports import UsageError
from . import memory

if TYPE_CHECKING:
    from ...agents.definition import Agent

_HEADING = re.compile(r"\s*# +(.+)\n?")
_NOTES_AT_ONCE = 50


class NoteFile(NamedTuple):
    title: str
    text: str
    thread: str | None


def value_of(typed: str) -> Any:
    """JSON; or, if it does not set out to be JSON, text."""
    try:
        return json.loads(typed, parse_constant=str)
    except (ValueError, RecursionError) as error:
        if typed.lstrip().startswith(("{", "[", '"')):
            raise UsageError(f"the value is not valid JSON: {error}") from None
        return typed


def export(folder: Path, sheets: Iterable[NoteFile]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; export into a new folder, so that nothing is overwritten")
    uses: dict[str, int] = {}
    for title, text, thread in sheets:
        stem = "-".join(re.findall(r"\w+", notes.key_of(title)))[:50] or "note"
        uses[stem] = uses.get(stem, 0) + 1
        keys = {"title": title} | ({"thread": thread} if thread else {})
        front = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, default_style='"')
        front = re.sub(r'(?m)^"(title|thread)":', r"\1:", front)
        name = f"{stem}.md" if uses[stem] == 1 else f"{stem}.{uses[stem]}.md"
        (folder / name).write_text(f"---\n{front}---\n{text}\n", encoding="utf-8")
    return sum(uses.values())


async def import_notes(store: Store, secrets: Secrets, agent: "Agent", path: Path, thread: str | None) -> int:
    """Every file is checked before any note is written."""
    drafts: list[tuple[Collection, Chunk]] = []
    origins: dict[tuple[Collection, str], Path] = {}
    for file, sheet in _read_all(path):
        book = notebook(agent, secrets.scrub(thread or sheet.thread or MAIN_THREAD))
        try:
            note = notes.draft(secrets.scrub(sheet.title), secrets.scrub(sheet.text))
        except RefusedError as error:
            raise UsageError(f"{file}: {error}") from None
        _claim(origins, (book, notes.key_of(note.title)), file)
        drafts.append((book, note))
    for batch in batched(drafts, _NOTES_AT_ONCE):
        await store.try_write(_write_notes, batch)
    return len(drafts)


async def import_state(store: Store, secrets: Secrets, agent: str, path: Path, thread: str | None) -> int:
    threads: dict[str, dict[str, Any]] = {}
    origins: dict[tuple[str, str], Path] = {}
    for file, sheet in _read_all(path):
        into = thread or sheet.thread or MAIN_THREAD
        _claim(origins, (into, sheet.title), file)
        try:
            threads.setdefault(into, {})[sheet.title] = value_of(sheet.text)
        except UsageError as error:
            raise UsageError(f"{file}: {error}") from None
    await store.try_write(_write_state, secrets, agent, threads)
    return len(origins)


def _write_notes(tx: Tx, drafts: list[tuple[Collection, Chunk]]) -> None:
    for book, note in drafts:
        notes.write(tx, book, note)


def _write_state(tx: Tx, secrets: Secrets, agent: str, threads: dict[str, dict[str, Any]]) -> None:
    for thread, values in threads.items():
        memory.set_state(tx, secrets, agent, values, thread=thread)


def _claim(origins: dict[Any, Path], place: tuple[Any, str], file: Path) -> None:
    if origins.setdefault(place, file) != file:
        raise UsageError(f"{origins[place]} and {file} both have the title {place[1]!r}; give one another `title:`")


def _read_all(path: Path) -> list[tuple[Path, NoteFile]]:
    files = [path]
    if path.is_dir():
        found = (file for file in sorted(path.rglob("*")) if file.suffix.lower() in (".md", ".markdown"))
        files = [file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts)]
    if not files:
        raise UsageError(f"{path} holds no Markdown files")
    return [(file, _read(file)) for file in files]


def _read(file: Path) -> NoteFile:
    """The title is that of the front matter, else the heading that the file begins with, else the file's name."""
    text, keys = read_text(Path(), str(file)), {}
    if front := front_matter(text):
        data = parse_yaml(front.keys, str(file), front.line).data
        if isinstance(data, dict):
            text = text[front.end :]
            keys = {key.lower(): str(value) for key, value in data.items() if value is not None}
    title = keys.get("title")
    if title is None and (heading := _HEADING.match(text)):
        title, text = heading[1], text[heading.end() :]
    return NoteFile(title or file.stem, text.strip(), keys.get("thread"))
