"""Signing in to an MCP server. The browser's answer comes to a loopback port, or the owner pastes it."""

import asyncio
import contextlib
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from aiohttp import web
from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

from ..agents.tools.config import McpServerConfig
from ..agents.tools.mcp.oauth import oauth_for
from ..agents.tools.mcp.servers import McpServers
from ..state.common.config_types import did_you_mean
from ..state.common.secrets import Secrets
from ..state.db.store import Store
from ..state.db.transaction import new_id
from .invisible import escape_controls
from .reports import UsageError

DEFAULT_PORT = 8749
TIMEOUT = 600
_DIRECTIONS = """\
Open this address in a browser, on any machine:

{url}

If the browser ends on a page at 127.0.0.1 that does not load, copy that page's address and paste it here."""


class LoginError(Exception):
    """The login did not succeed. The message is for the owner."""


class McpLogin:
    def __init__(self, server: str, configs: dict[str, McpServerConfig], secrets: Secrets, store: Store) -> None:
        if not (config := configs.get(server)):
            raise UsageError(f"there is no [mcp.{server}] in wakeful.toml{did_you_mean(server, configs)}")
        if config.command:
            raise UsageError(f"[mcp.{server}] is a command, which takes its keys through `env`; a login is for a `url`")
        if config.has_own_authorization:
            raise UsageError(f"[mcp.{server}] sends a token of its own; to sign in, remove `token_env` or that header")
        self._server, self._config, self._secrets, self._store = server, config, secrets, store
        self._auth = oauth_for(server, config, secrets, store)

    async def sign_in(self, scopes: list[str], port: int | None, tell: Callable[[str], None]) -> None:
        self._store.database.make_private()
        session = new_id()
        with self._explaining(), _listen(port, is_fixed=bool(self._config.oauth.client_id)) as listener:
            redirect = f"http://127.0.0.1:{listener.getsockname()[1]}/{{issuer_hash}}/callback"
            request = await self._auth.start_authorization(
                session_id=session, additional_scopes=scopes, redirect_uri=redirect
            )
            tell(_DIRECTIONS.format(url=escape_controls(request.url)))
            _open_browser(request.url)
            callback = await _receive_callback(listener, request.state, tell)
            await self._auth.finish_authorization(callback, session_id=session)

    async def count_tools(self, home: Path) -> int:
        """List the server's tools, which shows that it takes the new token."""
        servers = McpServers({self._server: self._config}, self._secrets, home, self._store)
        try:
            offer = await servers.offer(self._server)
        finally:
            await servers.close()
        if offer.failure:
            raise LoginError(f"The login is stored, but it does not work. {offer.failure}")
        return len(offer.tools)

    async def forget(self) -> None:
        with self._explaining():
            await self._auth.delete_tokens()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except PreRegistrationRequiredError as error:
            raise LoginError(
                f"{error.issuer} does not register clients by itself. Register one there with the redirect address "
                f"{error.redirect_uri}, and add to [mcp.{self._server}]: "
                f'oauth = {{issuer = "{error.issuer}", client_id = "…", client_secret_env = "…"}}'
            ) from None
        except OAuthError as error:
            cause = " ".join(filter(None, [f"{error}.", error.description, str(error.__cause__ or "")]))
            raise LoginError(self._secrets.scrub(f"Not signed in to {self._server}: {cause}")) from None


def _listen(port: int | None, *, is_fixed: bool) -> socket.socket:
    """A client that the owner registered has a fixed address. Any other can take a free port."""
    try:
        return socket.create_server(("127.0.0.1", port or DEFAULT_PORT))
    except OSError as error:
        if port or is_fixed:
            raise LoginError(f"Port {port or DEFAULT_PORT} cannot be used ({error.strerror}); see --port.") from None
        return socket.create_server(("127.0.0.1", 0))


def _open_browser(url: str) -> None:
    # With no desktop, `webbrowser` would start a text browser in this terminal.
    has_desktop = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if os.environ.get("BROWSER") or (has_desktop and "SSH_CONNECTION" not in os.environ):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


async def _receive_callback(listener: socket.socket, state: str, tell: Callable[[str], None]) -> str:
    """Return the address that the browser was sent back to, from whichever way brings it first."""
    loop = asyncio.get_running_loop()
    callback: asyncio.Future[str] = loop.create_future()

    def take(url: str) -> bool:
        with contextlib.suppress(ValueError):
            if state in parse_qs(urlsplit(url).query).get("state", ()):
                if not callback.done():
                    callback.set_result(url)
                return True
        return False

    async def respond(request: web.BaseRequest) -> web.Response:
        if take(f"http://127.0.0.1{request.raw_path}"):
            return web.Response(text="You can close this page, and go back to the terminal.")
        return web.Response(status=404)

    def take_pasted(line: str) -> None:
        url = line.strip(" \t\r\n'\"<>")
        # The address that the owner was asked to open has the same state.
        if url and ("code_challenge=" in url or not take(url if url.startswith("http") else f"http://{url}")):
            tell("That is not it. Paste the whole address that the browser ended on; it begins with http://127.0.0.1.")

    runner = web.ServerRunner(web.Server(respond, access_log=None))
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        threading.Thread(target=_read_lines, args=[loop, take_pasted], daemon=True).start()
        return await asyncio.wait_for(callback, TIMEOUT)
    except TimeoutError:
        raise LoginError(f"Nobody signed in within {TIMEOUT // 60} minutes.") from None
    finally:
        await runner.cleanup()


def _read_lines(loop: asyncio.AbstractEventLoop, take: Callable[[str], None]) -> None:
    # The file is unbuffered, because a thread that is blocked in a buffered one makes Python abort at exit.
    with contextlib.suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            loop.call_soon_threadsafe(take, line.decode(errors="replace"))
