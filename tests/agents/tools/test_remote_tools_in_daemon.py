"""`http` and MCP as a run meets them, against the test's own servers."""

import json
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from support import mcp_stand_in
from support.model_server import call, finish
from wakeful.state.queue import admin

TOKEN = "value-for-the-site-alone"


@pytest.fixture
async def site():
    async def echo(request):
        server.seen.append((request.method, request.headers.get("authorization"), await request.text()))
        return web.Response(text=f"you sent {request.headers.get('authorization')}")

    async with RawTestServer(echo) as server:
        server.seen = []
        yield server


@pytest.fixture
def mcp_home(home):
    home.settings(tables=f'[mcp.x]\ncommand = {json.dumps([sys.executable, mcp_stand_in.__file__])}\nread = ["pid"]')
    return home


async def decide(home, run, verdict):
    await home.store.write(admin.decide, run.id, verdict)
    return await home.settled(run.id)


async def test_reads_go_at_once_writes_wait_and_the_token_is_never_shown(home, model, site):
    home.write(".env", f"SITE_LOGIN={TOKEN}\n")
    home.agent(tools=["http"], approve=["http:write"], network=[{"host": "127.0.0.1", "token_env": "SITE_LOGIN"}])
    url = str(site.make_url("/"))
    writes = [call("http", url=url, method=method, body={"a": 1}) for method in ("post", "DELETE")]
    model.script(call("http", url=url), *writes, finish())
    run = await home.run()
    assert (run.reason, site.seen) == ("approval", [("GET", f"Bearer {TOKEN}", "")])
    run = await decide(home, await decide(home, run, "approved"), "denied")
    assert (run.status, site.seen[1:]) == ("done", [("POST", f"Bearer {TOKEN}", '{"a": 1}')])
    told = model.requests[-1].raw.decode()
    assert "you sent Bearer" in told and TOKEN not in told + repr(await home.journal(run)) + repr(run)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LocalHost"])
async def test_this_machine_listed_without_a_port_is_reached_on_any(home, model, site, host):
    home.agent(tools=["http"], network=[host])
    model.script(call("http", url=f"http://{host}:{site.port}/"), finish())
    await home.run()
    assert "you sent" in model.requests[-1].results[0]


async def test_a_whole_server_gives_all_its_tools(mcp_home, model):
    mcp_home.agent(tools=["mcp:x"])
    model.script(call("x_echo", text="hello"), call("x_fail", text="no good"), finish())
    run = await mcp_home.run()
    assert run.status == "done" and len(model.requests[0].tools) == len(mcp_stand_in.NAMES) + 1
    results = [(line.text, line.error) for line in await mcp_home.journal(run, "result")]
    assert results[:2] == [("hello", False), ("no good", True)]


async def test_a_single_tool_gives_no_other(mcp_home, model):
    mcp_home.agent(tools=["mcp:x:echo"])
    model.script(call("x_pid"), call("x_echo", text="hello"), finish())
    await mcp_home.run()
    refused, answered = model.requests[-1].results
    assert model.requests[0].tools == ["x_echo", "finish"] and "no tool" in refused and answered == "hello"


@pytest.mark.parametrize(
    ("entry", "held"),
    [("mcp:x", "x_pid"), ("mcp:x:echo", "x_echo"), ("mcp:x/ec*", "x_echo"), ("mcp:x:write", "x_echo")],
)
async def test_approve_holds_what_it_names_and_nothing_else(mcp_home, model, entry, held):
    mcp_home.agent(tools=["mcp:x"], approve=[entry])
    model.script(call("x_pid"), call("x_echo", text="hello"), finish())
    run = await mcp_home.run()
    assert run.reason == "approval" and run.detail.startswith(held)
    while run.status == "waiting":
        run = await decide(mcp_home, run, "approved")
    pid, echoed = model.requests[-1].results
    assert pid.isdigit() and echoed == "hello"


@pytest.mark.parametrize("entry", ["mcp:x:write", "mcp:x/write", "mcp:x:echo:write", "mcp:x/ech*"])
async def test_each_spelling_of_an_approval_guards_the_tool(mcp_home, model, entry):
    mcp_home.agent(tools=["mcp:x"], approve=[entry])
    model.script(call("x_pid"), call("x_echo", text="hello"))
    run = await mcp_home.run()
    assert (run.reason, run.steps) == ("approval", 2)


@pytest.mark.parametrize("tool", ["greet", "x_echo"])
async def test_an_approved_call_runs_while_another_server_is_down(home, model, tool):
    def servers(other):
        command = json.dumps([sys.executable, mcp_stand_in.__file__])
        home.settings(tables=f"[mcp.x]\ncommand = {command}\n[mcp.other]\ncommand = {other or command}")

    servers(None)
    home.tools('@tool\ndef greet(text: str) -> str:\n    "Greet."\n    return text')
    home.agent(tools=["mcp:other", "mcp:x", "greet"], approve=["greet", "mcp:x", "mcp:other:echo"])
    model.script(call(tool, text="hello"), finish())
    run = await home.run()
    servers('["false"]')
    await home.restart()
    assert (await decide(home, run, "approved")).status == "done"
    assert model.requests[-1].results == ["hello"]
