"""The commands, over HTTP."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import AwareDatetime, NaiveDatetime

from ...state.common.config_types import parse_moment
from ..admin import actions, memory
from ..reports import UsageError, agents, health, history, spending, timeline
from ..reports.history import PAGE, Report
from ..reports.lookup import check_agent
from .dependencies import SiteDep
from .paging import MAX_PAGE, Before, Limit, Number, Offset, page_of, page_of_notes
from .schemas import Answer, Approval, Denial, Event, Refusal, Run, Selection, Start

# The gate has checked the token by now; this only tells OpenAPI of it.
router = APIRouter(
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"4XX": {"model": Refusal}, 503: {"model": Refusal}},
    generate_unique_id_function=lambda route: route.name,
)


def _linked(response: Response, page: list[Report], more: str | None) -> list[Report]:
    if more:
        response.headers["link"] = f'<{more}>; rel="next"'
    return page


@router.get("/api/status", include_in_schema=False)
@router.get("/api/overview")
async def overview(site: SiteDep) -> Report:
    return await site.read(health.overview, site.home)


@router.get("/api/agents")
async def list_agents(
    request: Request, response: Response, site: SiteDep, after: str = "", limit: Limit = MAX_PAGE
) -> list[Report]:
    """By name, from the one that follows `after`."""
    found = await site.read(agents.agents, site.home, after=after, limit=limit + 1)
    return _linked(response, *page_of(request, found, limit, "after"))


@router.get("/api/agents/{name}")
async def show_agent(site: SiteDep, name: str) -> Report:
    return await site.read(agents.agent, site.home, name)


@router.get("/api/agents/{name}/why")
async def why(site: SiteDep, name: str, limit: Limit = health.SHOWN) -> Report:
    return await site.read(health.why, site.home, name, limit=limit)


@router.get("/api/agents/{name}/next")
async def next_fires(
    site: SiteDep, name: str, after: AwareDatetime | NaiveDatetime | None = None, count: Limit = 5
) -> list[str]:
    """ISO times, soonest first. An `after` with no offset is in the home's zone."""
    try:
        start = after and parse_moment(after, site.home.settings.zone).timestamp()
    except ValueError as error:
        raise UsageError(f"`after`: {error}") from None
    return [fire["time"] for fire in await site.read(agents.coming, site.home, name, after=start, count=count)]


@router.get("/api/agents/{name}/notes")
async def list_notes(
    request: Request,
    response: Response,
    site: SiteDep,
    name: str,
    thread: str | None = None,
    search: str | None = None,
    offset: Offset = 0,
    limit: Limit = MAX_PAGE,
) -> list[Report]:
    """Newest first; with `search`, the best matches by text."""
    page = await page_of_notes(request, site, name, thread=thread, search=search, offset=offset, limit=limit)
    return _linked(response, *page)


@router.get("/api/agents/{name}/state")
async def list_state(site: SiteDep, name: str, thread: str | None = None) -> list[Report]:
    values = await site.read(lambda tx: memory.list_state(tx, check_agent(tx, site.home.path, name), thread=thread))
    return [dict(value) for value in values]


@router.get("/api/agents/{name}/wakes")
async def list_wakes(site: SiteDep, name: str) -> list[Report]:
    """Those that the agent has set itself, soonest first."""
    return await site.read(lambda tx: agents.wakes(tx, check_agent(tx, site.home.path, name)))


@router.post("/api/agents/{name}/run", status_code=202, response_model=Run)
async def start_run(site: SiteDep, name: str, body: Start | None = None) -> Any:
    return await site.store.try_write(actions.start, site.home, name, **dict(body or Start()))


@router.post("/api/agents/{name}/pause")
async def pause(site: SiteDep, name: str) -> Report:
    return await site.store.try_write(actions.pause, site.home.path, name, True)


@router.post("/api/agents/{name}/unpause")
async def unpause(site: SiteDep, name: str) -> Report:
    return await site.store.try_write(actions.pause, site.home.path, name, False)


