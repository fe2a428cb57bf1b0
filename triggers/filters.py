"""JMESPath over events."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult

EVENT_FIELDS = ("id", "kind", "trigger", "time", "body", "headers", "path", "size", "media_type")
# Their first child is read from the event itself, and the others from what that gives.
_CHAINS = ("subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe")


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> ParsedResult:
    return jmespath.compile(expression)


def check(expression: str) -> str:
    """Refuse what does not parse, and what parses but could never work on an event."""
    try:
        tree = _compiled(expression).parsed
    except (JMESPathError, RecursionError) as error:
        cause = str(error).partition("\n")[0].partition(", for expression")[0].rstrip(":")
        raise ValueError(
            f"{expression!r} is not JMESPath ({cause}); text goes in 'quotes', numbers in `ticks`"
        ) from None
    for node in _nodes(tree):
        if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
            raise ValueError(f"JMESPath has no function {node['value']}()")
    for name, *within in _paths(tree):
        # A bare null is a field that no event has, and so means what its writer meant.
        if name not in (*EVENT_FIELDS, "null"):
            hint = f"`{name}` in backticks" if name in ("true", "false") else f"body.{name}, or the text '{name}'"
            raise ValueError(f"an event has no field {name!r}; do you mean {hint}?")
        if name == "headers" and within and within[0] != within[0].lower():
            raise ValueError(f"header names are in lower case; write {within[0].lower()!r}")
    return expression


def evaluate(expression: str, event: dict[str, Any]) -> Any:
    return _compiled(expression).search(event)


def holds(expression: str, event: dict[str, Any]) -> bool:
    """Truth as JMESPath has it: zero is true, and only null, false and what is empty are not."""
    value = evaluate(expression, event)
    return not (value is None or value is False or value in ("", [], {}))


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _paths(node: Any) -> Iterator[list[str]]:
    """What the expression reads from the event itself: a field, and the field within it if it names one."""
    if not isinstance(node, dict) or node["type"] == "expref":
        return
    children = node["children"]
    if node["type"] == "field":
        yield [node["value"]]
    elif node["type"] == "subexpression" and children[0]["type"] == children[1]["type"] == "field":
        yield [children[0]["value"], children[1]["value"]]
    else:
        for child in children[:1] if node["type"] in _CHAINS else children:
            yield from _paths(child)
