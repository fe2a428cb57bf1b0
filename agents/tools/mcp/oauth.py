"""OAuth for MCP servers. The SDK, which this module loads, gets and refreshes tokens. The database shares them."""

import contextlib

import httpx2
from mcp.client.oauth import OAuthApp, RegisteredClient, ServerSettings, StoredTokens, StoreKey, UserAuth

from ....state.common.secrets import Secrets
from ....state.db.store import Store
from ....state.tools import oauth_values
from ..config import McpServerConfig
from .http import Proxying


def oauth_for(server: str, config: McpServerConfig, secrets: Secrets, store: Store) -> UserAuth:
    """Return what signs a server's requests. Until the owner has logged in, it sends them without a token."""
    url, given, client = config.url or "", config.oauth, None
    if given.issuer and given.client_id:
        secret = secrets.get(given.client_secret_env) if given.client_secret_env else None
        client = RegisteredClient(issuer=given.issuer, client_id=given.client_id, client_secret=secret)
    app = OAuthApp(
        "Wakeful",
        store=_DatabaseStore(server, secrets, store),
        server_settings={url: ServerSettings(client=client, issuer=given.issuer, scopes=given.scopes or None)},
        http_client_factory=lambda: httpx2.AsyncClient(transport=Proxying(secrets), trust_env=False),
    )
    # Two tables with one URL may be two accounts.
    return app.auth(url, user_id="owner", account=server)


class _DatabaseStore:
    """The SDK's `OAuthStore`. It locks a refresh by compare-and-set, so a single-use token is spent by one node."""

    def __init__(self, server: str, secrets: Secrets, store: Store) -> None:
        self._server, self._secrets, self._store = server, secrets, store

    async def get(self, key: StoreKey, /) -> str | None:
        value = await self._store.read(oauth_values.get, str(key))
        self._redact(key, value)
        return value

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        self._redact(key, value)
        return await self._store.write(oauth_values.compare_and_set, str(key), expected, value, ttl)

    def _redact(self, key: StoreKey, value: str | None) -> None:
        if key.kind != "tokens" or not value:
            return
        with contextlib.suppress(ValueError):  # The SDK ignores such a value too.
            if tokens := StoredTokens.model_validate_json(value).tokens:
                issued = [tokens.access_token, tokens.refresh_token, tokens.client and tokens.client.client_secret]
                self._secrets.add_issued(f"mcp.{self._server}", [text for text in issued if text])
