"""Checks what `http_server` assumes about uvicorn's undocumented classes. `test_server.py` tests the header limits."""

import asyncio

import pytest
from starlette.responses import PlainTextResponse
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from wakeful.scheduler.web import http_server


class SlowApp:
    """Answers a request only after `release` is set."""

    def __init__(self):
        self.entered, self.release, self.cancelled = asyncio.Event(), asyncio.Event(), False

    async def __call__(self, scope, receive, send):
        self.entered.set()
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled = True
            raise
        await PlainTextResponse("finished")(scope, receive, send)


@pytest.fixture
async def request_in_progress(monkeypatch):
    monkeypatch.setattr(http_server, "HEADER_TIMEOUT", 0.3)
    app, listeners = SlowApp(), http_server.Listeners()
    url = await listeners.open(app, ("127.0.0.1", 0), "listen")
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\npart")
    await asyncio.wait_for(app.entered.wait(), 10)
    yield app, listeners, reader
    writer.close()
    await listeners.close()


def test_every_hook_that_is_overridden_still_exists():
    hooks = {name for name in vars(http_server._HeaderLimitsProtocol) if not name.startswith("_")}
    assert "on_headers_complete" in hooks
    assert hooks | {"send_400_response", "shutdown"} <= vars(HttpToolsProtocol).keys()


async def test_the_header_timeout_ends_with_the_headers(request_in_progress):
    app, _, reader = request_in_progress
    await asyncio.sleep(0.6)
    app.release.set()
    assert (await reader.readline()).startswith(b"HTTP/1.1 200")


async def test_closing_lets_a_request_finish_and_then_ends_its_connection(request_in_progress):
    app, listeners, reader = request_in_progress
    asyncio.get_running_loop().call_later(0.1, app.release.set)
    await listeners.close()
    response = await reader.read()
    assert b"connection: close" in response
    assert response.endswith(b"finished")


async def test_closing_cancels_a_request_that_does_not_finish(request_in_progress, monkeypatch):
    monkeypatch.setattr(http_server, "SHUTDOWN_TIMEOUT", 0.1)
    app, listeners, _ = request_in_progress
    await listeners.close()
    assert app.cancelled
