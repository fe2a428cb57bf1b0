"""Every name here is looked up by the test's own resolver, and leads to the test's own loopback server."""

import asyncio
import datetime
import gzip
import json
import socket
import ssl

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.office_files import docx, image
from support.tool_calls import PlainHarness, call
from wakeful.agents import ToolError
from wakeful.agents.tools.base import UnknownOutcomeError
from wakeful.agents.tools.config import HostRule
from wakeful.agents.tools.http import tool
from wakeful.agents.tools.http.guard import is_public, rule_for
from wakeful.agents.tools.http.text import MAX_BODY
from wakeful.state.common.secrets import Secrets

TOKEN = "tok-123456789"


class Site:
    def __init__(self):
        self.requests, self.lookups = [], []
        self.body, self.headers = b"fine", {"content-type": "text/plain"}

    async def listen(self, tls=None):
        self.runner = web.ServerRunner(web.Server(self.handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.port = self.runner.addresses[0][1]

    async def handle(self, request):
        self.requests.append((request.method, request.headers, await request.read()))
        if request.path == "/drop":
            request.transport.abort()
        if request.path == "/hang":
            await asyncio.sleep(100)
        if request.path == "/echo":
            return web.Response(text=request.headers["authorization"])
        location = {"location": request.query["to"]} if "to" in request.query else {}
        return web.Response(
            status=int(request.query.get("status", 200)), body=self.body, headers=self.headers | location
        )

    async def resolve(self, host):
        self.lookups.append(host)
        return ["127.0.0.1"]

    def url(self, host, path="/"):
        return f"http://{host}:{self.port}{path}"

    def tool(self, *hosts, timeout=30, **first):
        rules = [HostRule(host=f"{host}:{self.port}", **({} if index else first)) for index, host in enumerate(hosts)]
        return tool.http_tool(rules, Secrets({"PASS": TOKEN}), resolver=self.resolve, timeout=timeout)


@pytest.fixture
async def site():
    site = Site()
    await site.listen()
    yield site
    await site.runner.cleanup()


async def test_a_write_carries_its_key_and_token_and_the_model_sees_no_token(site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", site.url("127.0.0.1"))
    tool = site.tool("a.test", token_env="PASS")
    headers = {"Host": "b.test", "Authorization": "mine"}
    result = await call(tool, url=site.url("A.test", "/echo"), method="post", headers=headers, body={"é": 1})
    assert result.startswith("HTTP 200 OK") and result.endswith("Bearer [secret PASS]")
    [(method, sent, body)] = site.requests
    assert (method, json.loads(body), sent["content-type"]) == ("POST", {"é": 1}, "application/json")
    assert (sent["host"], sent["idempotency-key"]) == (f"a.test:{site.port}", "key-1")
    assert sent.getall("authorization") == [f"Bearer {TOKEN}"]
    assert site.lookups == ["a.test"]


def test_effects(site):
    tool = site.tool("a.test", "b.test", idempotent=True)
    calls = [("get", "b.test"), ("HEAD", "b.test"), ("put", "b.test"), ("POST", "a.test"), ("POST", "c.test")]
    effects = [tool.effect_of(tool.validate({"method": method, "url": site.url(host)})) for method, host in calls]
    assert effects == ["read", "read", "unsafe", "idempotent", "unsafe"]


@pytest.mark.parametrize(
    ("host", "arguments", "cause"),
    [
        ("b.test", {}, "not allowed"),
        ("a.test.b.test", {}, "not allowed"),
        ("127.0.0.1", {}, "not allowed"),
        ("a.test@b.test", {}, "login"),
        ("x.wild.test", {}, "private address"),
        ("a.test", {"headers": {"x": "1\r\ny: 2"}}, "one line"),
        ("a.test", {"headers": {"X-HTTP-Method-Override": "DELETE"}}, "not allowed"),
        ("a.test", {"body": "x"}, "takes no body"),
        ("a.test", {"url": "file:///nothing"}, "http://"),
    ],
)
async def test_refused_before_anything_is_sent(site, host, arguments, cause):
    with pytest.raises(ToolError, match=cause):
        await call(site.tool("a.test", "*.wild.test"), **{"url": site.url(host)} | arguments)
    assert site.requests == []


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]", "localhost", "2130706433", "a.test"])
async def test_a_wildcard_never_reaches_a_private_address(site, host):
    with pytest.raises(ToolError, match="private address"):
        await call(site.tool("*"), url=site.url(host))
    assert site.requests == []


def test_which_addresses_are_public():
    private = (
        "0.0.0.0 10.1.2.3 100.64.0.1 169.254.1.1 224.0.0.1 :: ::1 fd00::1 fec0::1 ::a00:1 64:ff9b::a00:1 2002:a00:1::"
    )
    assert [address for address in private.split() if is_public(address)] == []
    assert all(map(is_public, ["11.0.0.1", "2600::1", "64:ff9b::b00:1"]))


def test_the_most_specific_rule_and_ports():
    rules = [HostRule(host=host) for host in ("*.a.test", "x.a.test", "b.test:81", "localhost")]
    asked = [("x.a.test", 443), ("y.z.a.test", 80), ("localhost", 9), ("b.test", 81)]
    assert [rule_for(rules, *target).host for target in asked] == ["x.a.test", "*.a.test", "localhost", "b.test:81"]
    for target in [("a.test", 80), ("xa.test", 80), ("x.a.test", 22), ("b.test", 80)]:
        assert rule_for(rules, *target) is None


async def test_redirects_are_checked_again_and_drop_credentials_between_hosts(site):
    tool = site.tool("a.test", "b.test", "*.wild.test", token_env="PASS")
    for target, kept in (("/", True), (site.url("b.test"), False)):
        await call(tool, url=site.url("a.test", f"/?status=302&to={target}"), headers={"cookie": "c"})
        assert ["authorization" in site.requests[-1][1], "cookie" in site.requests[-1][1]] == [kept, kept]
    for target in ("c.test", "x.wild.test"):
        site.requests.clear()
        with pytest.raises(ToolError, match="not allowed"):
            await call(tool, url=site.url("a.test", f"/?status=302&to={site.url(target)}"))
        assert len(site.requests) == 1
    site.headers["location"] = "/?status=302"
    with pytest.raises(ToolError, match="10 redirects"):
        await call(tool, url=site.url("a.test", "/?status=302"))


async def test_a_redirected_write_is_neither_repeated_elsewhere_nor_called_failed(site):
    tool = site.tool("a.test", "b.test")
    for target in ("/drop", site.url("c.test")):
        assert "was received" in await call(tool, url=site.url("a.test", f"/?status=303&to={target}"), method="POST")
    with pytest.raises(ToolError, match="was not done"):
        await call(tool, url=site.url("a.test", f"/?status=307&to={site.url('b.test')}"), method="POST")
    assert [method for method, *_ in site.requests] == ["POST", "GET", "POST", "POST"]


@pytest.mark.parametrize("path", ["/drop", "/hang", "/?status=504"])
@pytest.mark.parametrize(("method", "error"), [("POST", UnknownOutcomeError), ("GET", ToolError)])
async def test_a_write_that_may_have_arrived_has_an_unknown_outcome(site, path, method, error):
    with pytest.raises(error):
        await call(
            site.tool("a.test", timeout=0.7 if path == "/hang" else 30), url=site.url("a.test", path), method=method
        )
    assert len(site.requests) == 1


async def test_a_write_that_never_left_is_a_plain_error(site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site.port = closed.getsockname()[1]
        with pytest.raises(ToolError, match="Nothing was sent"):
            await call(site.tool("a.test"), url=site.url("a.test"), method="POST")


async def test_an_error_status_says_what_to_do(site):
    site.headers["retry-after"] = "30"
    with pytest.raises(ToolError, match=r"(?s)HTTP 429.*retry-after: 30.*Wait.*fine"):
        await call(site.tool("a.test"), url=site.url("a.test", "/?status=429"))


async def test_decompression_is_bounded(site):
    site.body, site.headers["content-encoding"] = gzip.compress(b"a" * 1_000_000) * 500, "gzip"
    result = await call(site.tool("a.test"), url=site.url("a.test"))
    assert "incomplete" in result and MAX_BODY < len(result) < MAX_BODY + 500


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/html", "<meta charset=koi8-r><p>Привет".encode("koi8-r"), "Привет"),
        ("text/plain; charset=latin-1", b"caf\xe9", "café"),
        ("application/json; charset=nonsense", '\ufeff"€5"'.encode(), '"€5"'),
        ("text/html; charset=iso-8859-1", b"<meta charset=utf-8><p>\x805", "€5"),
        ("text/plain", "café".encode("utf-16"), "café"),
        ("text/plain; charset=hex", b"abc", "abc"),
        ("application/json", '{"a": "<meta charset=koi8-r> é"}'.encode(), '{"a": "<meta charset=koi8-r> é"}'),
        ("application/octet-stream", docx("Offer"), "Offer"),
    ],
)
async def test_bodies_become_text(site, kind, body, text):
    site.body, site.headers["content-type"] = body, kind
    assert (await call(site.tool("a.test"), url=site.url("a.test"))).partition("\n\n")[2] == text


async def test_a_body_that_cannot_be_read_is_named(site):
    site.body, site.headers["content-type"] = b"%PDF-1.4", "application/pdf"
    assert "8 bytes cannot be shown. This PDF is damaged" in await call(site.tool("a.test"), url=site.url("a.test"))


async def test_a_page_comes_without_its_menus_unless_it_is_asked_for_whole(site):
    site.body, site.headers["content-type"] = b'<nav>Menu</nav><h2>News</h2><a href="/a">One</a>', "text/html"
    tool, url = site.tool("a.test"), site.url("a.test")
    page = await call(tool, url=url)
    assert "## News" in page and f"[One](http://a.test:{site.port}/a)" in page and "Menu" not in page
    assert "Menu" in await call(tool, url=url, whole=True)


@pytest.mark.parametrize("packed", [False, True])
async def test_a_document_may_be_larger_than_a_page_may(site, packed):
    site.body, site.headers["content-type"] = image("PNG", (1500, 1500), compress_level=0), "application/octet-stream"
    assert len(site.body) > MAX_BODY
    if packed:
        site.body, site.headers["content-encoding"] = gzip.compress(site.body, 1), "gzip"
    harness = PlainHarness()
    result = await call(site.tool("a.test"), harness, url=site.url("a.test"))
    assert "incomplete" not in result and len(harness.attached) == 1


async def test_the_certificate_must_fit_the_name_not_the_address(tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=a.test")
    start, end = datetime.datetime(2020, 1, 1), datetime.datetime(2099, 1, 1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName("a.test")]), critical=False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "site.pem").write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "site.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "site.pem"))
    tool._tls_context.cache_clear()
    site = Site()
    await site.listen(tls)
    try:
        assert "fine" in await call(site.tool("a.test"), url=f"https://a.test:{site.port}/")
        with pytest.raises(ToolError, match=r"(?s)certificate.*Nothing was sent"):
            await call(site.tool("b.test"), url=f"https://b.test:{site.port}/", method="POST")
    finally:
        await site.runner.cleanup()
