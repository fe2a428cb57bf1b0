"""The handlers of the pages. Each reads its reports and passes them to a template."""

import heapq
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import PlainTextResponse, Response

from ...state.common.text import clean
from ...state.db.store import UnavailableError
from ...state.db.transaction import Tx, new_id
from ...state.queries import lookups, metrics
from ...state.queue import journal, live_output
from ...state.types import RESUMABLE, RunStatus, WaitReason
from ..admin import memory
from ..formatting import PRESUMED_EXPLAINED
from ..home.loader import Home
from ..reports import agents, health, history, spending, stranded, timeline
from ..reports.history import PAGE
from ..reports.lookup import find_run
from ..reports.types import AgentReport, RunReport
from .dependencies import SiteDep
from .paging import Before, Number, Offset, page_by_name, page_by_number, page_of_notes
from .rendering import render

AGENTS_PER_PAGE = 48
# How many recent runs the strip of coloured bars shows: on an agent's card, and on its own page.
SHORT_STRIP, LONG_STRIP = 16, 40
RECENT_RUNS = 10
MAX_SUGGESTED = 200
# These waits need no decision from the owner, but the overview reports them as trouble.
_BLOCKING_WAITS: dict[str, str] = {WaitReason.BUDGET: "a daily limit", WaitReason.PROVIDER: "a provider"}

router = APIRouter()


class _AgentCard(AgentReport):
    runs: list[RunReport]


@router.get("/")
async def overview_page(request: Request, site: SiteDep) -> Response:
    context = await site.read(_overview_context, site.home)
    return await render(request, "overview.html", **context)


def _overview_context(tx: Tx, home: Home) -> dict[str, Any]:
    report = health.overview(tx, home)
    with_cards = {stranded.describe(trouble) for trouble in (*report["stranded"], report["restored"]) if trouble}
    return {
        **report,
        "problems": [problem for problem in report["problems"] if problem not in with_cards],
        "agent_names": heapq.nsmallest(MAX_SUGGESTED, home.agents),
        "max_listed": health.MAX_LISTED,
        "max_requests": health.MAX_REQUESTS,
        "recent": history.runs(tx, limit=RECENT_RUNS),
        "days": spending.daily(tx, home.settings.zone),
        "blockers": [_BLOCKING_WAITS[reason] for reason in metrics.waiting_by_reason(tx) if reason in _BLOCKING_WAITS],
    }


@router.get("/agents")
async def agents_page(request: Request, site: SiteDep, q: str = "", after: str = "") -> Response:
    def read_cards(tx: Tx) -> list[_AgentCard]:
        found = agents.agents(tx, site.home, after=after, limit=AGENTS_PER_PAGE + 1, containing=q.strip())
        return [{**agent, "runs": history.runs(tx, agent=agent["name"], limit=SHORT_STRIP)} for agent in found]

    shown, next_url = page_by_name(request, await site.read(read_cards), AGENTS_PER_PAGE)
    return await render(request, "agents.html", agents=shown, next_url=next_url, q=q)


@router.get("/agents/{name}")
async def agent_page(request: Request, site: SiteDep, name: str) -> Response:
    context = await site.read(_agent_context, site.home, name)
    return await render(request, "agent.html", **context)


def _agent_context(tx: Tx, home: Home, name: str) -> dict[str, Any]:
    definition = home.agents.get(name)
    waiting = (
        timeline.run_with_request(tx, run) for run in lookups.runs(tx, PAGE, None, clean(name), RunStatus.WAITING)
    )
    needs_owner = [run for run in waiting if run["request"]]
    # A run that needs the owner gets a card, so it is not listed as a blocker too.
    report = health.why(tx, home, name, omit_runs={run["id"] for run in needs_owner})
    return {
        "agent": report,
        "needs_owner": needs_owner,
        "blockers": [line for line in report["holds"] if line not in map(stranded.describe, report["stranded"])],
        "agent_names": heapq.nsmallest(MAX_SUGGESTED, home.agents),
        "runs": history.runs(tx, agent=name, limit=LONG_STRIP),
        "days": spending.daily(tx, home.settings.zone, name),
        "notes": memory.list_notes(tx, definition.agent, limit=PAGE + 1) if definition else [],
        "state": memory.newest_state(tx, name, PAGE + 1),
        "page": PAGE,
        "once": new_id(),
    }


@router.get("/agents/{name}/notes")
async def notes_page(request: Request, site: SiteDep, name: str, search: str = "", offset: Offset = 0) -> Response:
    notes, next_url = await page_of_notes(request, site, name, search=search.strip(), offset=offset, limit=PAGE)
    return await render(request, "notes.html", agent=name, notes=notes, next_url=next_url, search=search)


@router.get("/runs")
async def runs_page(
    request: Request, site: SiteDep, agent: str | None = None, status: str | None = None, before: Before = None
) -> Response:
    found = await site.read(history.runs, agent=agent, status=status, before=before, limit=PAGE + 1)
    runs, next_url = page_by_number(request, found, PAGE)
    return await render(
        request, "runs.html", runs=runs, next_url=next_url, agent=agent, status=status, statuses=tuple(RunStatus)
    )


@router.get("/runs/{run_id}")
async def run_page(request: Request, site: SiteDep, run_id: str, before: Before = None) -> Response:
    run = await site.read(timeline.show, run_id, steps=PAGE, before=before)
    partial_reply, length = "", (await site.read(find_run, run_id)).length
    if run["status"] == RunStatus.RUNNING and not before:
        with suppress(UnavailableError):
            await site.store.try_write(live_output.follow, run["id"])
        partial_reply = (await site.read(timeline.progress, run["id"], journal.END)).partial_reply
    return await render(
        request,
        "run.html",
        run=run,
        partial_reply=partial_reply,
        before=before,
        page=PAGE,
        resumable=RESUMABLE,
        length=length,
    )


@router.get("/runs/{run_id}/prompts")
async def prompts_page(request: Request, site: SiteDep, run_id: str) -> Response:
    run, prompts = await site.read(history.run, run_id), await site.read(timeline.prompts, run_id)
    return await render(request, "prompts.html", run=run, prompts=prompts)


@router.get("/runs/{run_id}/whole/{position}")
async def full_result(site: SiteDep, run_id: str, position: int) -> Response:
    return PlainTextResponse(await site.read(timeline.full_text, run_id, position))


@router.get("/events")
async def events_page(request: Request, site: SiteDep, agent: str | None = None, before: Before = None) -> Response:
    found = await site.read(history.events, agent=agent, before=before, limit=PAGE + 1)
    events, next_url = page_by_number(request, found, PAGE)
    return await render(request, "events.html", events=events, next_url=next_url, agent=agent)


@router.get("/events/{number}")
async def event_page(request: Request, site: SiteDep, number: Number) -> Response:
    return await render(request, "event.html", event=await site.read(history.event, number))


@router.get("/cost")
async def cost_page(request: Request, site: SiteDep) -> Response:
    cost, days = await site.read(spending.cost, site.home), await site.read(spending.daily, site.home.settings.zone)
    return await render(request, "cost.html", cost=cost, days=days, shown=PAGE, presumed_explained=PRESUMED_EXPLAINED)
