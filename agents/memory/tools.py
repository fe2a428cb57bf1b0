"""The `memory` tools. Their docstrings are sent to the model with every request, so they are short."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from ...state.common.text import map_strings
from ...state.db.store import Store
from ...state.db.transaction import RefusedError
from ...state.memory import notes, thread_state
from ...state.rows import RunRow
from ..definition import Agent
from ..tools.base import Context, Harness, Tool, ToolError
from ..tools.python.functions import as_tool
from .scopes import notes_collections

Recall = Callable[[Agent, RunRow, str, int], Awaitable[str]]
"""The signature of `Memory.recall`."""


def stage_note(agent: Agent, harness: Harness, title: str, text: str) -> None:
    """Have the note written in the same transaction as the result of the current call."""
    with _refusal_as_tool_error():
        note = notes.draft(harness.scrub(title), harness.scrub(text))
    harness.stage(notes.replace, notes_collections(agent, harness.run.thread), note, harness.run.id)


def memory_tools(agent: Agent, store: Store, search: Recall) -> list[Tool]:
    async def remember(ctx: Context, title: str, text: str) -> str:
        """Save a note for later runs. The same title replaces it."""
        stage_note(agent, ctx.harness, title, text)
        return "Note saved."

    async def recall(ctx: Context, query: str) -> str:
        """Search your notes and documents."""
        harness = ctx.harness
        return await search(agent, harness.run, harness.scrub(query), harness.page_size) or "Nothing found."

    async def forget(ctx: Context, title: str) -> str:
        """Delete a note."""
        scope, title = notes_collections(agent, ctx.thread), ctx.harness.scrub(title)
        if not await store.read(notes.find, scope, title):
            raise ToolError(f"There is no note titled {title!r}. Find the title with recall.")
        ctx.harness.stage(notes.remove_from_all, scope, title, ctx.harness.run.id)
        return "Note deleted."

    async def set_state(ctx: Context, key: str, value: Any) -> str:
        """Set a small JSON value that every later run is shown. null removes it."""
        with _refusal_as_tool_error():
            key, encoded = thread_state.draft(ctx.harness.scrub(key), map_strings(ctx.harness.scrub, value))
            # A run's first prompt gives memory half of `page_size`, so a small context window lowers the limit.
            max_chars = min(thread_state.MAX_STATE, ctx.harness.page_size // 2)
            await store.read(thread_state.check_size, agent.name, ctx.thread, {key: encoded}, max_chars)
        ctx.harness.stage(thread_state.write, agent.name, ctx.thread, key, encoded, ctx.harness.run.id)
        return "State saved."

    return [
        as_tool(function, effect="read" if function is recall else "idempotent", group="memory")
        for function in (remember, recall, forget, set_state)
    ]


@contextlib.contextmanager
def _refusal_as_tool_error() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise ToolError(f"Not saved: {error}.") from None
