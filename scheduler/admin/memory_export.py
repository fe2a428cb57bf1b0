"""Exporting and importing notes and state. Each is one Markdown file, with its title and thread in the front matter."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import yaml
from pydantic import JsonValue

from ...agents.memory.scopes import notes_collections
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
_NOTES_PER_TRANSACTION = 50

Destination = TypeVar("Destination", Collection, str)
"""Where an imported file goes: a collection for a note, or a thread for a value of state."""


class NoteFile(NamedTuple):
    """The content of one file. For a value of state, the title is its key and the text is its JSON."""

    title: str
    text: str
    thread: str | None


def parse_value(text: str) -> JsonValue:
    """Parse a value of state as JSON. If that fails it is a string, unless it begins with a bracket or a quote."""
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise UsageError(f"the value is not valid JSON: {error}") from None
        return text


def export(folder: Path, contents: Iterable[NoteFile]) -> int:
    """Write the files into a new or empty folder, and return how many there are."""
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; export into a new folder, so that nothing is overwritten")
    stem_counts: dict[str, int] = {}
    for title, text, thread in contents:
        stem = "-".join(re.findall(r"\w+", notes.key_of(title)))[:50] or "note"
        stem_counts[stem] = stem_counts.get(stem, 0) + 1
        keys = {"title": title} | ({"thread": thread} if thread else {})
        front = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, default_style='"')
        front = re.sub(r'(?m)^"(title|thread)":', r"\1:", front)
        name = f"{stem}.md" if stem_counts[stem] == 1 else f"{stem}.{stem_counts[stem]}.md"
        (folder / name).write_text(f"---\n{front}---\n{text}\n", encoding="utf-8")
    return sum(stem_counts.values())


async def import_notes(store: Store, secrets: Secrets, agent: "Agent", path: Path, thread: str | None) -> int:
    """Import a file or a folder, and return the count of notes. Every file is checked before any note is written."""
    drafts: list[tuple[list[Collection], Chunk]] = []
    origins: dict[tuple[Collection, str], Path] = {}
    for file, content in _read_all(path):
        scope = notes_collections(agent, secrets.scrub(thread or content.thread or MAIN_THREAD))
        try:
            note = notes.draft(secrets.scrub(content.title), secrets.scrub(content.text))
        except RefusedError as error:
            raise UsageError(f"{file}: {error}") from None
        _require_unique(origins, scope[0], notes.key_of(note.title), file)
        drafts.append((scope, note))
    for batch in batched(drafts, _NOTES_PER_TRANSACTION):
        await store.try_write(_write_notes, batch)
    return len(drafts)


async def import_state(store: Store, secrets: Secrets, agent: str, path: Path, thread: str | None) -> int:
    threads: dict[str, dict[str, JsonValue]] = {}
    origins: dict[tuple[str, str], Path] = {}
    for file, content in _read_all(path):
        into = thread or content.thread or MAIN_THREAD
        _require_unique(origins, into, content.title, file)
        try:
            threads.setdefault(into, {})[content.title] = parse_value(content.text)
        except UsageError as error:
            raise UsageError(f"{file}: {error}") from None
    await store.try_write(_write_state, secrets, agent, threads)
    return len(origins)


def _write_notes(tx: Tx, drafts: list[tuple[list[Collection], Chunk]]) -> None:
    for scope, note in drafts:
        notes.replace(tx, scope, note)


def _write_state(tx: Tx, secrets: Secrets, agent: str, threads: dict[str, dict[str, JsonValue]]) -> None:
    for thread, values in threads.items():
        memory.set_state(tx, secrets, agent, values, thread=thread)


def _require_unique(origins: dict[tuple[Destination, str], Path], into: Destination, title: str, file: Path) -> None:
    """Record in `origins` which file has this title, and refuse a second file with the same title and destination."""
    if (first := origins.setdefault((into, title), file)) != file:
        raise UsageError(f"{first} and {file} both have the title {title!r}; give one another `title:`")


def _read_all(path: Path) -> list[tuple[Path, NoteFile]]:
    files = [path]
    if path.is_dir():
        found = (file for file in sorted(path.rglob("*")) if file.suffix.lower() in (".md", ".markdown"))
        files = [file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts)]
    if not files:
        raise UsageError(f"{path} holds no Markdown files")
    return [(file, _read(file)) for file in files]


def _read(file: Path) -> NoteFile:
    """Parse a file. Its title comes from the front matter, else from its opening heading, else from its name."""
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
