import asyncio
import fcntl
import json
import os
import sys

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from wakeful.agents.models.catalog import Catalog
from wakeful.agents.models.client import Models
from wakeful.agents.models.config import ProviderConfig
from wakeful.agents.models.local.server import EmbeddedServer
from wakeful.agents.models.messages import ModelFaultError, ToolResult, UserMessage
from wakeful.state.common.secrets import Secrets

PARENT = """
import asyncio, sys
from wakeful.agents.models.local.server import EmbeddedServer
from wakeful.state.common.secrets import Secrets

async def main():
    server = EmbeddedServer("default", 512)
    starting = asyncio.create_task(server.url(Secrets({"WAKEFUL_MODEL_CACHE": sys.argv[1]})))
    while not server.process:
        await asyncio.sleep(0.01)
    print(flush=True)
    await starting

asyncio.run(main())
"""


def real(test):
    return pytest.mark.model(pytest.mark.timeout(1800)(test))


@pytest.fixture
def secrets():
    return Secrets(os.environ)


async def test_a_file_that_is_no_model(tmp_path):
    (tmp_path / "notes.gguf").write_text("Not a model.")
    models = Models(Catalog({}, {}, Secrets({}), tmp_path))
    with pytest.raises(ModelFaultError, match=r"notes\.gguf is not a GGUF file") as caught:
        await models.prepare("local:notes.gguf")
    assert caught.value.kind == "rejected"
    await models.close()


async def test_a_hub_file_is_downloaded_once(tmp_path, monkeypatch, capfd):
    content, downloads = b"GGUF, but damaged", []

    async def file(request):
        downloads.append(request.method == "GET")
        return web.Response(body=content, headers={"ETag": '"abc"', "X-Repo-Commit": "a" * 40})

    app = web.Application()
    app.router.add_get("/owner/repo/resolve/main/a.gguf", file)
    models = Models(Catalog({}, {}, Secrets({"WAKEFUL_MODEL_CACHE": str(tmp_path / "cache")}), tmp_path))
    async with TestServer(app) as hub:
        monkeypatch.setenv("HF_ENDPOINT", str(hub.make_url("")))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        for _ in range(2):
            with pytest.raises(ModelFaultError, match="did not start"):
                await models.prepare("local:owner/repo/a.gguf")
    await models.close()
    assert (tmp_path / "cache/owner/repo/a.gguf").read_bytes() == content and sum(downloads) == 1
    assert "Downloading owner/repo/a.gguf (0.0 GB" in capfd.readouterr().err


async def test_the_child_dies_with_a_killed_parent(tmp_path):
    pipe = asyncio.subprocess.PIPE
    # The lock keeps the child waiting to download.
    with (tmp_path / "download.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        parent = await asyncio.create_subprocess_exec(sys.executable, "-c", PARENT, tmp_path, stdout=pipe, stderr=pipe)
        await parent.stdout.readline()
        parent.kill()
        # The child shares this pipe, so it ends only when both are gone.
        assert await asyncio.wait_for(parent.stderr.read(), 20) == b""
        await parent.wait()


@real
async def test_the_default_model_calls_a_tool(chat, secrets):
    chat.models.catalog = Catalog({}, {}, secrets)
    reply = await chat.models.ask("local:default", chat.prefix, [UserMessage("What is the weather in Oslo?")], 100)
    assert [(made.name, json.loads(made.arguments)) for made in reply.calls] == [("lookup", {"city": "Oslo"})]
    assert reply.usage.input > 0 and reply.usage.nanos == 0
    with pytest.raises(ModelFaultError) as caught:
        await chat.models.ask("local:default", chat.prefix, [UserMessage("word " * 5000)], 100)
    assert caught.value.kind == "overflow"


@real
@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
async def test_an_independent_server_takes_each_protocol(chat, secrets, api):
    server = EmbeddedServer("default", 1024)
    try:
        provider = ProviderConfig(api=api, base_url=await server.url(secrets), api_key_env="KEY")
        chat.models.catalog = Catalog({"real": provider}, {}, Secrets({"KEY": server.key}))
        chat.prefix.settings = {
            "tool_choice": "required",
            "extra_body": {"temperature": 0, "parallel_tool_calls": False},
        }
        turns = [UserMessage("What is the weather in Oslo?")]
        reply = await chat.models.ask("real:model", chat.prefix, turns, 100)
        assert (reply.calls[0].name, json.loads(reply.calls[0].arguments)) == ("lookup", {"city": "Oslo"})
        turns += [reply, *(ToolResult(made, "Sunny.") for made in reply.calls)]
        again = await chat.models.ask("real:model", chat.prefix, turns, 3, on_text=chat.heard.append)
        assert again.usage.input > reply.usage.input and again.usage.output <= 3
    finally:
        await server.close()


@real
async def test_it_needs_its_key_and_comes_back_after_a_crash_or_an_idle_stop(secrets):
    server = EmbeddedServer("default", 512, idle_seconds=1)
    try:
        async with httpx.AsyncClient(trust_env=False) as http:
            for crash in (True, False, True):
                url = await server.url(secrets)
                process = server.process
                assert url.startswith("http://127.0.0.1:")
                assert (await http.post(f"{url}/chat/completions", json={})).status_code == 401
                if crash:
                    process.kill()
                await asyncio.wait_for(process.wait(), 10)
    finally:
        await server.close()
