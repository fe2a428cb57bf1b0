"""Turning a run that happened into a case."""

import re
from pathlib import Path
from typing import Any

import yaml

from ...state.tx import RefusedError
from ..home.reading import LARGEST
from ..reports import UsageError
from ..reports.history import Report
from .case import FOLDER, parse_case
from .judge import calls_of

_ROOM = 2
"""A later run may take this many times the steps and the money."""


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        bare = re.fullmatch(r"(?i)(?!(true|false|null)$)[a-z][\w ./-]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None if bare else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def save_case(home: Path, run: Report, name: str | None) -> Path:
    """`run` has its timeline. An existing file is never replaced."""
    if run["status"] not in ("done", "stopped", "failed") or not run["steps"]:
        raise RefusedError(f"run {run['id']} is {run['status']}; a case needs one that has taken a step and ended")
    name = re.sub(r"\.ya?ml$", "", name or f"{run['agent']}-{run['id'][:8]}")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError(f"{name!r} is not a name for a case; use letters, digits, - and _")
    file = f"{FOLDER}/{name}.yaml"
    text = yaml.dump(_case_of(run), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    if len(text.encode()) > LARGEST:
        raise RefusedError(f"the event and results of run {run['id']} are more than the 1 MB that a case may have")
    parse_case(text, file)
    path = home / file
    path.parent.mkdir(exist_ok=True)
    if path.exists():
        raise RefusedError(f"{path} exists; give the case another name")
    path.write_text(text, "utf-8")
    return path


def _case_of(run: Report) -> dict[str, Any]:
    events = [event["data"] for event in run["events"] if event["reason"] != "answers its question"]
    if len(events) != 1:
        raise RefusedError(f"run {run['id']} has {len(events)} events on record; a case has one")
    results: dict[str, list[str]] = {}
    for call in calls_of(run):
        if call["result"] and call["tool"] != "finish":
            results.setdefault(call["tool"], []).append(call["result"].get("whole") or call["result"]["text"])
    expect: dict[str, Any] = {"status": run["status"], "calls": list(results), "steps": run["steps"] * _ROOM}
    if run["output"] is not None:
        expect["output"] = run["output"]
    if run["usd"]:
        expect["usd"] = float(f"{run['usd'] * _ROOM:.2g}")
    return {
        "agent": run["agent"],
        "description": f"Run {run['id']} of {run['created_at']}",
        "event": {key: value for key, value in events[0].items() if key != "id"},
        "results": results,
        "expect": expect,
    }
