"""The owner's login. A session is a signed expiry, so it holds on every node and ends when the token changes."""

import hmac
from secrets import token_hex

from starlette.requests import Request
from starlette.responses import Response

LASTS = 30 * 86400


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


def _sign(token: str, purpose: str, text: str = "") -> str:
    return hmac.digest(token.encode(), f"{purpose} {text}".encode(), "sha256").hex()


def _cookie_name(token: str) -> str:
    """Cookies ignore the port, so two daemons on one host need two names."""
    return f"wakeful_{_sign(token, 'cookie')[:4]}"


def begin(request: Request, response: Response, token: str, now: float) -> None:
    claim = f"{int(now + LASTS)}.{token_hex(8)}"
    response.set_cookie(
        _cookie_name(token),
        f"{claim}.{_sign(token, 'session', claim)}",
        max_age=LASTS,
        httponly=True,
        samesite="lax",
        secure=_over_https(request),
    )


def end(response: Response, token: str) -> None:
    response.delete_cookie(_cookie_name(token), httponly=True)


def form_key(request: Request, token: str, now: float) -> str | None:
    """What this session's forms carry to prove that they are the page's own. None without a session."""
    claim, _, signature = request.cookies.get(_cookie_name(token), "").rpartition(".")
    if same(signature, _sign(token, "session", claim)) and int(claim.partition(".")[0]) > now:
        return _sign(token, "forms", claim)
    return None


def _over_https(request: Request) -> bool:
    """TLS ends at a proxy. These hints need no trust, as they can only make the cookie stricter."""
    public_url = (request.app.state.site.home.settings.public_url or "").lower() + "/"
    hints = (request.headers.get("x-forwarded-proto", ""), request.headers.get("origin", ""))
    return public_url.startswith(f"https://{request.headers.get('host', '').lower()}/") or any(
        hint.lower().startswith("https") for hint in hints
    )
