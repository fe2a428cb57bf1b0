"""Logging in with the owner's token."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request
from starlette.responses import RedirectResponse, Response

from . import sessions
from .dependencies import SiteDep
from .rendering import render

router = APIRouter()


def redirect_to(path: str) -> RedirectResponse:
    """Redirect to a path of this site, and nowhere else. Browsers read `//host` and `/\\host` as another site."""
    return RedirectResponse(path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else "/", 303)


@router.get("/login")
async def login_page(request: Request, site: SiteDep, token: str | None = None, back: str = "/") -> Response:
    if token is None:
        return await render(request, "login.html", back=back, refused=False)
    return await log_in(request, site, token, back)


@router.post("/login")
async def log_in(
    request: Request, site: SiteDep, token: Annotated[str, Form()] = "", back: Annotated[str, Form()] = "/"
) -> Response:
    if not sessions.equal_in_constant_time(token.strip(), site.token):
        return await render(request, "login.html", 401, back=back, refused=True)
    response = redirect_to(back)
    sessions.begin(request, response, site.token, site.store.clock.now())
    return response
