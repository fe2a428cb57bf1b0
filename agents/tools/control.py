"""Tools that make a run wait: `sleep`, `ask` and sub-agents. Each is called again when the wait is over."""

import re
from functools import cache
from typing import Annotated

from pydantic import Field

from .base import Context, Tool
from .python.functions import as_tool

MAX_SLEEP = 366 * 86400


async def sleep(ctx: Context, seconds: Annotated[float, Field(ge=0, le=MAX_SLEEP)]) -> str:
    """Go dormant for this long, at no cost, and then go on."""
    return ctx.harness.sleep(seconds)


async def ask(ctx: Context, question: str) -> str:
    """Ask the owner, and wait for the answer. That can take days."""
    return ctx.harness.ask(question)


@cache
def tools() -> list[Tool]:
    return [as_tool(sleep, effect="idempotent"), as_tool(ask, effect="idempotent")]


def subagent_tool(name: str, description: str) -> Tool:
    async def delegate(ctx: Context, task: str) -> str:
        return ctx.harness.delegate(name, task)

    delegate.__doc__ = (
        f"Have the agent {name} do a task, and get its result. It sees only the task. "
        f"Calls in one reply work side by side. {description}"
    ).strip()
    portable = re.sub(r"[^A-Za-z0-9_-]", "_", f"agent_{name}")[:64]
    return as_tool(delegate, effect="idempotent", group=f"agent:{name}", name=portable)
