"""Deciding from a notification's link. It needs no login, and shows nothing but the one call that it stands for."""

from math import ceil
from typing import Annotated

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from ...state.db.transaction import RefusedError, Tx
from ...state.queue import runs
from ..admin.tokens import ApprovalLink, read_link
from ..reports.history import Report
from ..reports.timeline import request_of
from .dependencies import SiteDep
from .forms import Decision, Text, decide
from .rendering import render

router = APIRouter()


def _asking(tx: Tx, link: ApprovalLink) -> Report:
    run = runs.find(tx, link.run_id)
    request = run and request_of(tx, run)
    # One call can be put to the owner twice, as after a crash. The expiry tells the two requests apart.
    if not run or not request or (request["call"], ceil(run.ready_at or link.expires)) != (link.call, link.expires):
        raise RefusedError("this request is no longer open: it has been decided or withdrawn")
    return {"agent": run.agent, "request": request}


@router.api_route("/approve/{token}", methods=["GET", "HEAD"])
async def show_request(request: Request, site: SiteDep, token: str) -> Response:
    """Changes nothing, since chat programs and mail scanners open links unasked."""
    link = read_link(site.token, token, site.store.clock.now())
    return await render(request, "approval.html", decision=None, **await site.read(_asking, link))


@router.post("/approve/{token}")
async def decide_request(
    request: Request, site: SiteDep, token: str, decision: Annotated[Decision, Form()], text: Text = ""
) -> Response:
    link = read_link(site.token, token, site.store.clock.now())

    def change(tx: Tx) -> Report:
        runs.lock(tx, link.run_id)
        asking = _asking(tx, link)
        decide(tx, site.home.secrets, link.run_id, decision, link.call, text)
        return asking

    return await render(request, "approval.html", decision=decision, **await site.store.try_write(change))
