"""Holding a run against what its case expects."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from ...agents.tools.built_in import GROUPS
from ...state.common.text import encode
from ..reports.history import Report
from .case import CallPattern, Case


def calls_of(run: Report) -> list[Report]:
    """All that the model asked for, refused ones too."""
    return [call for entry in run["timeline"] for call in entry.get("calls", ())]


def failures(case: Case, run: Report, tools: list[str]) -> Iterator[str]:
    """`run` has its timeline, and `tools` are those that were declared to the model."""
    expect, calls = case.expect, calls_of(run)
    if run["status"] != expect.status or expect.reason not in (None, run["reason"]):
        wanted = " ".join(filter(None, [expect.status, expect.reason]))
        found = ": ".join(filter(None, [run["status"], run["reason"], run["detail"]]))
        yield f"expected the run to be {wanted}, but it is {found}"
    for pattern in expect.calls:
        if not any(_is_call(pattern, call) for call in calls):
            yield f"expected a call of {_spelled(pattern)}; {_made(calls, pattern[0])}"
    for pattern in expect.forbidden:
        for call in calls:
            if _is_call(pattern, call):
                yield f"made a forbidden call: {_spelled((call['tool'], call['arguments']))}"
    later = iter(calls)
    if not all(any(_is_call(pattern, call) for call in later) for pattern in expect.order):
        yield f"expected, in this order, {', '.join(map(_spelled, expect.order))}; {_made(calls)}"
    for part in expect.result:
        if part.casefold() not in (run["result"] or "").casefold():
            yield f"expected the result to contain {part!r}, but it is {run['result']!r}"
    if expect.output is not None and not matches(expect.output, run["output"]):
        yield f"expected the output {encode(expect.output)}, but it is {encode(run['output'])}"
    for name, most in (("steps", expect.steps), ("tokens", expect.tokens), ("usd", expect.usd)):
        if most is not None and run[name] > most:
            yield f"expected at most {most:,} {name}, but it took {run[name]:,}"
    yield from _misnamed([*case.results, *(tool for tool, _ in expect.forbidden)], tools)


def matches(pattern: Any, value: Any) -> bool:
    """A mapping may have more keys than its pattern, and in text `*` stands for anything."""
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(key in value and matches(pattern[key], value[key]) for key in pattern)
    if isinstance(pattern, list):
        return isinstance(value, list) and len(value) == len(pattern) and all(map(matches, pattern, value))
    if isinstance(pattern, str) and isinstance(value, str):
        return fnmatchcase(value.casefold(), re.sub(r"[?\[]", r"[\g<0>]", pattern.casefold()))
    return pattern == value and isinstance(pattern, bool) == isinstance(value, bool)


def _is_call(pattern: CallPattern, call: Report) -> bool:
    tool, arguments = pattern
    return matches(tool, call["tool"]) and (not arguments or matches(arguments, call["arguments"]))


def _misnamed(names: list[str], tools: list[str]) -> Iterator[str]:
    """A misspelt name would forbid nothing. A tool that the agent lacks may still be forbidden."""
    for name in dict.fromkeys(names):
        if tools and not any(matches(name, tool) for tool in tools):
            if close := get_close_matches(name, tools, 1, 0.85):
                yield f"the agent has no tool {name!r}; did you mean {close[0]!r}?"
            elif name in GROUPS or ":" in name:
                yield f"{name!r} is not the name of one tool; the agent has {', '.join(tools)}"


def _spelled(pattern: CallPattern) -> str:
    tool, arguments = pattern
    return f"{tool} {encode(arguments)}" if arguments else tool


def _made(calls: list[Report], in_full: str | None = None) -> str:
    made = [_spelled((call["tool"], call["arguments"] if call["tool"] == in_full else {})) for call in calls]
    return f"it called {', '.join(made) or 'nothing'}"
