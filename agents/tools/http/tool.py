"""The `http` tool."""

import asyncio
import contextlib
import functools
import json
import ssl
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator

from ....state.common.blocking import in_thread
from ....state.common.media import is_binary_document
from ....state.common.secrets import MissingSecretError, Secrets
from ....state.common.text import clean
from ...definition import Agent
from ...documents.types import Options
from ...runtime import Runtime
from .. import reading
from ..base import Arguments, Context, Effect, Harness, Tool, ToolError, UnknownOutcomeError
from ..config import HostRule
from ..python.functions import as_tool
from .guard import WEB_PORTS, Resolver, checked_addresses, is_public, rule_for, system_resolver
from .text import ResponseBody, describe, read_body

if TYPE_CHECKING:
    import httpx

TIMEOUT = 50.0
CONNECT_TIMEOUT = 8.0
MAX_REDIRECTS = 10
MAX_REQUEST = 10 * 1024 * 1024
READ_METHODS = ("GET", "HEAD")
_RESERVED_HEADERS = {
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "accept-encoding",
    "expect",
    "te",
}
# With these headers, a request that counts as a read would be served as a write.
_METHOD_OVERRIDE_HEADERS = {"x-http-method-override", "x-http-method", "x-method-override"}
_CROSS_ORIGIN_HEADERS = {
    "accept",
    "accept-encoding",
    "accept-language",
    "user-agent",
    "content-type",
    "idempotency-key",
}
_GATEWAY_ERRORS = (502, 504)

Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda text: str(text).strip().upper())
]


@dataclass(frozen=True)
class _HttpRequest:
    method: str
    url: "httpx.URL"
    headers: dict[str, str]
    content: bytes | None
    may_carry_token: bool = True

    @property
    def host(self) -> str:
        return self.url.raw_host.decode().lower().rstrip(".")

    @property
    def port(self) -> int:
        return self.url.port or WEB_PORTS[self.url.scheme]


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    return [http_tool(agent.config.network, runtime.secrets)]


def http_tool(
    rules: list[HostRule], secrets: Secrets, *, resolver: Resolver = system_resolver, timeout: float = TIMEOUT
) -> Tool:
    client = _Client(rules, secrets, resolver, timeout)

    async def http(
        ctx: Context,
        url: str,
        method: Method = "GET",
        headers: dict[str, str] | None = None,
        body: Any = None,
        whole: bool = False,
        encoding: str = "",
    ) -> str:
        request = _build_request(method, url, headers or {}, body, ctx.idempotency_key)
        return await client.fetch(request, Options(encoding=encoding, whole=whole), ctx.harness)

    def effect(arguments: Arguments) -> Effect:
        if str(arguments.get("method") or "GET").strip().upper() in READ_METHODS:
            return "read"
        with contextlib.suppress(ToolError):
            if client.rule(_HttpRequest("", _parse_url(str(arguments.get("url"))), {}, None)).idempotent:
                return "idempotent"
        return "unsafe"

    http.__doc__ = (
        "Make an HTTP request. body is text, or an object to send as JSON. HTML and documents come back as text; "
        f"whole keeps a page's menus. Credentials are added for you. Allowed hosts: {client.allowed}."
    )
    # The tool's own timeout comes first, since it knows whether anything was sent.
    return as_tool(http, effect=effect, timeout=timeout + reading.TIMEOUT)


def _parse_url(text: str, base: "httpx.URL | None" = None) -> "httpx.URL":
    import httpx

    try:
        url = base.join(text) if base else httpx.URL(text.strip())
        usable = url.scheme in WEB_PORTS and url.host and 0 < (80 if url.port is None else url.port) < 65536
    except (httpx.InvalidURL, ValueError) as error:
        raise ToolError(f"{text!r} is not a URL: {error}") from None
    if not usable:
        raise ToolError(f"{text!r} is not a whole http:// or https:// URL.")
    if url.userinfo:
        raise ToolError("A URL must not contain a login. Credentials are added for you.")
    return url


