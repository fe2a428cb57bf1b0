import re
from dataclasses import dataclass

import httpx
import pytest

from wakeful.scheduler.home.loader import Home, load_home
from wakeful.scheduler.web.server import WebServer
from wakeful.state.db.store import Store
from wakeful.state.queue import definitions
from wakeful.triggers.roster import Roster
from wakeful.triggers.service import TriggerService
from wakeful.triggers.webhook.source import WebhookSource

SETTINGS = """
model = "lab:small"
listen = "127.0.0.1:0"
hooks_listen = "127.0.0.1:0"
timezone = "Europe/Berlin"

[providers.lab]
api = "openai-chat"
base_url = "{url}"
"""
AGENT = """---
description: Sorts the post
triggers:
  - cron: "0 7 * * *"
  - webhook: token
    secret_env: HOOK_SECRET
---
Sort the post.
"""


@dataclass
class Served:
    """The web server on a real home and database. No dispatcher runs, so runs stay as a test leaves them."""

    store: Store
    home: Home
    armed: bool = True
    server: WebServer = None

    @property
    def token(self):
        return (self.home.path / "state" / "token").read_text().strip()

    def client(self, **options):
        return httpx.AsyncClient(**{"base_url": self.server.url, "trust_env": False} | options)


@pytest.fixture
async def served(tmp_path, store, model):
    (tmp_path / "agents").mkdir()
    (tmp_path / "wakeful.toml").write_text(SETTINGS.format(url=model.url))
    (tmp_path / ".env").write_text("HOOK_SECRET=hook-secret-value\n")
    (tmp_path / "agents" / "a.md").write_text(AGENT)
    (tmp_path / "agents" / "b.md").write_text("Do little.\n")
    served = Served(store, load_home(tmp_path))
    assert not served.home.problems
    for name, definition in served.home.agents.items():
        await store.write(definitions.save, name, definition.source, None)
    triggers = TriggerService(store, served.home.secrets, Roster(store))
    await triggers.configure(served.home.enabled_triggers())
    served.server = WebServer(store, lambda: served.home, triggers.source(WebhookSource).app, lambda: served.armed)
    await served.server.start()
    yield served
    await served.server.close()
    await triggers.close()


@pytest.fixture
async def stranger(served):
    async with served.client() as client:
        yield client


@pytest.fixture
async def api(served):
    async with served.client(headers={"authorization": f"Bearer {served.token}"}) as client:
        yield client


@pytest.fixture
async def owner(served):
    """Logged in by cookie. `press` posts a form as the page would."""
    async with served.client() as client:
        page = await client.get("/login", params={"token": served.token}, follow_redirects=True)
        key = re.search(r'name="form_key" value="(\w+)"', page.text)[1]
        client.press = lambda path, **fields: client.post(path, data={"form_key": key, **fields})
        yield client
