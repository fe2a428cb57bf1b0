import asyncio
import json

import pytest
import structlog
from typer.testing import CliRunner

from wakeful.scheduler.cli.app import app

TOOLS = '''
from pathlib import Path

@tool(effect="read")
def lookup(query: str) -> str:
    """Look it up."""
    return f"found {query}"

@tool
def send(to: str, ctx: Context) -> str:
    """Send it."""
    with open(Path(__file__).parent.parent / "sent.log", "a") as log:
        log.write(to + "\\n")
    return "sent"
'''


class Wakeful:
    """The command, run in a thread of the test's process."""

    def __init__(self, home):
        self._home = home

    async def __call__(self, *arguments, code=0, input=None):
        arguments = [*map(str, arguments), "--home", str(self._home.path)]
        result = await asyncio.to_thread(CliRunner().invoke, app, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    async def json(self, *arguments, **options):
        return json.loads((await self(*arguments, "--json", **options)).stdout)

    async def text(self, *arguments, **options):
        return (await self(*arguments, **options)).stdout

    async def error(self, *arguments, code=2):
        result = await self(*arguments, code=code)
        assert result.stdout == ""
        [line] = result.stderr.splitlines()
        return line


@pytest.fixture
def wakeful(home):
    """With the agent `a`, which has a tool that reads and one that appends to sent.log."""
    home.tools(TOOLS)
    home.agent(tools=["lookup", "send", "ask", "sleep", "schedule"])
    yield Wakeful(home)
    structlog.reset_defaults()
