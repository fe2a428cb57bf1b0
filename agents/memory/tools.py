"""The `memory` tools. Their docstrings are what the model reads, in every call, so they are short."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from ...state.common.text import map_strings
from ...state.db.store import Store
from ...state.db.transaction import RefusedError
from ...state.memory import notes, thread_state
from ..definition import Agent
from ..tools.base import Context, Harness, Tool, ToolError
from ..tools.python.functions import as_tool
from .scopes import notebook

Recall = Callable[[Agent, str, str, int], Awaitable[str]]


def stage_note(agent: Agent, harness: Harness, title: str, text: str) -> None:
    with _for_the_model():
        note = notes.draft(harness.scrub(title), harness.scrub(text))
    harness.stage(notes.write, notebook(agent, harness.run.thread), note, harness.run.id)


def memory_tools(agent: Agent, store: Store, search: Recall) -> list[Tool]:
    async def remember(ctx: Context, title: str, text: str) -> str:
        """Save a note for later runs. The same title replaces it."""
        stage_note(agent, ctx.harness, title, text)
        return "Note saved."

    async def recall(ctx: Context, query: str) -> str:
        """Search your notes and documents."""
        return await search(agent, ctx.thread, ctx.harness.scrub(query), ctx.harness.page_size) or "Nothing found."

    async def forget(ctx: Context, title: str) -> str:
        """Delete a note."""
        book, title = notebook(agent, ctx.thread), ctx.harness.scrub(title)
        if not await store.read(notes.read, book, title):
            raise ToolError(f"There is no note titled {title!r}. Find the title with recall.")
        ctx.harness.stage(notes.remove, book, title, ctx.harness.run.id)
        return "Note deleted."

    async def set_state(ctx: Context, key: str, value: Any) -> str:
        """Set a small JSON value that every later run is shown. null removes it."""
        with _for_the_model():
            key, encoded = thread_state.draft(ctx.harness.scrub(key), map_strings(ctx.harness.scrub, value))
            # Half a page is what a wake has for memory, so a small window lowers the cap.
            room = min(thread_state.MAX_STATE, ctx.harness.page_size // 2)
            await store.read(thread_state.require_room, agent.name, ctx.thread, {key: encoded}, room)
        ctx.harness.stage(thread_state.write, agent.name, ctx.thread, key, encoded, ctx.harness.run.id)
        return "State saved."

    return [
        as_tool(function, effect="read" if function is recall else "idempotent", group="memory")
        for function in (remember, recall, forget, set_state)
    ]


@contextlib.contextmanager
def _for_the_model() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise ToolError(f"Not saved: {error}.") from None
