import asyncio
import subprocess
import sys
import textwrap
import threading
from datetime import date
from typing import Annotated

import httpx
import pytest
from pydantic import BaseModel, Field

from support.tool_calls import call
from wakeful.agents import Context, ToolError, tool
from wakeful.agents.tools.base import UnknownOutcomeError
from wakeful.agents.tools.python.functions import as_tool, load_tools


class Line(BaseModel):
    title: str


def write(folder, **files):
    for name, source in files.items():
        (folder / f"{name}.py").write_text("from wakeful.agents import Context, tool\n" + textwrap.dedent(source))
    return load_tools(folder)


async def test_signature_gives_schema_and_values():
    def book(ctx: Context, line: Line, day: date, json: Annotated[int, Field(description="Copies")] = 1, _id: str = ""):
        """Books a line."""
        return {"title": line.title, "day": day, "copies": json, "id": _id, "key": ctx.idempotency_key}

    made = as_tool(book, effect="read")
    assert made.description == "Books a line."
    assert made.parameters["required"] == ["line", "day"]
    assert made.parameters["properties"]["json"] == {"default": 1, "description": "Copies", "type": "integer"}
    assert made.parameters["$defs"]["Line"]["properties"] == {"title": {"type": "string"}}
    result = await call(made, line={"title": "é"}, day="2027-01-02", json=None, _id=7)
    assert result == '{"title":"é","day":"2027-01-02","copies":1,"id":"7","key":"key-1"}'
    with pytest.raises(ToolError, match=r"line\.title: Field required.*ctx: Extra.*takes: line, day, json, _id"):
        made.validate({"line": {}, "day": "2027-01-02", "ctx": 1})


def test_a_decorated_function_is_still_itself():
    assert tool(lambda: 1)() == tool(effect="read")(lambda: 1)() == 1


def test_the_import_is_light_and_a_hung_tool_does_not_hold_the_exit():
    script = """
        import sys, wakeful.agents
        assert not {"pydantic", "httpx", "mcp", "asyncio"} & set(sys.modules)
        import asyncio, threading
        from wakeful.state.common.blocking import in_thread
        async def main():
            await asyncio.wait([asyncio.ensure_future(in_thread(threading.Event().wait))], timeout=0.05)
        asyncio.run(main())
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=60)


async def test_blocking_tools_never_queue_behind_each_other():
    everyone = threading.Barrier(100, timeout=30)
    made = as_tool(lambda: everyone.wait(), effect="read", name="meet")
    assert sorted(map(int, await asyncio.gather(*(call(made) for _ in range(100))))) == list(range(100))


async def test_a_coroutine_that_blocks_stalls_neither_the_daemon_nor_its_neighbour(tmp_path):
    source = """
        import threading
        gate = threading.Event()
        @tool
        async def stuck(): return gate.wait(30)
        @tool
        async def release(): gate.set()
    """
    tools, _ = write(tmp_path, pair=source)
    assert await asyncio.gather(call(tools["stuck"]), call(tools["release"])) == ["true", "null"]


async def test_a_cancel_reaches_the_coroutine(tmp_path):
    source = """
        import asyncio
        started, ended = asyncio.Event(), asyncio.Event()
        @tool
        async def wait():
            started.set()
            try: await asyncio.sleep(100)
            finally: ended.set()
        @tool
        async def reached(end: bool): return await (ended if end else started).wait()
    """
    tools, _ = write(tmp_path, waiting=source)
    waiting = asyncio.create_task(call(tools["wait"]))
    await call(tools["reached"], end=False)
    waiting.cancel()
    assert await asyncio.wait_for(call(tools["reached"], end=True), 30) == "true"


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize("error", ["SystemExit(3)", "KeyboardInterrupt", "StopIteration"])
async def test_system_exit_is_only_an_error(tmp_path, kind, error):
    tools, _ = write(tmp_path, leaving=f"@tool\n{kind} leave(): raise {error}")
    with pytest.raises(RuntimeError):
        await call(tools["leave"])


@pytest.mark.parametrize(
    ("error", "effect", "unknown"),
    [
        (TimeoutError(), "unsafe", True),
        (BrokenPipeError(), "unsafe", True),
        (httpx.ReadError("x"), "unsafe", True),
        (subprocess.TimeoutExpired("x", 1), "unsafe", True),
        (httpx.ConnectError("x"), "unsafe", False),
        (ValueError(), "unsafe", False),
        (TimeoutError(), "read", False),
    ],
)
async def test_a_broken_connection_is_an_unknown_outcome(error, effect, unknown):
    def send():
        raise error

    with pytest.raises(UnknownOutcomeError if unknown else type(error)):
        await call(as_tool(send, effect=effect))


async def test_an_earlier_refusal_does_not_hide_a_later_timeout():
    def send():
        try:
            raise ConnectionRefusedError
        except OSError:
            raise TimeoutError  # noqa: B904

    with pytest.raises(UnknownOutcomeError):
        await call(as_tool(send, effect="unsafe"))


async def test_siblings_are_shared_and_reloaded_and_leave_no_cache(tmp_path):
    main = """
        import shared_rates
        from .shared_rates import seen
        @tool(effect="read", timeout="2m", approve=True)
        def rate():
            import shared_rates as again
            return [again.RATE, seen is shared_rates.seen]
    """
    for rate in (1, 2):
        tools, problems = write(tmp_path, a=main, shared_rates=f"RATE = {rate}; seen = []", email="import email.utils")
        assert problems == []
        assert await call(tools["rate"]) == f"[{rate},true]"
    assert (tools["rate"].effect, tools["rate"].timeout, tools["rate"].approve) == ("read", 120, True)
    assert not list(tmp_path.rglob("__pycache__"))


def test_each_problem_has_its_file_and_line(tmp_path):
    tools, problems = write(
        tmp_path,
        a="@tool\ndef good(): ...\n@tool\ndef shell(): ...\n@tool\ndef star(*rest): ...",
        b="@tool\ndef good(): ...",
        c="\ndef (",
        d="import not_installed",
        e="@tool(effect='write')\ndef f(): ...",
        f="raise SystemExit",
        g="from a import good",
    )
    assert list(tools) == ["good"]
    expected = [
        ("a", 4, "built-in"),
        ("a", 6, "*rest"),
        ("b", 2, "a.py:2"),
        ("c", 3, "SyntaxError"),
        ("d", 2, "not_installed"),
        ("e", 2, "effect must be"),
        ("f", 2, "SystemExit"),
    ]
    for (file, line, cause), (name, number, words) in zip(problems, expected, strict=True):
        assert (file.stem, line) == (name, number)
        assert words in cause


def test_a_tool_cannot_stand_in_for_use_skill(tmp_path):
    (tmp_path / "mine.py").write_text("from wakeful.agents import tool\n@tool\ndef use_skill(name: str): ...\n")
    tools, [(_, _, cause)] = load_tools(tmp_path)
    assert not tools
    assert "'use_skill' is the name of a built-in tool" in cause
