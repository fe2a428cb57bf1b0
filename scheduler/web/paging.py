"""Lists come a page at a time, by key, so that a page costs the same wherever it lies."""

from typing import Annotated

from fastapi import Path, Query, Request

from ..reports.history import Report

LARGEST_PAGE = 1000
LARGEST_NUMBER = 2**63 - 1

Number = Annotated[int, Path(ge=0, le=LARGEST_NUMBER)]
Limit = Annotated[int, Query(ge=1, le=LARGEST_PAGE)]
Before = Annotated[int | None, Query(ge=1, le=LARGEST_NUMBER, description="The `number` of the last one seen.")]


def page_of(request: Request, found: list[Report], limit: int, parameter: str) -> tuple[list[Report], str | None]:
    """The page, and the address of the next. `found` was asked for one more than `limit`, to see if there is one."""
    if len(found) <= limit:
        return found, None
    last = found[limit - 1][{"before": "number", "after": "name"}[parameter]]
    url = request.url.include_query_params(**{parameter: last})
    return found[:limit], f"{url.path}?{url.query}"
