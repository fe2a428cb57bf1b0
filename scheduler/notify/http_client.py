"""Makes one POST with httpx, using this machine's proxy variables, .netrc and certificate authorities.

The request goes straight to a transport, because `httpx.AsyncClient` logs the URL of every request.
"""

import asyncio
import base64
import errno
import functools
import logging
import netrc
import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from urllib.request import getproxies, proxy_bypass

import httpx
import structlog
import yarl

log = structlog.get_logger()
# At DEBUG, httpcore logs the host and the response's headers, and a redirect's Location can repeat the whole URL.
logging.getLogger("httpcore").setLevel(logging.INFO)


class PostError(Exception):
    """The request got no response. The message holds no part of the URL."""


async def post(address: str, body: bytes, headers: Mapping[str, str]) -> httpx.Response:
    """Return the response without reading its body or following a redirect. The caller sets the time limit."""
    try:
        url = _parse_url(address)
        proxy, authorization, tls_context = await asyncio.to_thread(_read_environment, url)
    except (httpx.InvalidURL, ValueError):
        raise PostError("the URL is malformed") from None
    request = httpx.Request("POST", url, content=body, headers={**headers, **authorization})
    try:
        async with httpx.AsyncHTTPTransport(verify=tls_context, proxy=proxy) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
    except (httpx.TransportError, OSError) as error:
        raise PostError(_describe(error, proxied=proxy is not None)) from None
    return response


def _parse_url(address: str) -> httpx.URL:
    # yarl escapes characters such as `|` and `{`, which httpx would send as they are and strict servers reject.
    url = httpx.URL(str(yarl.URL(address)))
    if not url.host:
        raise ValueError("the URL has no host")
    return url


def _read_environment(url: httpx.URL) -> tuple[httpx.Proxy | None, dict[str, str], ssl.SSLContext]:
    """The proxy, the Authorization header and the TLS context for a URL. This reads files, so it runs in a thread."""
    return _proxy_for(url), _basic_auth("Authorization", url), _tls_context()


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """The proxy that `HTTP_PROXY` or `HTTPS_PROXY` names for the URL, unless `NO_PROXY` exempts its host."""
    address = getproxies().get(url.scheme)
    if not address or proxy_bypass(url.host):
        return None
    proxy = _parse_url(address)
    if proxy.scheme == "https":
        log.warning("HTTPS proxies are not supported, ignoring", proxy=proxy.host)
        return None
    plain_url = proxy.copy_with(scheme="http", userinfo=b"")
    return httpx.Proxy(plain_url, headers=_basic_auth("Proxy-Authorization", proxy))


def _basic_auth(header: str, url: httpx.URL) -> dict[str, str]:
    """A Basic header with the login in the URL, or else with its host's login in .netrc. Empty if there is neither."""
    login = f"{url.username}:{url.password}" if url.userinfo else _netrc_login(url.host)
    return {header: f"Basic {base64.b64encode(login.encode('latin-1')).decode()}"} if login else {}


def _netrc_login(host: str) -> str | None:
    try:
        entry = netrc.netrc(os.environ.get("NETRC", os.path.expanduser("~/.netrc"))).authenticators(host)
    except (OSError, netrc.NetrcParseError):
        return None
    if entry is None:
        return None
    login, account, password = entry
    return f"{login or account}:{password}"


@functools.cache
def _tls_context() -> ssl.SSLContext:
    """Trust the machine's authorities. By default httpx trusts only its own list, which lacks a company's."""
    return ssl.create_default_context()


def _describe(error: Exception, *, proxied: bool) -> str:
    """Say why a request failed, without the error's own text, which may quote the host.

    The labels are stored with undelivered messages and shown to the owner, so they do not follow httpx's class names.
    """
    causes = list(_causes(error))

    def caused_by(kind: type[Exception]) -> bool:
        return any(isinstance(cause, kind) for cause in causes)

    error_number = next((cause.errno for cause in causes if isinstance(cause, OSError) and cause.errno), None)
    if caused_by(ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if caused_by(ssl.SSLError) and isinstance(error, httpx.ConnectError):
        label = os.strerror(errno.ECONNRESET) if caused_by(ssl.SSLEOFError) else "ClientConnectorSSLError"
    elif caused_by(socket.gaierror):
        label = "ClientConnectorDNSError"
    elif isinstance(error, httpx.ProxyError):
        label = "ClientHttpProxyError"
    elif proxied and isinstance(error, httpx.ConnectError):
        label = "ClientProxyConnectionError"
    elif error_number and not caused_by(ssl.SSLError):
        label = os.strerror(error_number)
    elif isinstance(error, httpx.RemoteProtocolError) and "disconnected" not in str(error):
        label = "ClientResponseError"
    else:
        label = "ServerDisconnectedError"
    return f"no answer: {label}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and the chain of errors that led to it. Of the attempts on a host's addresses, the last counts."""
    while error is not None:
        yield error
        error = error.exceptions[-1] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
