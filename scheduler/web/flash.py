"""A line that says what a form has done. A cookie carries it to the next page, which shows it once."""

from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import Response

from ..formatting import one_line

_COOKIE = "wakeful_flash"


def attach(response: Response, text: str) -> Response:
    response.set_cookie(_COOKIE, quote(one_line(text), safe=""), max_age=30, httponly=True, samesite="strict")
    return response


def read(request: Request) -> str:
    return unquote(request.cookies.get(_COOKIE, ""))


def clear(response: Response) -> None:
    response.delete_cookie(_COOKIE, httponly=True, samesite="strict")
