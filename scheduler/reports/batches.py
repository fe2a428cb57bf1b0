"""The events in the report of a run. Those of a large batch are shortened, and loaded whole only one at a time."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ...state.common.text import decode, shorten
from ...state.db.store import Store
from ...state.db.transaction import Tx, new_id
from ...state.queries import lookups
from ...state.queue.batch import MAX_HELD_TOTAL, data_of
from .history import event_detail, event_report
from .types import EventDetail

MAX_EVENTS = 100
MAX_PREVIEW = 16_000
_CHUNK = 1024 * 1024


def event_previews(tx: Tx, run_id: str) -> list[EventDetail]:
    headers, previews = lookups.events_of_run(tx, run_id, MAX_EVENTS), []
    for header in headers:
        data = data_of(tx, header.number) or "{}"
        if len(headers) == 1 or len(data) <= max(MAX_HELD_TOTAL // len(headers), MAX_PREVIEW):
            previews.append(event_detail(header, data))
        else:
            previews.append({**event_report(header), "data": {"text": shorten(data, MAX_PREVIEW)}, "shortened": True})
    return previews


def whole_event(store: Store, event: EventDetail) -> EventDetail:
    return {**event, "data": decode(store.read_now(data_of, event["number"]))} if "shortened" in event else event


def whole_json(store: Store, run: Mapping[str, Any]) -> Iterator[str]:
    """Yield the JSON of a run's report in pieces, with all of each event. This blocks on the database."""
    gap = new_id()
    numbers = [event["number"] for event in run["events"] if "shortened" in event]
    events = [
        {key: value for key, value in event.items() if key != "shortened"} | {"data": gap}
        if "shortened" in event
        else event
        for event in run["events"]
    ]
    first, *rest = json.dumps({**run, "events": events}, indent=2, ensure_ascii=False).split(f'"{gap}"')
    yield first
    for number, text in zip(numbers, rest, strict=True):
        data = store.read_now(data_of, number) or "null"
        yield from (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))
        yield text
