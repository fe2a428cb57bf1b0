"""Logging in with the owner's token."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request
from starlette.responses import RedirectResponse, Response

from . import sessions
from .dependencies import SiteDep
from .rendering import render

router = APIRouter()


def go_back(back: str) -> RedirectResponse:
    """To a path of this site only: browsers read `//host` and `/\\host` as another."""
    return RedirectResponse(back if re.fullmatch(r"/(?![/\\])[!-~]*", back) else "/", 303)


@router.get("/login")
async def login_page(request: Request, site: SiteDep, token: str | None = None, back: str = "/") -> Response:
    if token is None:
        return await render(request, "login.html", back=back, refused=False)
    return await log_in(request, site, token, back)


@router.post("/login")
async def log_in(
    request: Request, site: SiteDep, token: Annotated[str, Form()] = "", back: Annotated[str, Form()] = "/"
) -> Response:
    if not sessions.same(token.strip(), site.token):
        return await render(request, "login.html", 401, back=back, refused=True)
    response = go_back(back)
    sessions.begin(request, response, site.token, site.store.clock.now())
    return response
