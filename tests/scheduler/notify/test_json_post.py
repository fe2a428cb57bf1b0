"""The JSON POST on the wire. Every URL here leads to the test's own loopback server."""

import asyncio
import base64
import logging
import os
import re
import socket

import pytest
from structlog.testing import capture_logs

from support.tls import server_context
from wakeful.scheduler.notify import channels, http_client
from wakeful.scheduler.notify.channels import DeliveryError
from wakeful.scheduler.notify.parts import Notification
from wakeful.state.common.secrets import Secrets
from wakeful.state.outbox.config import Target

OK = b"HTTP/1.1 204 No Content\r\n\r\n"


class RawServer:
    """Records the head of each request, answers with `reply`, and holds the connection open unless that is empty."""

    def __init__(self):
        self.heads, self.reply = [], OK

    async def listen(self, tls=None):
        self.server = await asyncio.start_server(self.handle, "127.0.0.1", 0, ssl=tls)
        self.port = self.server.sockets[0].getsockname()[1]
        return self

    async def handle(self, reader, writer):
        self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        if length := re.search(r"(?i)content-length: (\d+)", head):
            await reader.readexactly(int(length[1]))
        if self.reply:
            writer.write(self.reply)
            await reader.read()
        writer.close()


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Remove the machine's proxies, .netrc and resolver. The name hook.test is loopback, and no other name exists."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    resolve = socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if host not in ("hook.test", b"hook.test", "127.0.0.1"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield
    http_client._tls_context.cache_clear()


@pytest.fixture
async def server():
    server = await RawServer().listen()
    yield server
    server.server.close()


async def send(url):
    """Send a notification, and return the cause of its failure or None."""
    notification = Notification("msg_1", "Title", "Subject", "info", {"text": "Body"})
    try:
        await channels.send(Target("URL"), notification, Secrets({"URL": url}))
    except DeliveryError as error:
        return str(error)
    return None


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (OK, None),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\nnever ends", None),
        (b"HTTP/1.1 307 Moved\r\nLocation: /private-path/\r\n\r\n", "HTTP 307"),
        (b"HTTP/1.1 200 OK\r\nX-Never: ends", "no answer in 1 seconds"),
        (b"Cannot POST /private-path\r\n\r\n", "no answer: ClientResponseError"),
        (b"", "no answer: ServerDisconnectedError"),
    ],
    ids=["success", "endless body", "redirect", "endless head", "not HTTP", "hang-up"],
)
async def test_one_request_is_made_and_its_url_reaches_no_log(server, caplog, monkeypatch, reply, cause):
    monkeypatch.setattr(channels, "TIMEOUT", 1)
    server.reply = reply
    with caplog.at_level(logging.DEBUG), capture_logs() as logs:
        assert await send(f"http://me:private-word@hook.test:{server.port}/private-path?key=private-key") == cause
    assert len(server.heads) == 1
    assert not re.search("private|hook.test", f"{caplog.text} {logs}")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://absent.test/", "no answer: ClientConnectorDNSError"),
        ("http:///path", "the URL is malformed"),
        ("http://hook.test:99999/", "the URL is malformed"),
    ],
)
async def test_an_unusable_url(url, cause):
    assert await send(url) == cause


async def test_characters_that_strict_servers_reject_are_escaped(server):
    await send(f"http://hook.test:{server.port}/a b?to=x|y&sig=a%2Bb")
    assert server.heads[0].startswith("POST /a%20b?to=x%7Cy&sig=a%2Bb ")


async def test_proxy_variables_apply(server, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://me:proxy-word@127.0.0.1:{server.port}")
    monkeypatch.setenv("NO_PROXY", "hook.test")
    assert await send("http://behind.test/x") is None
    assert await send(f"http://hook.test:{server.port}/x") is None
    server.reply = b"HTTP/1.1 403 Forbidden\r\n\r\n"
    assert await send("https://behind.test/x") == "no answer: ClientHttpProxyError"
    lines = [head.partition(" HTTP/")[0] for head in server.heads]
    assert lines == ["POST http://behind.test/x", "POST /x", "CONNECT behind.test:443"]
    assert [basic("me:proxy-word") in head for head in server.heads] == [True, False, True]


async def test_netrc_gives_the_login_unless_the_url_does(server, tmp_path):
    (tmp_path / "netrc").write_text("machine hook.test login from password file")
    await send(f"http://hook.test:{server.port}/")
    await send(f"http://from:url@hook.test:{server.port}/")
    assert basic("from:file") in server.heads[0]
    assert basic("from:url") in server.heads[1]


@pytest.mark.parametrize(("trusted", "cause"), [(True, None), (False, "its certificate is not trusted")])
async def test_the_machines_authorities_decide_on_a_certificate(tmp_path, monkeypatch, trusted, cause):
    server = await RawServer().listen(server_context("hook.test", tmp_path / "hook.pem"))
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "hook.pem"))
    http_client._tls_context.cache_clear()
    try:
        assert await send(f"https://hook.test:{server.port}/") == cause
    finally:
        server.server.close()
