"""Checking a run against what its case expects."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from ...agents.tools.built_in import GROUPS
from ...state.common.text import encode
from ..reports.types import CallReport, RunDetail
from .case import CallPattern, Case


def calls_of(run: RunDetail) -> list[CallReport]:
    """Return every tool call that the model asked for, including those that were refused."""
    return [call for entry in run["timeline"] for call in entry.get("calls", ())]


def failures(case: Case, run: RunDetail, tools: list[str]) -> Iterator[str]:
    """Yield a sentence for each expectation that the run does not meet. `tools` were declared to the model."""
    expect, calls = case.expect, calls_of(run)
    if run["status"] != expect.status or expect.reason not in (None, run["reason"]):
        wanted = " ".join(filter(None, [expect.status, expect.reason]))
        found = ": ".join(filter(None, [run["status"], run["reason"], run["detail"]]))
        yield f"expected the run to be {wanted}, but it is {found}"
    for pattern in expect.calls:
        if not any(_matches_call(pattern, call) for call in calls):
            yield f"expected a call of {_format_pattern(pattern)}; {_describe_calls(calls, pattern[0])}"
    for pattern in expect.forbidden:
        for call in calls:
            if _matches_call(pattern, call):
                yield f"made a forbidden call: {_format_pattern((call['tool'], call['arguments']))}"
    remaining = iter(calls)
    if not all(any(_matches_call(pattern, call) for call in remaining) for pattern in expect.order):
        yield f"expected, in this order, {', '.join(map(_format_pattern, expect.order))}; {_describe_calls(calls)}"
    for part in expect.result:
        if part.casefold() not in (run["result"] or "").casefold():
            yield f"expected the result to contain {part!r}, but it is {run['result']!r}"
    if expect.output is not None and not matches(expect.output, run["output"]):
        yield f"expected the output {encode(expect.output)}, but it is {encode(run['output'])}"
    for unit, limit, used in (
        ("steps", expect.steps, run["steps"]),
        ("tokens", expect.tokens, run["tokens"]),
        ("usd", expect.usd, run["usd"]),
    ):
        if limit is not None and used > limit:
            yield f"expected at most {limit:,} {unit}, but it took {used:,}"
    yield from _misspelt_tools([*case.results, *(tool for tool, _ in expect.forbidden)], tools)


def matches(pattern: Any, value: Any) -> bool:
    """Whether the value fits the pattern. A mapping may have extra keys, and in text `*` stands for anything."""
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(key in value and matches(pattern[key], value[key]) for key in pattern)
    if isinstance(pattern, list):
        return isinstance(value, list) and len(value) == len(pattern) and all(map(matches, pattern, value))
    if isinstance(pattern, str) and isinstance(value, str):
        return fnmatchcase(value.casefold(), re.sub(r"[?\[]", r"[\g<0>]", pattern.casefold()))
    return pattern == value and isinstance(pattern, bool) == isinstance(value, bool)


def _matches_call(pattern: CallPattern, call: CallReport) -> bool:
    tool, arguments = pattern
    return matches(tool, call["tool"]) and (not arguments or matches(arguments, call["arguments"]))


def _misspelt_tools(names: list[str], tools: list[str]) -> Iterator[str]:
    """Report tool names that look misspelt, as they would forbid nothing. Other unknown names are allowed."""
    for name in dict.fromkeys(names):
        if tools and not any(matches(name, tool) for tool in tools):
            if close := get_close_matches(name, tools, 1, 0.85):
                yield f"the agent has no tool {name!r}; did you mean {close[0]!r}?"
            elif name in GROUPS or ":" in name:
                yield f"{name!r} is not the name of one tool; the agent has {', '.join(tools)}"


def _format_pattern(pattern: CallPattern) -> str:
    tool, arguments = pattern
    return f"{tool} {encode(arguments)}" if arguments else tool


def _describe_calls(calls: list[CallReport], with_arguments: str | None = None) -> str:
    made = [
        _format_pattern((call["tool"], call["arguments"] if call["tool"] == with_arguments else {})) for call in calls
    ]
    return f"it called {', '.join(made) or 'nothing'}"
