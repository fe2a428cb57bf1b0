"""Deciding from a notification's link. The link needs no login, and shows only the one call that it is for."""

from math import ceil
from typing import Annotated

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from ...state.db.transaction import RefusedError, Tx
from ...state.queue import requests, runs
from ..admin.tokens import ApprovalLink, read_link
from ..reports.timeline import open_request
from ..reports.types import DecidedRun, RequestReport
from .dependencies import SiteDep
from .forms import Choice, Text, decide
from .rendering import render

router = APIRouter()


def _linked_request(tx: Tx, link: ApprovalLink) -> tuple[str, RequestReport]:
    """Return the agent's name and the request that the link is for, or raise if that is no longer open."""
    run = runs.find(tx, link.run_id)
    request = run and open_request(tx, run)
    # After a restore, a run can give another request the same id. The expiry tells the two apart.
    if not run or not request or (request["call"], ceil(run.ready_at or link.expires)) != (link.call, link.expires):
        answer = run and next((each.answer for each in requests.history(tx, run) if each.id == link.call), None)
        if answer:
            raise requests.AlreadyDecidedError(f"this request is no longer open: it has been {answer.verdict}")
        raise RefusedError("this request is no longer open: it has been withdrawn")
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

    def change(tx: Tx) -> DecidedRun:
        runs.lock(tx, link.run_id)
        _linked_request(tx, link)
        return decide(tx, site.home.secrets, link.run_id, decision, link.call, text)

    run = await site.store.try_write(change)
    return await render(request, "approval.html", decision=decision, agent=run["agent"], request=run["decided"])