@router.get("/api/runs", response_model=list[Run])
async def list_runs(
    request: Request,
    response: Response,
    site: SiteDep,
    agent: str | None = None,
    status: str | None = None,
    before: Before = None,
    limit: Limit = PAGE,
) -> Any:
    found = await site.read(history.runs, agent=agent, status=status, before=before, limit=limit + 1)
    return _linked(response, *page_of(request, found, limit, "before"))


@router.post("/api/runs/resume", response_model=list[Run])
async def resume_many(site: SiteDep, body: Selection | None = None) -> Any:
    if not (body and (body.agent or body.status)):
        raise UsageError("name an `agent` or a `status` in a JSON body")
    return await actions.resume_many(site.store, agent=body.agent, status=body.status)


@router.get("/api/runs/{run_id}", response_model=Run)
async def show_run(
    site: SiteDep,
    run_id: str,
    steps: Annotated[int | None, Query(ge=1, description="Keep only the last so many steps.")] = None,
    before: Annotated[int | None, Query(ge=1, description="Keep only the steps before this one.")] = None,
) -> Any:
    """With its `events`, `children`, open `request` and `timeline`."""
    return await site.read(timeline.show, run_id, steps=steps, before=before)


@router.get("/api/runs/{run_id}/prompts")
async def list_prompts(site: SiteDep, run_id: str) -> list[Report]:
    """What the model saw."""
    return await site.read(timeline.prompts, run_id)


@router.post("/api/runs/{run_id}/approve", response_model=Run)
async def approve(site: SiteDep, run_id: str, body: Approval | None = None) -> Any:
    return await site.store.try_write(actions.approve, run_id, call=body and body.call)


@router.post("/api/runs/{run_id}/deny", response_model=Run)
async def deny(site: SiteDep, run_id: str, body: Denial | None = None) -> Any:
    return await site.store.try_write(actions.deny, site.home.secrets, run_id, **dict(body or Denial()))


@router.post("/api/runs/{run_id}/answer", response_model=Run)
async def answer(site: SiteDep, run_id: str, body: Answer) -> Any:
    return await site.store.try_write(actions.answer, site.home.secrets, run_id, body.text, call=body.call)


@router.post("/api/runs/{run_id}/cancel", response_model=Run)
async def cancel(site: SiteDep, run_id: str) -> Any:
    return await site.store.try_write(actions.cancel, run_id)


@router.post("/api/runs/{run_id}/resume", response_model=Run)
async def resume(site: SiteDep, run_id: str) -> Any:
    return await site.store.try_write(actions.resume, run_id)


@router.get("/api/events", response_model=list[Event])
async def list_events(
    request: Request,
    response: Response,
    site: SiteDep,
    agent: str | None = None,
    before: Before = None,
    limit: Limit = PAGE,
) -> Any:
    found = await site.read(history.events, agent=agent, before=before, limit=limit + 1)
    return _linked(response, *page_of(request, found, limit, "before"))


@router.get("/api/events/{number}", response_model=Event)
async def show_event(site: SiteDep, number: Number) -> Any:
    return await site.read(history.event, number)


@router.get("/api/cost")
async def cost(site: SiteDep, agent: str | None = None, days: Annotated[int, Query(ge=1, le=366)] = 30) -> Report:
    name = agent and await site.read(check_agent, site.home.path, agent)
    return await site.read(spending.cost, site.home, agent=name, days=days)


@router.get("/api/nodes")
async def list_nodes(site: SiteDep) -> list[Report]:
    return await site.read(health.nodes)


@router.get("/metrics", response_class=Response)
async def metrics(site: SiteDep) -> Response:
    """In the text format of Prometheus."""
    scraped = await site.read(site.metrics.scrape, site.home, writable=not site.store.outage)
    return Response(scraped, media_type=CONTENT_TYPE_PLAIN_0_0_4)
