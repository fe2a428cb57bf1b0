"""The HTTP API, which offers the same reports and actions as the commands."""

import re
from typing import Annotated, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import AwareDatetime, NaiveDatetime

from ...state.common.config_types import parse_moment
from ..admin import actions, memory, renames
from ..reports import UsageError, agents, batches, health, history, spending, timeline
from ..reports.history import PAGE
from ..reports.lookup import check_agent
from ..reports.types import (
    AgentDetail,
    AgentReport,
    CostReport,
    EventDetail,
    EventReport,
    FileReport,
    NodeReport,
    Overview,
    PauseResult,
    PromptReport,
    RenameResult,
    RunDetail,
    RunReport,
    ScheduledRunReport,
    WhyReport,
)
from .dependencies import SiteDep
from .paging import MAX_PAGE, Before, Limit, Number, Offset, page_by_name, page_by_number, page_of_notes
from .schemas import Answer, Approval, Denial, Event, File, JsonObject, Refusal, Rename, Run, Selection, Start

T = TypeVar("T")

# `AuthMiddleware` checks the token. This dependency only declares it to OpenAPI.
router = APIRouter(
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"4XX": {"model": Refusal}, 503: {"model": Refusal}},
    generate_unique_id_function=lambda route: route.name,
)


def _with_next_link(response: Response, page: list[T], next_url: str | None) -> list[T]:
    if next_url:
        response.headers["link"] = f'<{next_url}>; rel="next"'
    return page


@router.get("/api/status", response_model=JsonObject, include_in_schema=False)
@router.get("/api/overview", response_model=JsonObject)
async def overview(site: SiteDep) -> Overview:
    return await site.read(health.overview, site.home)


@router.get("/api/agents", response_model=list[JsonObject])
async def list_agents(
    request: Request, response: Response, site: SiteDep, after: str = "", limit: Limit = MAX_PAGE
) -> list[AgentReport]:
    """List the agents by name, from the one that follows `after`."""
    found = await site.read(agents.agents, site.home, after=after, limit=limit + 1)
    return _with_next_link(response, *page_by_name(request, found, limit))


@router.get("/api/agents/{name}", response_model=JsonObject)
async def show_agent(site: SiteDep, name: str) -> AgentDetail:
    return await site.read(agents.agent, site.home, name)


@router.get("/api/agents/{name}/why", response_model=JsonObject)
async def why(site: SiteDep, name: str, limit: Limit = health.MAX_LISTED) -> WhyReport:
    return await site.read(health.why, site.home, name, limit=limit)


@router.get("/api/agents/{name}/next")
async def next_fires(
    site: SiteDep, name: str, after: AwareDatetime | NaiveDatetime | None = None, count: Limit = 5
) -> list[str]:
    """List the agent's next fires as ISO times, soonest first. An `after` with no offset is in the home's zone."""
    try:
        start = after and parse_moment(after, site.home.settings.zone).timestamp()
    except ValueError as error:
        raise UsageError(f"`after`: {error}") from None
    return [fire["time"] for fire in await site.read(agents.upcoming_fires, site.home, name, after=start, count=count)]


@router.get("/api/agents/{name}/notes", response_model=list[JsonObject])
async def list_notes(
    request: Request,
    response: Response,
    site: SiteDep,
    name: str,
    thread: str | None = None,
    search: str | None = None,
    offset: Offset = 0,
    limit: Limit = MAX_PAGE,
) -> list[memory.NoteReport]:
    """List the agent's notes, newest first. With `search`, list the best matches by text."""
    page = await page_of_notes(request, site, name, thread=thread, search=search, offset=offset, limit=limit)
    return _with_next_link(response, *page)


@router.get("/api/agents/{name}/state", response_model=list[JsonObject])
async def list_state(site: SiteDep, name: str, thread: str | None = None) -> list[memory.StateReport]:
    return await site.read(lambda tx: memory.list_state(tx, check_agent(tx, site.home.path, name), thread=thread))


@router.get("/api/agents/{name}/wakes", response_model=list[JsonObject])
async def list_wakes(site: SiteDep, name: str) -> list[ScheduledRunReport]:
    """List the runs that the agent has scheduled for itself, soonest first."""
    return await site.read(lambda tx: agents.self_scheduled_runs(tx, check_agent(tx, site.home.path, name)))


@router.post("/api/agents/{name}/run", status_code=202, response_model=Run)
async def start_run(
    site: SiteDep, name: str, body: Start | None = None, idempotency_key: Annotated[str | None, Header()] = None
) -> RunReport:
    """Queue a run. The same request with the same `Idempotency-Key` gets the run that the first one started."""
    options = dict(body or Start())
    return await site.store.try_write(actions.start, site.home, name, idempotency_key=idempotency_key, **options)


@router.post("/api/agents/{name}/pause", response_model=JsonObject)
async def pause(site: SiteDep, name: str) -> PauseResult:
    return await site.store.try_write(actions.pause, site.home.path, name, True)


@router.post("/api/agents/{name}/unpause", response_model=JsonObject)
async def unpause(site: SiteDep, name: str) -> PauseResult:
    return await site.store.try_write(actions.pause, site.home.path, name, False)


@router.post("/api/agents/{name}/rename", response_model=JsonObject)
async def rename(site: SiteDep, name: str, body: Rename) -> RenameResult:
    """Move the runs and data of an agent that is removed or disabled to the agent `to`."""
    return await renames.rename(site.store, site.home, name, body.to)


