"""The FastAPI application, with the page, the API and the handling of their errors."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from ...state.db.store import UnavailableError
from ...state.db.transaction import RefusedError
from ...state.queue.requests import AlreadyDecidedError
from ..admin.tokens import LinkError
from ..reports import NotFoundError, UsageError
from . import api, approval, forms, login, pages
from .auth import AuthMiddleware
from .dependencies import Site
from .rendering import error_response

MAX_BODY = 1_000_000
_STATUSES = {NotFoundError: 404, UsageError: 400, LinkError: 403, RefusedError: 409}


def build_app(site: Site) -> FastAPI:
    app = FastAPI(
        title="Wakeful",
        version=version("wakeful"),
        docs_url=None,
        redoc_url=None,
        max_body_size=MAX_BODY,
        # FastAPI's spans would carry URLs, and the URLs of the login and of approvals are secret.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.site = site
    app.add_middleware(AuthMiddleware, site=site)
    app.include_router(api.router)
    for part in (pages, forms, login, approval):
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (*_STATUSES, UnavailableError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _handle_error)
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        causes = {404: "there is nothing at this address", 413: f"the body is larger than {MAX_BODY:,} bytes"}
        return await error_response(
            request, error.status_code, causes.get(error.status_code, error.detail), error.headers
        )
    if isinstance(error, RequestValidationError):
        return await error_response(request, 422, _describe_validation_error(error))
    if isinstance(error, UnavailableError):
        # The cause names hosts and files, and an approval link is open to anyone. It is only logged.
        return await error_response(
            request, 503, "the database is unavailable; try again shortly", {"retry-after": "5"}
        )
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    # The second of two taps must not suggest that the first did nothing.
    heading = "Already decided" if isinstance(error, AlreadyDecidedError) else None
    return await error_response(request, status, str(error), heading=heading)


def _describe_validation_error(error: RequestValidationError) -> str:
    if isinstance(error.body, bytes) or error.errors()[0]["loc"] == ("body",):
        return "the body must be a JSON object, sent with `Content-Type: application/json`"
    return "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5])
