import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import uvicorn
from mcp.server import MCPServer

from support import mcp_stand_in
from support.home import until
from support.office_files import image
from support.processes_alive import is_running
from support.tool_calls import call
from wakeful.agents import ToolError
from wakeful.agents.tools.base import UnknownOutcomeError
from wakeful.agents.tools.config import McpServerConfig
from wakeful.agents.tools.mcp.servers import McpServers
from wakeful.state.common.secrets import Secrets

STAND_IN = [sys.executable, "-S", mcp_stand_in.__file__]


@pytest.fixture
async def servers(tmp_path, store):
    servers = McpServers({}, Secrets({"PASS": "hunter2-hunter2"}), tmp_path, store)
    yield servers
    await servers.close()


def configure(servers, **settings):
    servers.configure({"s": McpServerConfig(**({} if "url" in settings else {"command": STAND_IN}) | settings)})


async def use(servers, name, **arguments):
    [tool] = await servers.pick(f"mcp:s:{name}")
    return await call(tool, **arguments)


async def test_all_pages_are_listed_and_only_the_owner_declares_effects(servers):
    configure(servers, read="p*", idempotent="echo")
    tools = await servers.pick("mcp:s")
    assert [(tool.name, tool.effect) for tool in tools[:3]] == [
        ("s_pid", "read"),
        ("s_echo", "idempotent"),
        ("s_fail", "unsafe"),
    ]
    assert len(tools) == 6
    assert all(re.fullmatch(r"[\w-]{1,64}", tool.name) and tool.group == "mcp:s" for tool in tools)
    for spec in ("mcp:s:echo", "mcp:s/echo", "mcp:s:s_echo"):
        assert await servers.pick(spec) == [tools[1]]
    with pytest.raises(ToolError, match="nearest: echo"):
        await servers.pick("mcp:s:eco")
    with pytest.raises(ToolError, match=r"no \[mcp.t\]"):
        await servers.pick("mcp:t")


async def test_calls_errors_and_the_environment(servers, monkeypatch):
    monkeypatch.setenv("DAEMON_ONLY", "private")
    configure(servers, env={"GIVEN": "PASS"})
    assert await use(servers, "echo", text="$GIVEN $DAEMON_ONLY") == "hunter2-hunter2 $DAEMON_ONLY"
    with pytest.raises(ToolError, match="no luck"):
        await use(servers, "fail", text="no luck")
    with pytest.raises(ToolError, match=r"\$\.text"):
        await use(servers, "echo", text=1)


@pytest.mark.parametrize(("name", "cause"), [("crash", r"lost \[secret PASS\]"), ("hang", "no answer within 1s")])
async def test_after_a_crash_or_a_hang_the_outcome_is_unknown_and_a_new_server_starts(servers, name, cause):
    configure(servers, timeout=1, env={"GIVEN": "PASS"})
    first = await use(servers, "pid")
    with pytest.raises(UnknownOutcomeError, match=cause):
        await use(servers, name)
    assert await use(servers, "pid") != first
    await until(lambda: not is_running(first))


async def test_a_crash_between_calls_costs_no_call(servers):
    configure(servers)
    first = await use(servers, "pid")
    os.kill(int(first), signal.SIGKILL)
    await until(lambda: not servers._current["s"].usable)
    assert await use(servers, "pid") != first


async def test_a_server_is_shared_and_stops_when_idle_changed_or_closed(servers):
    configure(servers, idle=0.2)
    [first] = set(await asyncio.gather(*(use(servers, "pid") for _ in range(10))))
    await until(lambda: not is_running(first))
    configure(servers)
    second = await use(servers, "pid")
    configure(servers, timeout=50)
    await until(lambda: not is_running(second))
    third = await use(servers, "pid")
    await servers.close()
    assert not is_running(third)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "no-such-program"}, "cannot start no-such-program"),
        ({"env": ["UNSET"]}, "UNSET is not set"),
        ({"command": "python work/a/server.py"}, "in a workspace"),
    ],
)
async def test_a_server_that_cannot_start_says_why(servers, settings, cause):
    configure(servers, **settings)
    with pytest.raises(ToolError, match=cause):
        await servers.pick("mcp:s")


@contextlib.asynccontextmanager
async def serving_http(port, tokens):
    server = MCPServer("sums")
    server.add_tool(lambda a, b: str(int(a) + int(b)), name="add")
    app = server.streamable_http_app()

    async def recording(scope, receive, send):
        tokens.update(value for name, value in scope.get("headers", ()) if name == b"authorization")
        await app(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(recording, port=port, log_level="error", timeout_graceful_shutdown=1))
    serving = asyncio.create_task(web.serve())
    await until(lambda: web.started)
    try:
        yield
    finally:
        web.should_exit = True
        await serving


async def test_over_http_with_a_token_and_across_a_restart(servers):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, tokens = probe.getsockname()[1], set()
    configure(servers, url=f"http://127.0.0.1:{port}/mcp", token_env="PASS")
    with pytest.raises(ToolError, match="cannot be reached"):
        await servers.pick("mcp:s")
    for _ in range(2):
        async with serving_http(port, tokens):
            assert await use(servers, "add", a="1", b="2") == "3"
        with pytest.raises(ToolError, match="nothing was done"):
            await use(servers, "add", a="1", b="2")
    assert tokens == {b"Bearer hunter2-hunter2"}


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_reference_servers(servers, tmp_path):
    # In an environment of their own, as owners run them.
    programs, repository = tmp_path / "venv" / "bin", str(tmp_path / "repository")
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "-q", "mcp-server-git", "mcp-server-time"], check=True)
    subprocess.run(["git", "init", "-q", repository], check=True)
    (tmp_path / "repository" / "new.txt").touch()
    servers.configure({name: McpServerConfig(command=[f"{programs}/mcp-server-{name}"]) for name in ("git", "time")})
    [status] = await servers.pick("mcp:git:git_status")
    assert status.name == "git_status"
    assert "new.txt" in await call(status, repo_path=repository)
    [convert] = await servers.pick("mcp:time/convert_time")
    assert "21:00" in await call(convert, source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    with pytest.raises(ToolError, match="Nowhere"):
        await call(convert, source_timezone="Nowhere", time="12:00", target_timezone="UTC")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_the_reference_servers_for_node(servers, tmp_path):
    names, programs = ("everything", "filesystem", "memory"), tmp_path / "node_modules" / ".bin"
    packages = [f"@modelcontextprotocol/server-{name}" for name in names]
    subprocess.run(["npm", "install", "--silent", "--prefix", tmp_path, *packages], check=True)
    commands = {name: [f"{programs}/mcp-server-{name}"] for name in names}
    commands["filesystem"].append(str(tmp_path))
    servers.configure({name: McpServerConfig(command=command) for name, command in commands.items()})
    everything, filesystem, memory = [await servers.offer(name) for name in names]
    (tmp_path / "a.png").write_bytes(image())
    assert (
        await call(filesystem.tools["read_media_file"], path=str(tmp_path / "a.png"))
        == "[image/png, attached as 1.png]"
    )
    assert (await call(memory.tools["read_graph"])).count("entities") == 1
    assert everything.instructions and "Report" in await call(everything.tools["simulate-research-query"], topic="tea")
