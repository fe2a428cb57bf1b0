"""The commands `wakeful notes` and `wakeful state`."""

import json
import sys
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .arguments import AgentArgument, LimitOption
from .common import CommandContext, HomeOption, JsonOption, fail, print_json, print_table, say, with_store

if TYPE_CHECKING:
    from ...agents.definition import Agent
    from ..admin.memory import NoteReport, StateReport
    from ..home.loader import Home

_ORIGIN_COLUMNS = ("time", "by", "thread")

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

    async def work(context: CommandContext) -> None:
        loaded, store = load_home(context.path, only=agent), context.store
        definition, secrets, zone = find_definition(loaded, agent).agent, loaded.secrets, context.settings.zone
        change = set_ and (set_[0], _text_or_stdin(set_[1]))
        if edit is not None:
            before = await store.try_read(memory.get_note, definition, edit, thread=thread)
            change = before["title"], _edit_in_editor(_note_text(before))
        if change:
            note = await store.try_write(memory.set_note, secrets, definition, *change, thread=thread)
            _print_result(note, "Saved.", as_json)
        elif remove is not None:
            note = await store.try_write(memory.remove_note, definition, remove, thread=thread)
            _print_result(note, "Removed.", as_json)
        elif show is not None:
            note = await store.try_read(memory.get_note, definition, show, thread=thread)
            _print_result(note, _note_text(note), as_json)
        elif import_:
            count = await memory_export.import_notes(store, secrets, definition, import_, thread)
            _print_count("imported", count, as_json)
        elif export:
            found = await store.try_read(memory.list_notes, definition, thread=thread)
            files = (memory_export.NoteFile(note["title"], _note_text(note), note["thread"]) for note in found)
            _print_count("exported", memory_export.export(export, files), as_json)
        elif history is not None:
            versions = await store.try_read(memory.note_history, definition, history, thread=thread, limit=limit)
            _print_notes(versions, zone, as_json)
        elif search is not None:
            _print_notes(await _search(context, loaded, definition, search, thread, limit), zone, as_json)
        else:
            found = await store.try_read(memory.list_notes, definition, thread=thread, limit=limit)
            _print_notes(found, zone, as_json)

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

    async def work(context: CommandContext) -> None:
        store, secrets, zone = context.store, context.secrets, context.settings.zone
        await store.try_read(check_agent, context.path, agent)
        if set_:
            values = {set_[0]: memory_export.parse_value(_text_or_stdin(set_[1]))}
            new_state = await store.try_write(memory.set_state, secrets, agent, values, thread=thread)
            _print_result(new_state, "Saved.", as_json)
        elif remove is not None:
            new_state = await store.try_write(memory.remove_state, agent, remove, thread=thread)
            _print_result(new_state, "Removed.", as_json)
        elif import_:
            count = await memory_export.import_state(store, secrets, agent, import_, thread)
            _print_count("imported", count, as_json)
        elif export:
            found = await store.try_read(memory.list_state, agent, thread=thread)
            files = (memory_export.NoteFile(item["key"], _value_text(item), item["thread"]) for item in found)
            _print_count("exported", memory_export.export(export, files), as_json)
        elif history is not None:
            _print_state(await store.try_read(memory.state_history, agent, history, thread=thread), zone, as_json)
        else:
            found = await store.try_read(memory.list_state, agent, thread=thread, containing=search or "")
            _print_state(found, zone, as_json)

    with_store(home, work)


async def _search(
    context: CommandContext, home: "Home", agent: "Agent", query: str, thread: str | None, limit: int
) -> "list[NoteReport]":
    from ...agents.accounts import Accounts
    from ...agents.memory.retrieval import Retriever
    from ..admin import memory

    result = await context.store.try_read(memory.text_search, agent, query, thread=thread)
    account = Accounts(context.store, home.settings.zone, home.settings.budget, {}).of(agent)
    retriever = Retriever(context.store, home.catalog, home.settings.memory)
    try:
        best = await retriever.top_chunks(result, home.secrets.scrub(query), min(limit, memory.MAX_MATCHES), account)
    finally:
        await retriever.close()
    return memory.note_reports(result.scope, best)


def _at_most_one(*options: object) -> None:
    if sum(option is not None for option in options) > 1:
        fail("give one action at a time; see --help")


def _text_or_stdin(text: str) -> str:
    return sys.stdin.read().removeprefix("\ufeff").strip() if text == "-" else text


def _edit_in_editor(text: str) -> str:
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


def _note_text(note: "NoteReport") -> str:
    return "(removed)" if note["text"] is None else note["text"]


def _value_text(item: "StateReport") -> str:
    return "(removed)" if item["value"] is None else json.dumps(item["value"], ensure_ascii=False)


def _print_result(report: object, message: str, as_json: bool) -> None:
    print_json(report) if as_json else say(message)


def _print_count(verb: str, count: int, as_json: bool) -> None:
    _print_result({verb: count}, f"{verb.capitalize()} {count:,}.", as_json)


def _print_notes(reports: "list[NoteReport]", zone: tzinfo, as_json: bool) -> None:
    rows = ((*_origin(note, zone), note["title"], _note_text(note)) for note in reports)
    print_json(reports) if as_json else print_table((*_ORIGIN_COLUMNS, "title", "text"), rows)


def _print_state(reports: "list[StateReport]", zone: tzinfo, as_json: bool) -> None:
    rows = ((*_origin(item, zone), item["key"], _value_text(item)) for item in reports)
    print_json(reports) if as_json else print_table((*_ORIGIN_COLUMNS, "key", "value"), rows)


def _origin(report: "NoteReport | StateReport", zone: tzinfo) -> tuple[str, str, str | None]:
    from .formatting import local_time

    return local_time(report["time"], zone), report["run_id"] or "owner", report["thread"]
