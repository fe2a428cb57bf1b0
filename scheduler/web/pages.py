"""The pages. Each gathers its reports in one read."""

from contextlib import suppress

from fastapi import APIRouter, Request
from starlette.responses import PlainTextResponse, Response

from ...state.db.store import UnavailableError
from ...state.db.transaction import Tx
from ...state.queries import metrics
from ...state.queue import journal, live_output
from ...state.types import RunStatus
from ..admin import memory
from ..admin.actions import RESUMABLE
from ..home.loader import Home
from ..reports import agents, health, history, spending, timeline
from ..reports.history import PAGE, Report
from ..reports.lookup import find_run
from .dependencies import SiteDep
from .paging import Before, Number, Offset, page_of, page_of_notes
from .rendering import render

AGENTS_A_PAGE = 48
SHORT_STRIP, LONG_STRIP = 16, 40
RECENT = 10
# Waits that no person was asked about, but that mean all is not well.
_HOLD_UPS = {"budget": "a daily limit", "provider": "a provider"}

router = APIRouter()


@router.get("/")
async def overview_page(request: Request, site: SiteDep) -> Response:
    return await render(request, "overview.html", **await site.read(_overview, site.home))


def _overview(tx: Tx, home: Home) -> Report:
    return health.overview(tx, home) | {
        "most": health.SHOWN,
        "most_requests": health.SHOWN_REQUESTS,
        "recent": history.runs(tx, limit=RECENT),
        "days": spending.daily(tx, home.settings.zone),
        "held_up": [_HOLD_UPS[reason] for reason in metrics.waits(tx) if reason in _HOLD_UPS],
    }


@router.get("/agents")
async def agents_page(request: Request, site: SiteDep, q: str = "", after: str = "") -> Response:
    def with_strips(tx: Tx) -> list[Report]:
        found = agents.agents(tx, site.home, after=after, limit=AGENTS_A_PAGE + 1, containing=q.strip())
        return [agent | {"runs": history.runs(tx, agent=agent["name"], limit=SHORT_STRIP)} for agent in found]

    shown, more = page_of(request, await site.read(with_strips), AGENTS_A_PAGE, "after")
    return await render(request, "agents.html", agents=shown, more=more, q=q)


@router.get("/agents/{name}")
async def agent_page(request: Request, site: SiteDep, name: str) -> Response:
    return await render(request, "agent.html", **await site.read(_agent, site.home, name))


def _agent(tx: Tx, home: Home, name: str) -> Report:
    report, definition = health.why(tx, home, name), home.agents.get(name)
    waiting = history.runs(tx, agent=name, status="waiting", limit=PAGE)
    requests = (run | {"request": timeline.request_of(tx, find_run(tx, run["id"]))} for run in waiting)
    asking = [run for run in requests if run["request"]]
    on_cards = tuple(f"run {run['id']} " for run in asking)
    return {
        "agent": report,
        "asking": asking,
        "holds": [hold for hold in report["holds"] if not hold.startswith(on_cards)],
        "runs": history.runs(tx, agent=name, limit=LONG_STRIP),
        "days": spending.daily(tx, home.settings.zone, name),
        "notes": memory.list_notes(tx, definition.agent, limit=PAGE + 1) if definition else [],
        "state": memory.newest_state(tx, name, PAGE + 1),
        "page": PAGE,
    }


@router.get("/agents/{name}/notes")
async def notes_page(request: Request, site: SiteDep, name: str, search: str = "", offset: Offset = 0) -> Response:
    notes, more = await page_of_notes(request, site, name, search=search.strip(), offset=offset, limit=PAGE)
    return await render(request, "notes.html", agent=name, notes=notes, more=more, search=search)


@router.get("/runs")
async def runs_page(
    request: Request, site: SiteDep, agent: str | None = None, status: str | None = None, before: Before = None
) -> Response:
    found = await site.read(history.runs, agent=agent, status=status, before=before, limit=PAGE + 1)
    runs, more = page_of(request, found, PAGE, "before")
    return await render(
        request, "runs.html", runs=runs, more=more, agent=agent, status=status, statuses=tuple(RunStatus)
    )


@router.get("/runs/{run_id}")
async def run_page(request: Request, site: SiteDep, run_id: str, before: Before = None) -> Response:
    run = await site.read(timeline.show, run_id, steps=PAGE, before=before)
    words = ""
    if run["status"] == "running" and not before:
        with suppress(UnavailableError):
            await site.store.try_write(live_output.follow, run["id"])
        words = (await site.read(timeline.progress, run["id"], journal.END))["words"]
    return await render(request, "run.html", run=run, words=words, before=before, page=PAGE, resumable=RESUMABLE)


@router.get("/runs/{run_id}/prompts")
async def prompts_page(request: Request, site: SiteDep, run_id: str) -> Response:
    run, prompts = await site.read(history.run, run_id), await site.read(timeline.prompts, run_id)
    return await render(request, "prompts.html", run=run, prompts=prompts)


@router.get("/runs/{run_id}/whole/{position}")
async def whole_result(site: SiteDep, run_id: str, position: int) -> Response:
    entry = await site.read(timeline.entry, run_id, position)
    return PlainTextResponse(entry.get("whole") or entry["text"])


@router.get("/events")
async def events_page(request: Request, site: SiteDep, agent: str | None = None, before: Before = None) -> Response:
    found = await site.read(history.events, agent=agent, before=before, limit=PAGE + 1)
    events, more = page_of(request, found, PAGE, "before")
    return await render(request, "events.html", events=events, more=more, agent=agent)


@router.get("/events/{number}")
async def event_page(request: Request, site: SiteDep, number: Number) -> Response:
    return await render(request, "event.html", event=await site.read(history.event, number))


@router.get("/cost")
async def cost_page(request: Request, site: SiteDep) -> Response:
    cost, days = await site.read(spending.cost, site.home), await site.read(spending.daily, site.home.settings.zone)
    return await render(request, "cost.html", cost=cost, days=days, shown=PAGE)