def _build_request(
    method: str, url: str, extra_headers: dict[str, str], body: Any, idempotency_key: str
) -> _HttpRequest:
    headers = {"user-agent": "Wakeful", "accept": "*/*", "accept-encoding": "gzip"}
    content = None
    if body not in (None, "") and not (method in READ_METHODS and body == {}):
        if method in READ_METHODS:
            raise ToolError(f"{method} takes no body. Put parameters in the URL, or use POST.")
        content = clean(body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)).encode()
        if len(content) > MAX_REQUEST:
            raise ToolError(f"The body is over {MAX_REQUEST >> 20} MB.")
        headers["content-type"] = "application/json" if _is_json(body) else "text/plain; charset=utf-8"
    for name, value in ((name.strip().lower(), value.strip()) for name, value in extra_headers.items()):
        if not (name and (name + value).isascii() and (name + value).isprintable()):
            raise ToolError(f"The header {name!r} must be one line of ASCII.")
        if name in _METHOD_OVERRIDE_HEADERS:
            raise ToolError(f"The header {name} is not allowed. Use `method`.")
        if name not in _RESERVED_HEADERS:
            headers[name] = value
    if method not in READ_METHODS:
        headers.setdefault("idempotency-key", idempotency_key)
    return _HttpRequest(method, _parse_url(url), headers, content)


def _is_json(body: Any) -> bool:
    try:
        return not isinstance(body, str) or isinstance(json.loads(body), dict | list)
    except (ValueError, RecursionError):
        return False


