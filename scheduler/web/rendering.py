"""Rendering the templates. Every value is escaped, and so are characters that would hide or reorder text."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from ..formatting import RESTORED_REQUEST
from ..invisible import escape_controls
from . import flash, formatting


def _finalize(value: Any) -> Any:
    # Markup, a subclass of str, comes only from macros, whose values have already been escaped.
    return escape_controls(value) if type(value) is str else "" if value is None else value


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(formatting.FILTERS)
_templates.globals.update(RESTORED_REQUEST=RESTORED_REQUEST)


async def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    site = request.app.state.site
    path, query = request.scope["raw_path"].decode("latin-1"), request.scope["query_string"].decode("latin-1")
    values |= {
        "now": site.store.clock.now(),
        "zone": site.home.settings.zone,
        "form_key": getattr(request.state, "form_key", None),
        "is_owner": bool(getattr(request.state, "form_key", None) or getattr(request.state, "bearer", False)),
        "path": path,
        "current_url": f"{path}?{query}" if query else path,
        "outage": site.store.outage,
        "flash": flash.read(request),
        # The tap that led here may be the first of two.
        "follows_tap": "referer" in request.headers or request.headers.get("sec-fetch-site", "none") != "none",
    }
    page = HTMLResponse(await asyncio.to_thread(lambda: _templates.get_template(template).render(values)), status)
    # A refresh by the page's script shows only `main`, and must leave the line for the page that is being loaded.
    if values["flash"] and not is_refresh(request):
        flash.clear(page)
    return page


def is_refresh(request: Request) -> bool:
    """Whether the page's script sent the request, to bring an open page up to date."""
    return "x-refresh" in request.headers


def is_api_request(request: Request) -> bool:
    return request.scope["path"].startswith(("/api", "/metrics", "/openapi.json"))


async def error_response(
    request: Request, status: int, cause: str, headers: Mapping[str, str] | None = None, *, heading: str | None = None
) -> Response:
    if is_api_request(request):
        return JSONResponse({"error": escape_controls(cause)}, status, headers)
    page = await render(
        request, "error.html", status, title=HTTPStatus(status).phrase, cause=cause, status=status, heading=heading
    )
    page.headers.update(headers or {})
    return page
