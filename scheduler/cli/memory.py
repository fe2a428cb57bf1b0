"""`wakeful notes` and `wakeful state`."""

import json
import sys
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .arguments import AgentArgument, LimitOption
from .common import HomeOption, JsonOption, Opened, fail, print_json, print_table, say, with_store

if TYPE_CHECKING:
    from ...agents.definition import Agent
    from ..home.loader import Home

Reports = list[dict[str, Any]]

ThreadOption = Annotated[
    str | None, typer.Option("--thread", metavar="KEY", help="Default: all threads to list, the main one to change.")
]
ExportOption = Annotated[
    Path | None, typer.Option("--export", metavar="DIR", help="Write a Markdown file for each into a new folder.")
]
ImportOption = Annotated[
    Path | None, typer.Option("--import", metavar="PATH", help="Read a Markdown file, or a folder of them.")
]


def notes(
    agent: AgentArgument,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Those that match, the best first.")] = None,
    show: Annotated[str | None, typer.Option(metavar="TITLE", help="One note in full.")] = None,
    set_: Annotated[
        tuple[str, str] | None,
        typer.Option("--set", "--add", metavar="TITLE TEXT", help="Add or rewrite a note. A TEXT of - is read in."),
    ] = None,
    edit: Annotated[str | None, typer.Option(metavar="TITLE", help="Change a note in your editor.")] = None,
    remove: Annotated[str | None, typer.Option(metavar="TITLE", help="Remove a note; its history stays.")] = None,
    history: Annotated[str | None, typer.Option(metavar="TITLE", help="Every version of a note.")] = None,
    export: ExportOption = None,
    import_: ImportOption = None,
    thread: ThreadOption = None,
    limit: LimitOption = 1_000_000,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List, search and change an agent's notes."""
    from ..admin import memory, memory_export
    from ..home.loader import load_home
    from ..reports.lookup import find_definition

    _at_most_one(search, show, set_, edit, remove, history, export, import_)

    async def work(opened: Opened) -> None:
        loaded, store = load_home(opened.path, only=agent), opened.store
        whose, secrets, zone = find_definition(loaded, agent).agent, loaded.secrets, opened.settings.zone
        change = set_ and (set_[0], _typed(set_[1]))
        if edit is not None:
            before = await store.try_read(memory.note, whose, edit, thread=thread)
            change = before["title"], _edited(before["text"])
        if change:
            _done(await store.try_write(memory.set_note, secrets, whose, *change, thread=thread), "Saved.", as_json)
        elif remove is not None:
            _done(await store.try_write(memory.remove_note, whose, remove, thread=thread), "Removed.", as_json)
        elif show is not None:
            note = await store.try_read(memory.note, whose, show, thread=thread)
            _done(note, note["text"], as_json)
        elif import_:
            _counted("imported", await memory_export.import_notes(store, secrets, whose, import_, thread), as_json)
        elif export:
            found = await store.try_read(memory.list_notes, whose, thread=thread)
            sheets = (memory_export.NoteFile(note["title"], note["text"], note["thread"]) for note in found)
            _counted("exported", memory_export.export(export, sheets), as_json)
        elif history is not None:
            _print(await store.try_read(memory.note_history, whose, history, thread=thread, limit=limit), zone, as_json)
        elif search is not None:
            _print(await _search(opened, loaded, whose, search, thread, limit), zone, as_json)
        else:
            _print(await store.try_read(memory.list_notes, whose, thread=thread, limit=limit), zone, as_json)

    with_store(home, work)


def state(
    agent: AgentArgument,
    set_: Annotated[
        tuple[str, str] | None, typer.Option("--set", metavar="KEY VALUE", help="VALUE is JSON, or else text.")
    ] = None,
    remove: Annotated[str | None, typer.Option(metavar="KEY", help="Remove a value.")] = None,
    history: Annotated[str | None, typer.Option(metavar="KEY", help="The last versions of a value.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Those whose key or value holds this.")] = None,
    export: ExportOption = None,
    import_: ImportOption = None,
    thread: ThreadOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List and change the values that an agent is shown at every wake."""
    from ..admin import memory, memory_export
    from ..reports.lookup import check_agent

    _at_most_one(set_, remove, history, search, export, import_)

    async def work(opened: Opened) -> None:
        store, secrets, zone = opened.store, opened.secrets, opened.settings.zone
        await store.try_read(check_agent, opened.path, agent)
        if set_:
            values = {set_[0]: memory_export.value_of(_typed(set_[1]))}
            _done(await store.try_write(memory.set_state, secrets, agent, values, thread=thread), "Saved.", as_json)
        elif remove is not None:
            _done(await store.try_write(memory.remove_state, agent, remove, thread=thread), "Removed.", as_json)
        elif import_:
            _counted("imported", await memory_export.import_state(store, secrets, agent, import_, thread), as_json)
        elif export:
            found = await store.try_read(memory.list_state, agent, thread=thread)
            sheets = (memory_export.NoteFile(each["key"], _as_text(each), each["thread"]) for each in found)
            _counted("exported", memory_export.export(export, sheets), as_json)
        elif history is not None:
            _print(await store.try_read(memory.state_history, agent, history, thread=thread), zone, as_json)
        else:
            _print(await store.try_read(memory.list_state, agent, thread=thread, holding=search or ""), zone, as_json)

    with_store(home, work)


async def _search(opened: Opened, home: "Home", agent: "Agent", query: str, thread: str | None, limit: int) -> Reports:
    from ...agents.memory.retrieval import Retriever
    from ..admin import memory

    found = await opened.store.try_read(memory.find_notes, agent, query, thread=thread)
    retriever = Retriever(opened.store, home.catalog, home.settings.memory)
    try:
        best = await retriever.best(found, home.secrets.scrub(query), min(limit, memory.MAX_FOUND))
    finally:
        await retriever.close()
    return memory.note_reports(found.books, best)


def _at_most_one(*options: object) -> None:
    if sum(option is not None for option in options) > 1:
        fail("give one action at a time; see --help")


def _typed(text: str) -> str:
    return sys.stdin.read().removeprefix("\ufeff").strip() if text == "-" else text


def _edited(text: str) -> str:
    import os
    import subprocess
    import tempfile

    from ..home.text_files import read_text

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "note.md")
        file.write_text(text + "\n", encoding="utf-8")
        if subprocess.run(["sh", "-c", f'{editor} "$0"', file]).returncode:
            fail(f"{editor} failed, so the note stays as it was")
        return read_text(file.parent, file.name)


def _as_text(report: dict[str, Any]) -> str:
    if "text" in report:
        return "(removed)" if report["text"] is None else report["text"]
    return "(removed)" if report["value"] is None else json.dumps(report["value"], ensure_ascii=False)


def _done(report: Any, words: str, as_json: bool) -> None:
    print_json(report) if as_json else say(words)


def _counted(verb: str, count: int, as_json: bool) -> None:
    _done({verb: count}, f"{verb.capitalize()} {count:,}.", as_json)


def _print(reports: Reports, zone: tzinfo, as_json: bool) -> None:
    from .formatting import local

    if as_json:
        print_json(reports)
        return
    name, content = ("key", "value") if reports and "key" in reports[0] else ("title", "text")
    rows = (
        (local(each["time"], zone), each["run_id"] or "owner", each["thread"], each[name], _as_text(each))
        for each in reports
    )
    print_table(("time", "by", "thread", name, content), rows)
