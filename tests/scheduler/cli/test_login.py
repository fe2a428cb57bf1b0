import asyncio
import re
import subprocess

import httpx
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from support.home import WAKEFUL
from support.model_server import call, finish
from support.oauth_server import oauth_server
from support.postgres import free_port
from support.tool_calls import call as call_tool
from wakeful.agents.tools.config import McpServerConfig
from wakeful.agents.tools.mcp.servers import McpServers
from wakeful.state.common.secrets import Secrets


@pytest.fixture
async def provider(home):
    async with oauth_server() as provider:
        home.settings(tables=f'[mcp.s]\nurl = "{provider.url}"')
        home.agent(tools=["mcp:s"])
        yield provider


async def log_in(home, *, paste=False, port=None):
    """Play the owner, whose browser can reach the command's port unless they `paste`."""
    command = [*WAKEFUL, "--home", str(home.path), "login", "s", "--port", str(port or free_port())]
    stdin = subprocess.PIPE if paste else subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        directions = await process.stdout.readuntil(b"paste it here.")
        url = re.search(r"http\S+", directions.decode())[0]
        async with httpx.AsyncClient(trust_env=False) as browser:
            response = await browser.get(url, follow_redirects=not paste)
        if paste:
            process.stdin.write(f"\n{url}\n {response.headers['location']} \r\n".encode())
        output = await process.stdout.read()
        return await process.wait(), output.decode()
    finally:
        if process.returncode is None:
            process.kill()


async def whoami(home):
    home.model.script(call("s_whoami"), finish())
    run = await home.run()
    return run, home.model.requests[-1].results[0]


async def test_a_login_reaches_a_running_daemon_is_refreshed_and_is_never_shown(home, provider, wakeful):
    home.agent(tools=["mcp:s"])
    run, _ = await whoami(home)
    [warning] = await home.journal(run, "warning")
    assert run.status == "done" and "401" in warning.text and "`wakeful login s`" in warning.text

    code, output = await log_in(home, paste=True)
    assert code == 0 and "That is not it" in output and "has 1 tool" in output
    assert (await whoami(home))[1] == "you are [secret mcp.s]"

    provider.access.clear()
    await home.restart()
    run, result = await whoami(home)
    assert (result, provider.refreshes) == ("you are [secret mcp.s]", 1)
    shown = output + repr(await home.journal(run)) + repr([request.raw for request in home.model.requests])
    assert not any(token in shown for token in provider.issued)
    assert all(file.stat().st_mode & 0o077 == 0 for file in (home.path / "state").glob("wakeful.db*"))

    provider.access.clear()
    provider.refresh.clear()
    run, result = await whoami(home)
    assert "`wakeful login s`" in result and "`wakeful login s`" in (await home.journal(run, "warning"))[0].text


async def test_nodes_share_a_login_and_one_of_them_refreshes_it(home, provider, wakeful):
    assert (await log_in(home))[0] == 0
    await home.start()
    nodes = [McpServers({"s": McpServerConfig(url=provider.url)}, Secrets({}), home.path, home.store) for _ in range(3)]
    tools = [(await node.pick("mcp:s"))[0] for node in nodes]
    provider.access.clear()
    assert len(set(await asyncio.gather(*map(call_tool, tools)))) == provider.refreshes == 1
    await wakeful("login", "s", "--forget")
    assert not provider.access
    await asyncio.gather(*(node.close() for node in nodes))


async def test_a_login_that_is_declined_says_so(home, provider):
    provider.denies = True
    code, output = await log_in(home)
    assert code == 1 and "Not signed in to s" in output and "access_denied" in output


async def test_a_service_that_registers_no_clients_takes_the_owners(home, wakeful):
    async with oauth_server(registers=False) as provider:
        table, port = f'[mcp.s]\nurl = "{provider.url}"\n', free_port()
        home.settings(tables=table)
        advice = await wakeful.error("login", "s", "--port", port, code=1)
        provider.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            client_secret="the-clients-own",
            token_endpoint_auth_method="client_secret_post",
            redirect_uris=[re.search(r"address (\S+),", advice)[1]],
        )
        home.write(".env", "MINE=the-clients-own\n")
        home.settings(tables=table + re.search("oauth = .*", advice)[0].replace("…", "mine", 1).replace("…", "MINE"))
        assert (await log_in(home, port=port))[0] == 0


async def test_only_a_url_without_a_token_has_a_login(home, wakeful):
    home.settings(tables='[mcp.git]\ncommand = "git"\n[mcp.keyed]\nurl = "http://127.0.0.1:9"\ntoken_env = "KEY"')
    assert "did you mean 'git'" in await wakeful.error("login", "gitt")
    assert "is a command" in await wakeful.error("login", "git")
    assert "token of its own" in await wakeful.error("login", "keyed")
