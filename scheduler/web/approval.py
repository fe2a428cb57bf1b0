"""Deciding from a notification's link. The link needs no login, and shows only the one call that it is for."""

from math import ceil
from typing import Annotated

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from ...state.db.transaction import RefusedError, Tx
from ...state.queue import runs
from ..admin.tokens import ApprovalLink, read_link
from ..reports.timeline import open_request
from ..reports.types import RequestReport
from .dependencies import SiteDep
from .forms import Choice, Text, decide
from .rendering import render

router = APIRouter()


def _linked_request(tx: Tx, link: ApprovalLink) -> tuple[str, RequestReport]:
    """Return the agent's name and the request that the link is for, or raise if that is no longer open."""
    run = runs.find(tx, link.run_id)
    request = run and open_request(tx, run)
    # One call can be put to the owner twice, as after a crash. The expiry tells the two requests apart.
    if not run or not request or (request["call"], ceil(run.ready_at or link.expires)) != (link.call, link.expires):
        raise RefusedError("this request is no longer open: it has been decided or withdrawn")
    return run.agent, request


@router.api_route("/approve/{token}", methods=["GET", "HEAD"])
async def show_request(request: Request, site: SiteDep, token: str) -> Response:
    """Show the request and change nothing, because chat programs and mail scanners open links on their own."""
    link = read_link(site.token, token, site.store.clock.now())
    agent, pending = await site.read(_linked_request, link)
    return await render(request, "approval.html", decision=None, agent=agent, request=pending)


@router.post("/approve/{token}")
async def decide_request(
    request: Request, site: SiteDep, token: str, decision: Annotated[Choice, Form()], text: Text = ""
) -> Response:
    link = read_link(site.token, token, site.store.clock.now())

    def change(tx: Tx) -> str:
        runs.lock(tx, link.run_id)
        agent, _ = _linked_request(tx, link)
        decide(tx, site.home.secrets, link.run_id, decision, link.call, text)
        return agent

    return await render(request, "approval.html", decision=decision, agent=await site.store.try_write(change))
