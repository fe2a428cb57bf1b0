"""An MCP server that wants OAuth, built with the SDK. It signs anyone in, and a refresh token works once."""

import asyncio
import contextlib
import secrets
import time

import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken

from support.home import until
from support.postgres import free_port


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.refreshes, self.denies = [], 0, False

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.denies:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex(16)
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=params.scopes or [], expires_at=time.time() + 60, client_id=client.client_id, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.refreshes += 1
        await asyncio.sleep(0.1)
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.issued += [access, refresh]
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


@contextlib.asynccontextmanager
async def serving(app, port):
    web = uvicorn.Server(uvicorn.Config(app, port=port, log_level="critical", timeout_graceful_shutdown=1))
    task = asyncio.create_task(web.serve())
    await until(lambda: web.started)
    try:
        yield
    finally:
        web.should_exit = True
        await task


@contextlib.asynccontextmanager
async def oauth_server(*, registers=True):
    """Yield the provider, with the server's `url`. The tool `whoami` quotes the caller's token."""
    provider, port = Provider(), free_port()
    provider.issuer = f"http://127.0.0.1:{port}"
    provider.url = f"{provider.issuer}/mcp"
    settings = AuthSettings(
        issuer_url=provider.issuer,
        resource_server_url=provider.url,
        validate_token_resource=False,
        client_registration_options=ClientRegistrationOptions(enabled=registers),
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer("private", auth_server_provider=provider, auth=settings, log_level="CRITICAL")
    server.add_tool(lambda: f"you are {get_access_token().token}", name="whoami")
    async with serving(server.streamable_http_app(), port):
        yield provider
