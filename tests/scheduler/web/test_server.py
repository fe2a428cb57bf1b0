import asyncio
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from support.postgres import Cluster
from wakeful.scheduler.errors import StartError
from wakeful.scheduler.home.loader import load_home
from wakeful.scheduler.web import auth, http_server
from wakeful.scheduler.web.server import WebServer
from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store

HOOK = {"authorization": "Bearer hook-secret-value"}


async def exchange(served, *pieces):
    """Send the pieces a moment apart, and return all that comes back until the server hangs up."""
    address = urlsplit(served.server.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    try:
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.02)
        return await asyncio.wait_for(reader.read(), 10)
    except ConnectionError:
        return b""
    finally:
        writer.close()


async def test_health_is_open_and_readiness_follows_the_triggers(served, stranger):
    assert (await stranger.get("/readyz")).status_code == 200
    served.armed = False
    assert (await stranger.get("/readyz")).status_code == 503
    assert (await stranger.get("/healthz")).status_code == 200


async def test_the_hooks_address_serves_nothing_of_the_owner(served):
    async with served.client(base_url=served.server.hooks_url) as outside:
        assert (await outside.post("/hooks/a", json={}, headers=HOOK)).status_code == 202
        assert (await outside.get("/readyz")).status_code == 200
        assert (await outside.get("/static/base.css")).status_code == 200
        assert (await outside.get("/approve/forged")).status_code == 403
        for path in ("/", "/login", "/api/runs", "/metrics", "/openapi.json", "/static/%2e%2e/app.py"):
            answer = await outside.get(path, headers={"authorization": f"Bearer {served.token}"})
            assert answer.status_code == 404, path


async def test_a_busy_port_is_named(served, monkeypatch):
    monkeypatch.setenv("WAKEFUL_LISTEN", urlsplit(served.server.url).netloc)
    home = load_home(served.home.path)
    with pytest.raises(StartError, match=r"cannot listen on 127.0.0.1:\d+: Address already in use; set `listen`"):
        await WebServer(served.store, lambda: home, None, lambda: True).start()


@pytest.mark.parametrize(
    "pieces",
    [
        [],
        [b"GET /healthz HTTP/1.1\r\nHost: x\r\n", b"X-Slow: a"],
        [b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", b"GET /hea"],
        [b"GET /healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n", b"a"],
    ],
    ids=["silent", "first head", "second head", "unread body"],
)
async def test_a_slow_client_is_disconnected(served, monkeypatch, pieces):
    monkeypatch.setattr(http_server, "HEADER_TIMEOUT", 0.15)
    assert (await exchange(served, *pieces)).count(b"HTTP/1.1 200") <= 1


async def test_a_connection_between_requests_is_kept(served, monkeypatch):
    monkeypatch.setattr(http_server, "HEADER_TIMEOUT", 0.1)
    request = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"
    answers = await exchange(served, request + b"\r\n", *[b""] * 10, request + b"Connection: close\r\n\r\n")
    assert answers.count(b"HTTP/1.1 200") == 2


async def test_endless_headers_are_refused(served):
    answer = await exchange(served, b"GET /healthz HTTP/1.1\r\nX: ", b"a" * 40_000, b"a" * 40_000)
    assert b"headers are too large" in answer


async def test_a_body_must_come_in_time_and_be_small(served, api, monkeypatch):
    assert (await api.post("/api/agents/a/run", json={"text": "x" * 1_100_000})).status_code == 413
    monkeypatch.setattr(auth, "BODY_SECONDS", 0.1)
    head = b"POST /login HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: 9"
    assert (await exchange(served, head + b"\r\n\r\nto")).startswith(b"HTTP/1.1 408")


async def test_closing_hangs_up_on_open_connections(served):
    waiting = asyncio.create_task(exchange(served, b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"))
    await asyncio.sleep(0.2)
    await served.server.close()
    assert (await waiting).startswith(b"HTTP/1.1 200")


def test_the_server_alone_loads_no_framework():
    code = "import sys, wakeful.scheduler.web.server; print(sorted({'fastapi', 'jinja2'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.postgres
async def test_all_answers_503_while_the_database_is_away(served):
    with Cluster() as cluster:
        database = Database(served.home.path / "state", cluster.new_database())
        database.migrate()
        store = Store(database)
        server = WebServer(store, lambda: served.home, None, lambda: True)
        await server.start()
        async with served.client(base_url=server.url, headers={"authorization": f"Bearer {served.token}"}) as api:
            cluster.stop()
            for path in ("/readyz", "/", "/api/runs", "/metrics"):
                assert (await api.get(path)).status_code == 503, path
            assert (await api.post("/api/agents/a/pause")).status_code == 503
            assert (await api.get("/healthz")).status_code == 200
            cluster.start()
            async with asyncio.timeout(20):
                while (await api.get("/readyz")).status_code != 200:
                    await asyncio.sleep(0.1)
        await server.close()
        await store.close()


def test_the_log_says_where_the_token_is_and_not_what(home):
    home.write(".env", "")
    home.agent()
    with home.process():
        log, file = (home.path / "serve.log").read_text(), home.path / "state" / "token"
    assert str(file) in log and file.read_text().strip() not in log