class _Client:
    def __init__(self, rules: list[HostRule], secrets: Secrets, resolver: Resolver, timeout: float) -> None:
        self._rules, self._secrets, self._resolver, self._timeout = rules, secrets, resolver, timeout
        self.allowed = ", ".join("any public host" if rule.host == "*" else rule.host for rule in rules) or "none"

    def rule(self, request: _HttpRequest) -> HostRule:
        if rule := rule_for(self._rules, request.host, request.port):
            return rule
        raise ToolError(f"{request.url.netloc.decode()} is not allowed. The owner's `network` allows: {self.allowed}.")

    async def fetch(self, request: _HttpRequest, options: Options, harness: Harness) -> str:
        deadline = asyncio.get_running_loop().time() + self._timeout
        # Once a write is answered, nothing that goes wrong later may make it look undone.
        write_received = ""
        for _ in range(MAX_REDIRECTS + 1):
            try:
                response, body = await self._send(request, deadline)
                if response.has_redirect_location:
                    location = response.headers["location"]
                    if request.method not in READ_METHODS and response.status_code not in (307, 308):
                        write_received = (
                            f"HTTP {response.status_code}: the {request.method} was received and redirected to "
                        )
                        write_received += (
                            f"{location}. Check that it took effect before sending it again. From there:\n"
                        )
                    request = self._follow_redirect(request, response.status_code, location)
                    continue
                text = await in_thread(self._describe, response, body, str(request.url), options, harness)
                if response.status_code in _GATEWAY_ERRORS and request.method not in READ_METHODS:
                    raise UnknownOutcomeError(f"a gateway lost the answer, perhaps after passing the write on. {text}")
                if response.is_error:
                    raise ToolError(text)
            except ToolError as error:
                if not write_received:
                    raise
                text = str(error)
            return write_received + text
        raise ToolError(f"{write_received}Gave up after {MAX_REDIRECTS} redirects. Try another URL.")

    def _describe(
        self, response: "httpx.Response", body: ResponseBody, url: str, options: Options, harness: Harness
    ) -> str:
        # The conversion of a page might alter a secret so that the scrubber misses it but the model can read it.
        if "html" in response.headers.get("content-type", "").lower() and not is_binary_document(body.content):
            body = replace(body, content=self._secrets.scrub_bytes(body.content))
        return self._secrets.scrub(describe(response, body, url, options, harness))

    def _follow_redirect(self, request: _HttpRequest, status: int, location: str) -> _HttpRequest:
        redirected = replace(request, url=_parse_url(location, request.url))
        if status not in (307, 308) and request.method not in READ_METHODS:
            headers = {name: value for name, value in request.headers.items() if name != "content-type"}
            redirected = replace(redirected, method="GET", headers=headers, content=None)
        try:
            self.rule(redirected)
        except ToolError as error:
            raise ToolError(f"Redirected to {redirected.url}, but {error}") from None
        upgraded = (request.port, redirected.port, redirected.url.scheme) == (80, 443, "https")
        same_scheme_and_port = (redirected.url.scheme, redirected.port) == (request.url.scheme, request.port)
        if redirected.host == request.host and (same_scheme_and_port or upgraded):
            return redirected
        if redirected.method not in READ_METHODS:  # An approval, or `idempotent`, was for the first host.
            raise ToolError(f"HTTP {status}: the write was not done. It has moved to {redirected.url}; send it there.")
        headers = {name: value for name, value in redirected.headers.items() if name in _CROSS_ORIGIN_HEADERS}
        return replace(redirected, headers=headers, may_carry_token=False)

    def _credentials(self, rule: HostRule, request: _HttpRequest, addresses: list[str]) -> dict[str, str]:
        if not (rule.token_env and request.may_carry_token):
            return {}
        if request.url.scheme == "http" and any(map(is_public, addresses)):
            raise ToolError(f"{request.host} gets a token, which is never sent unencrypted. Use https://.")
        try:
            token = self._secrets.get(rule.token_env).strip()
        except MissingSecretError as error:
            raise ToolError(f"The owner has to fix this: {error}.") from None
        if not (token.isascii() and token.isprintable()):
            raise ToolError(f"The owner has to fix this: {rule.token_env} is not one line of ASCII.")
        name = rule.token_header.lower()
        return {name: f"Bearer {token}" if name == "authorization" and " " not in token else token}

    async def _send(self, request: _HttpRequest, deadline: float) -> tuple["httpx.Response", ResponseBody]:
        import httpx

        rule = self.rule(request)
        addresses = await checked_addresses(rule, request.host, self._resolver)
        headers = request.headers | self._credentials(rule, request, addresses) | {"host": request.url.netloc.decode()}
        sent = False

        async def trace(event: str, _: Any) -> None:
            nonlocal sent
            sent = sent or event.endswith("send_request_headers.started")

        extensions = {"sni_hostname": request.host, "timeout": {"connect": CONNECT_TIMEOUT}, "trace": trace}
        cause = ""
        # A bare transport has no proxies, .netrc or cookies, and a new one shares no connection between host names.
        async with httpx.AsyncHTTPTransport(verify=await in_thread(_tls_context)) as transport:
            for address in addresses:
                url = request.url.copy_with(host=address)
                outgoing = httpx.Request(
                    request.method, url, headers=headers, content=request.content, extensions=extensions
                )
                try:
                    async with asyncio.timeout_at(deadline):
                        response = await transport.handle_async_request(outgoing)
                    return response, await read_body(response, deadline)
                except (httpx.HTTPError, OSError) as error:
                    cause = str(error) or ("it took too long" if "Timeout" in repr(error) else "the connection broke")
                    if sent:
                        break
        if not sent:
            raise ToolError(f"Could not connect to {request.host}: {cause}. Nothing was sent; you may try later.")
        if request.method not in READ_METHODS:
            raise UnknownOutcomeError(f"the {request.method} was sent to {request.host}, but no answer came: {cause}")
        raise ToolError(f"No answer from {request.host}: {cause}. You may try again.")


@functools.cache
def _tls_context() -> ssl.SSLContext:
    """Return a context that trusts the public authorities and the machine's own, which SSL_CERT_FILE can name."""
    import httpx

    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    return context
