"""The owner's login. A session is a signed expiry, so it is valid on every node until the token changes."""

import hmac
from secrets import token_hex

from starlette.requests import Request
from starlette.responses import Response

LIFETIME = 30 * 86400


def equal_in_constant_time(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


def _sign(token: str, purpose: str, text: str = "") -> str:
    return hmac.digest(token.encode(), f"{purpose} {text}".encode(), "sha256").hex()


def _cookie_name(token: str) -> str:
    """Derive the name from the token, because cookies ignore the port and two daemons may share a host."""
    return f"wakeful_{_sign(token, 'cookie')[:4]}"


def begin(request: Request, response: Response, token: str, now: float) -> None:
    payload = f"{int(now + LIFETIME)}.{token_hex(8)}"
    response.set_cookie(
        _cookie_name(token),
        f"{payload}.{_sign(token, 'session', payload)}",
        max_age=LIFETIME,
        httponly=True,
        samesite="lax",
        secure=_over_https(request),
    )


def end(response: Response, token: str) -> None:
    response.delete_cookie(_cookie_name(token), httponly=True)


def form_key(request: Request, token: str, now: float) -> str | None:
    """Return the CSRF token that this session's forms must carry, or None if there is no valid session."""
    payload, _, signature = request.cookies.get(_cookie_name(token), "").rpartition(".")
    if equal_in_constant_time(signature, _sign(token, "session", payload)) and int(payload.partition(".")[0]) > now:
        return _sign(token, "forms", payload)
    return None


def _over_https(request: Request) -> bool:
    """Guess whether a proxy serves this over TLS. A forged header is harmless: it only makes the cookie stricter."""
    public_url = (request.app.state.site.home.settings.public_url or "").lower() + "/"
    hints = (request.headers.get("x-forwarded-proto", ""), request.headers.get("origin", ""))
    return public_url.startswith(f"https://{request.headers.get('host', '').lower()}/") or any(
        hint.lower().startswith("https") for hint in hints
    )
