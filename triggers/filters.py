"""Validates and evaluates the JMESPath expressions of `filter` and `thread`, which read an event."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult

EVENT_FIELDS = ("id", "kind", "trigger", "time", "body", "headers", "path", "size", "media_type")
# In these nodes only the first child reads from the event. The other children read from its result.
_CHAINS = ("subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe")


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> ParsedResult:
    return jmespath.compile(expression)


def validate(expression: str) -> str:
    """Return the expression. Raises `ValueError` if it does not parse, or could never work on an event."""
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
    for name, *subfields in _event_fields(tree):
        # JMESPath reads a bare `null` as a field. No event has that field, so it does evaluate to null.
        if name not in (*EVENT_FIELDS, "null"):
            hint = f"`{name}` in backticks" if name in ("true", "false") else f"body.{name}, or the text '{name}'"
            raise ValueError(f"an event has no field {name!r}; do you mean {hint}?")
        if name == "headers" and subfields and subfields[0] != subfields[0].lower():
            raise ValueError(f"header names are in lower case; write {subfields[0].lower()!r}")
    return expression


def evaluate(expression: str, event: dict[str, Any]) -> Any:
    return _compiled(expression).search(event)


def matches(expression: str, event: dict[str, Any]) -> bool:
    """Whether the result is true by the rules of JMESPath: only null, false and empty values are false, not zero."""
    value = evaluate(expression, event)
    return not (value is None or value is False or value in ("", [], {}))


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _event_fields(node: Any) -> Iterator[list[str]]:
    """Yield each field that the expression reads from the event, followed by its subfield if one is named."""
    if not isinstance(node, dict) or node["type"] == "expref":
        return
    children = node["children"]
    if node["type"] == "field":
        yield [node["value"]]
    elif node["type"] == "subexpression" and children[0]["type"] == children[1]["type"] == "field":
        yield [children[0]["value"], children[1]["value"]]
    else:
        for child in children[:1] if node["type"] in _CHAINS else children:
            yield from _event_fields(child)
