"""What an error of the MCP SDK means: whether a call may have had its effect, and the cause in the owner's words."""

import shlex
from collections.abc import Iterator

from ....state.common.text import encode
from ..config import McpServerConfig

HTTP_STATUS = "wakeful/http-status"
"""The key under which `McpHttpClient` puts the status into the data of an error."""
# The SDK raises a plain `MCPError` for an answer that was lost or garbled, as it does for a server's own error.
_LOST_ANSWERS = (
    *("Failed to parse JSON response", "Failed to parse SSE message", "SSE stream "),
    *("Unexpected content type", "server answered a request with 202"),
)
_UNKNOWN_OUTCOME_STATUSES = (500, 502, 504)


def http_status(error: BaseException) -> int | None:
    """Return the status of an HTTP error that had no JSON-RPC error as its body."""
    import httpx2
    from mcp import MCPError

    for cause in _chain(error):
        if isinstance(cause, httpx2.HTTPStatusError):
            return cause.response.status_code
        if isinstance(cause, MCPError) and isinstance(cause.data, dict) and HTTP_STATUS in cause.data:
            return cause.data[HTTP_STATUS]
    return None


def needs_credentials(error: BaseException) -> bool:
    from mcp.client.oauth import AuthorizationRequiredError

    return http_status(error) == 401 or any(isinstance(cause, AuthorizationRequiredError) for cause in _chain(error))


def suggests_old_server(error: BaseException, config: McpServerConfig) -> bool:
    """Whether a start failed as it does with a URL that speaks only SSE, or a command that an unknown method ends."""
    from mcp.shared.exceptions import ConnectionClosedError

    return (
        http_status(error) in (400, 404, 405) if config.url else isinstance(next(_chain(error)), ConnectionClosedError)
    )


def was_refused(error: Exception) -> bool:
    """Whether the server, or something in front of it, answered the call with an error."""
    from mcp import MCPError
    from mcp.client.oauth import OAuthError

    if any(isinstance(cause, OAuthError) for cause in _chain(error)):
        return True
    is_answer = type(error) is MCPError and not error.message.startswith(_LOST_ANSWERS)
    return is_answer and (status := http_status(error)) not in _UNKNOWN_OUTCOME_STATUSES and (status or 0) < 520


def never_arrived(error: Exception) -> bool:
    import httpx2
    from mcp.shared.exceptions import SessionNotFoundError

    cause = error.__cause__
    unconnected = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
    # A failed GET is an attempt to resume the answer to a call that did arrive.
    return (unconnected and cause.request.method == "POST") or isinstance(error, SessionNotFoundError)


def explain(error: BaseException, server: str, config: McpServerConfig) -> str:
    """Return the cause, with what to do about it. The text may hold secrets."""
    import httpx2
    from mcp import MCPError
    from mcp.client.oauth import AuthorizationRequiredError, OAuthError

    login, causes = f"wakeful login {shlex.quote(server)}", list(_chain(error))
    for cause in causes:
        if isinstance(cause, AuthorizationRequiredError):
            challenge = cause.challenge
            if challenge and challenge.insufficient_scope:
                scopes = "".join(f" --scope {shlex.quote(scope)}" for scope in challenge.scopes)
                return f"the login lacks a permission (HTTP 403); the owner must run `{login}{scopes}`"
            detail = (challenge and challenge.params.get("error_description")) or cause
            keys = f"check {', '.join(config.headers_env.values())}" if config.headers_env else "set token_env"
            return f"it wants a login (HTTP 401: {detail}); the owner must run `{login}`, or {keys} if it takes a key"
        if isinstance(cause, OAuthError):
            return f"its login cannot be used ({cause}); if this lasts, the owner must run `{login}`"
        if isinstance(cause, httpx2.RequestError):
            through = " at the proxy" if isinstance(cause, httpx2.ProxyError) else ""
            reason = next(filter(None, map(str, reversed(causes[causes.index(cause) :]))), "no answer")
            return f"{type(cause).__name__}{through}: {reason}"
    first = causes[0]
    if isinstance(first, TimeoutError):
        return "it did not answer in time"
    text, status = str(first) or repr(first), http_status(first)
    if status in (401, 403) and config.has_own_authorization:
        source = config.token_env or ", ".join(config.headers_env.values()) or "the login in its url"
        return f"it refused {source} ({text}); the owner must correct it, or for OAuth remove it and run `{login}`"
    if status is None and isinstance(first, MCPError) and first.data not in (None, text):
        return f"{text} {encode(first.data)}"
    return text


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes. A group stands for its first member."""
    while error:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            yield error
            error = error.__cause__
