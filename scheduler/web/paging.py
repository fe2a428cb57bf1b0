"""Pagination. It goes by key where there is one, so that a late page costs no more than the first.

Each function returns a page and the URL of the next one. The caller asks its query for one item more than `limit`,
which shows whether there is a next page.
"""

from typing import Annotated, TypeVar

from fastapi import Path, Query, Request

from ..admin import memory
from ..reports.lookup import find_definition
from ..reports.types import AgentReport, EventReport, RunReport
from .dependencies import Site

Named = TypeVar("Named", bound=AgentReport)
Numbered = TypeVar("Numbered", bound=RunReport | EventReport)

MAX_PAGE = 1000
MAX_NUMBER = 2**63 - 1

Number = Annotated[int, Path(ge=0, le=MAX_NUMBER)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, le=MAX_NUMBER // 2)]
Before = Annotated[int | None, Query(ge=1, le=MAX_NUMBER, description="The `number` of the last one seen.")]


def page_by_name(request: Request, found: list[Named], limit: int) -> tuple[list[Named], str | None]:
    return found[:limit], _url_with(request, after=found[limit - 1]["name"]) if len(found) > limit else None


def page_by_number(request: Request, found: list[Numbered], limit: int) -> tuple[list[Numbered], str | None]:
    return found[:limit], _url_with(request, before=found[limit - 1]["number"]) if len(found) > limit else None


async def page_of_notes(
    request: Request, site: Site, name: str, *, thread: str | None = None, search: str | None, offset: int, limit: int
) -> tuple[list[memory.NoteReport], str | None]:
    """Notes are paged by offset, because search results have no key."""
    agent, end = find_definition(site.home, name).agent, offset + limit
    if search:
        found = await site.read(memory.search_notes, agent, search, thread=thread, limit=end + 1)
    else:
        found = await site.read(memory.list_notes, agent, thread=thread, limit=end + 1)
    return found[offset:end], _url_with(request, offset=end) if len(found) > end else None


def _url_with(request: Request, **changed: object) -> str:
    url = request.url.include_query_params(**changed)
    return f"{url.path}?{url.query}"
