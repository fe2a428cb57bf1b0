"""Lists come a page at a time, by key, so that a page costs the same wherever it lies."""

from typing import Annotated

from fastapi import Path, Query, Request

from ..admin import memory
from ..reports.history import Report
from ..reports.lookup import find_definition
from .dependencies import Site

MAX_PAGE = 1000
MAX_NUMBER = 2**63 - 1

Number = Annotated[int, Path(ge=0, le=MAX_NUMBER)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, le=MAX_NUMBER // 2)]
Before = Annotated[int | None, Query(ge=1, le=MAX_NUMBER, description="The `number` of the last one seen.")]


def page_of(request: Request, found: list[Report], limit: int, parameter: str) -> tuple[list[Report], str | None]:
    """The page, and the address of the next. `found` was asked for one more than `limit`, to see if there is one."""
    if len(found) <= limit:
        return found, None
    last = found[limit - 1][{"before": "number", "after": "name"}[parameter]]
    return found[:limit], _address(request, **{parameter: last})


async def page_of_notes(
    request: Request, site: Site, name: str, *, thread: str | None = None, search: str | None, offset: int, limit: int
) -> tuple[list[Report], str | None]:
    """By offset, since matches have no key to go by."""
    agent, end = find_definition(site.home, name).agent, offset + limit
    if search:
        found = await site.read(memory.search_notes, agent, search, thread=thread, limit=end + 1)
    else:
        found = await site.read(memory.list_notes, agent, thread=thread, limit=end + 1)
    return [dict(note) for note in found[offset:end]], _address(request, offset=end) if len(found) > end else None


def _address(request: Request, **changed: object) -> str:
    url = request.url.include_query_params(**changed)
    return f"{url.path}?{url.query}"
