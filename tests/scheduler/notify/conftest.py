import asyncio
import json
from collections import defaultdict
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from wakeful.scheduler.home.loader import load_home
from wakeful.scheduler.notify.sender import Sender

SETTINGS = """
model = "lab:small"
{}
[providers.lab]
api = "openai-chat"
base_url = "http://127.0.0.1:9/v1"
"""


class Receiver:
    """Keeps what is posted to /NAME/…, and answers with the name's `answers`, then 200."""

    def __init__(self):
        self.posts = defaultdict(list)
        self.answers = defaultdict(list)
        self.url = ""
        self.released = asyncio.Event()

    def got(self, name):
        return [json.loads(post.body) for post in self.posts[name]]

    def events(self, name):
        return [payload["event"] for payload in self.got(name)]

    async def handle(self, request):
        name = request.match_info["name"]
        self.posts[name].append(SimpleNamespace(headers=dict(request.headers), body=await request.read()))
        answer = self.answers[name].pop(0) if self.answers[name] else 200
        if answer == "hang":
            await self.released.wait()
            answer = 200
        return web.Response(status=answer) if isinstance(answer, int) else answer


@pytest.fixture
async def receiver():
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/{name}/{rest:.*}", receiver.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        receiver.url = f"http://127.0.0.1:{server.port}"
        yield receiver
        receiver.released.set()


@pytest.fixture
def load(tmp_path, receiver):
    """Writes a home with the agents a and b. The variables OPS and TEAM lead to the receiver's `ops` and `team`."""

    def load(settings='notify = [{url_env = "OPS"}]', a="notify: [{url_env: TEAM}]", **variables):
        variables = {name: f"{receiver.url}/{name.lower()}/private-path" for name in ("OPS", "TEAM")} | variables
        (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        (tmp_path / "wakeful.toml").write_text(SETTINGS.format(settings))
        (tmp_path / "agents").mkdir(exist_ok=True)
        (tmp_path / "agents/a.md").write_text(f"---\n{a}\n---\nWork.")
        (tmp_path / "agents/b.md").write_text("Work.")
        home = load_home(tmp_path)
        assert not home.problems
        return home

    return load


@pytest.fixture
async def sender(store, load):
    """Configured and not started: tests call `drain`."""
    sender = Sender(store, notifications_only=True)
    await sender.configure(load())
    yield sender
    await sender.close()
