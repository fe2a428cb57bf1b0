"""The tools `sleep` and `ask`, which make a run wait. Each is called again when the wait is over."""

from functools import cache
from typing import Annotated

from pydantic import Field

from ..definition import Agent
from ..runtime import Runtime
from .base import Context, Tool
from .python.functions import as_tool

MAX_SLEEP = 366 * 86400


async def sleep(ctx: Context, seconds: Annotated[float, Field(ge=0, le=MAX_SLEEP)]) -> str:
    """Go dormant for this long, at no cost, and then go on."""
    return ctx.harness.sleep(seconds)


async def ask(ctx: Context, question: str) -> str:
    """Ask the owner, and wait for the answer. That can take days."""
    return ctx.harness.ask(question)


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    return _tools()


@cache
def _tools() -> list[Tool]:
    return [as_tool(sleep, effect="idempotent"), as_tool(ask, effect="idempotent")]