@router.get("/api/runs", response_model=list[Run])
async def list_runs(
    request: Request,
    response: Response,
    site: SiteDep,
    agent: str | None = None,
    status: str | None = None,
    before: Before = None,
    limit: Limit = PAGE,
) -> list[RunReport]:
    found = await site.read(history.runs, agent=agent, status=status, before=before, limit=limit + 1)
    return _with_next_link(response, *page_by_number(request, found, limit))


@router.post("/api/runs/resume", response_model=list[Run])
async def resume_many(site: SiteDep, body: Selection | None = None) -> list[RunReport]:
    return await actions.resume_many(site.store, **_chosen(body))


@router.post("/api/runs/cancel", response_model=list[Run])
async def cancel_many(site: SiteDep, body: Selection | None = None) -> list[RunReport]:
    return await actions.cancel_many(site.store, **_chosen(body))


def _chosen(body: Selection | None) -> JsonObject:
    if not (body and (body.agent or body.status or body.restored)):
        raise UsageError("name an `agent` or a `status`, or set `restored`, in a JSON body")
    return dict(body)


@router.get("/api/runs/{run_id}", response_model=Run)
async def show_run(
    site: SiteDep,
    run_id: str,
    steps: Annotated[int | None, Query(ge=1, description="Keep only the last so many steps.")] = None,
    before: Annotated[int | None, Query(ge=1, description="Keep only the steps before this one.")] = None,
) -> RunDetail | Response:
    """Show the run with its `events`, `children`, open `request` and `timeline`."""
    found = await site.read(timeline.show, run_id, steps=steps, before=before)
    if any("shortened" in event for event in found["events"]):
        return StreamingResponse(batches.whole_json(site.store, found), media_type="application/json")
    return found


@router.get("/api/runs/{run_id}/prompts", response_model=list[JsonObject])
async def list_prompts(site: SiteDep, run_id: str) -> list[PromptReport]:
    """List what the model saw at the start of each prompt."""
    return await site.read(timeline.prompts, run_id)


@router.get("/api/runs/{run_id}/files", response_model=list[File])
async def list_files(site: SiteDep, run_id: str) -> list[FileReport]:
    """List the files that the run handed in."""
    return (await site.read(history.run, run_id))["files"]


# The page has its own path, at which a reader who is not logged in is sent to the login.
@router.get("/runs/{run_id}/files/{name}", include_in_schema=False)
@router.get("/api/runs/{run_id}/files/{name}", response_class=Response)
async def download_file(site: SiteDep, run_id: str, name: str) -> Response:
    """Give a file as a download. A model made it, so a browser is never told that it could show or run it."""
    content = await site.read(history.file_content, run_id, name)
    fallback = re.sub(r"[^\w. ()-]", "_", name, flags=re.ASCII)
    disposition = f"attachment; filename=\"{fallback}\"; filename*=UTF-8''{quote(name, safe='')}"
    return Response(content, media_type="application/octet-stream", headers={"content-disposition": disposition})


@router.post("/api/runs/{run_id}/approve", response_model=Run)
async def approve(site: SiteDep, run_id: str, body: Approval | None = None) -> RunReport:
    return await site.store.try_write(actions.approve, run_id, call=body and body.call)


@router.post("/api/runs/{run_id}/deny", response_model=Run)
async def deny(site: SiteDep, run_id: str, body: Denial | None = None) -> RunReport:
    return await site.store.try_write(actions.deny, site.home.secrets, run_id, **dict(body or Denial()))


@router.post("/api/runs/{run_id}/answer", response_model=Run)
async def answer(site: SiteDep, run_id: str, body: Answer) -> RunReport:
    return await site.store.try_write(actions.answer, site.home.secrets, run_id, body.text, call=body.call)


@router.post("/api/runs/{run_id}/cancel", response_model=Run)
async def cancel(site: SiteDep, run_id: str) -> RunReport:
    return await site.store.try_write(actions.cancel, run_id)


@router.post("/api/runs/{run_id}/resume", response_model=Run)
async def resume(site: SiteDep, run_id: str) -> RunReport:
    return await site.store.try_write(actions.resume, run_id)


@router.get("/api/events", response_model=list[Event])
async def list_events(
    request: Request,
    response: Response,
    site: SiteDep,
    agent: str | None = None,
    before: Before = None,
    limit: Limit = PAGE,
) -> list[EventReport]:
    found = await site.read(history.events, agent=agent, before=before, limit=limit + 1)
    return _with_next_link(response, *page_by_number(request, found, limit))


@router.get("/api/events/{number}", response_model=Event)
async def show_event(site: SiteDep, number: Number) -> EventDetail:
    return await site.read(history.event, number)


@router.get("/api/cost", response_model=JsonObject)
async def cost(site: SiteDep, agent: str | None = None, days: Annotated[int, Query(ge=1, le=366)] = 30) -> CostReport:
    name = agent and await site.read(check_agent, site.home.path, agent)
    return await site.read(spending.cost, site.home, agent=name, days=days)


@router.get("/api/nodes", response_model=list[JsonObject])
async def list_nodes(site: SiteDep) -> list[NodeReport]:
    return await site.read(health.nodes)


@router.get("/metrics", response_class=Response)
async def metrics(site: SiteDep) -> Response:
    """Give the metrics in the text format of Prometheus."""
    scraped = await site.read(site.metrics.scrape, site.home, writable=not site.store.outage)
    return Response(scraped, media_type=CONTENT_TYPE_PLAIN_0_0_4)
