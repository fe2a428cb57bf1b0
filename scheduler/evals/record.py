"""Recording a past run as a case."""

import io
import re
from pathlib import Path
from typing import Any

import yaml

from ...agents.documents.encodings import as_text
from ...state.common.blocking import in_thread
from ...state.common.secrets import Secrets
from ...state.common.text import decode
from ...state.db.store import Store
from ...state.db.transaction import RefusedError, Tx
from ...state.queue import batch
from ...state.queue.entries import JournalEntry, PrecheckEntry
from ...state.queue.options import RunOptions
from ...state.types import RESUMABLE, RunStatus
from ...triggers.filters import EVENT_FIELDS
from ..home.text_files import MAX_FILE_SIZE
from ..reports import UsageError, timeline
from ..reports.lookup import find_run
from ..reports.types import RunDetail
from .assertions import calls_of
from .case import FOLDER, parse_case

_HEADROOM = 2
"""A run of the case may take this many times the steps and the money of the recorded run."""


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        bare = re.fullmatch(r"(?i)(?!(true|false|null)$)[a-z][\w ./-]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None if bare else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


async def save_case(store: Store, secrets: Secrets, home: Path, run_id: str, name: str | None) -> Path:
    """Write the run as a case, and return the file's path. An existing file is never replaced."""
    run, entries = await store.try_read(timeline.show_with_journal, run_id)
    if run["status"] not in (RunStatus.DONE, *RESUMABLE) or not run["steps"]:
        raise RefusedError(f"run {run['id']} is {run['status']}; a case needs one that has taken a step and ended")
    name = re.sub(r"\.ya?ml$", "", name or f"{run['agent']}-{run['id'][:8]}")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError(f"{name!r} is not a name for a case; use letters, digits, - and _")
    file = f"{FOLDER}/{name}.yaml"
    inputs = await store.try_read(_inputs, run, entries)
    if content := inputs.get("content"):
        if not (reader := await in_thread(as_text, io.BytesIO(content))):
            raise RefusedError(f"the file of run {run['id']} is not text, so a case cannot hold it")
        inputs["content"] = reader.read()
    case = {
        "agent": run["agent"],
        "description": f"Run {run['id']} of {run['created_at']}",
        **inputs,
        **_results_and_expectations(run),
    }
    text = yaml.dump(secrets.scrub_all(case), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    if len(text.encode()) > MAX_FILE_SIZE:
        raise RefusedError(f"the event and results of run {run['id']} are more than the 1 MB that a case may have")
    parse_case(text, file)
    path = home / file
    path.parent.mkdir(exist_ok=True)
    if path.exists():
        raise RefusedError(f"{path} exists; give the case another name")
    path.write_text(text, "utf-8")
    return path


def _inputs(tx: Tx, run: RunDetail, entries: list[JournalEntry]) -> dict[str, Any]:
    events = batch.events_of(tx, run["id"])
    if len(events) != 1:
        raise RefusedError(f"run {run['id']} has {len(events)} events on record; a case has one")
    event = {key: value for key, value in decode(events[0].json(tx)).items() if key in EVENT_FIELDS and key != "id"}
    inputs = {
        "text": RunOptions.from_json(find_run(tx, run["id"]).options).prompt,
        "event": event if "path" in event else event | {"body": event.get("body")},
        "content": events[0].content(tx) or None,
        "check": next((entry.output for entry in entries if isinstance(entry, PrecheckEntry)), None),
    }
    return {key: value for key, value in inputs.items() if value is not None}


def _results_and_expectations(run: RunDetail) -> dict[str, Any]:
    results: dict[str, list[str]] = {}
    for call in calls_of(run):
        if (result := call.get("result")) and call["tool"] != "finish":
            results.setdefault(call["tool"], []).append(result.get("whole") or result["text"])
    expect: dict[str, Any] = {"status": str(run["status"]), "calls": list(results), "steps": run["steps"] * _HEADROOM}
    if run["output"] is not None:
        expect["output"] = run["output"]
    if run["usd"]:
        expect["usd"] = float(f"{run['usd'] * _HEADROOM:.2g}")
    return {"results": results, "expect": expect}
