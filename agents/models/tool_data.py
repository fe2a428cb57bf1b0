"""Leaves out what a model cannot take of a tool's schema or result, so that one tool cannot fail a whole run."""

import copy
import re
from itertools import takewhile
from typing import Any

from ...state.types import FaultKind
from .attachments import attachments_of, withhold
from .info import ModelInfo
from .messages import ModelFaultError, Reply, Turn

_ABOUT_A_FILE = re.compile(r"(?i)image|pdf|document|media|vision|multi.?modal")


def drop_refused_files(turns: list[Turn], info: ModelInfo, fault: ModelFaultError) -> bool:
    """Take the files out of the latest turns, or else out of all, and return whether a retry may now succeed."""
    if fault.kind != FaultKind.REJECTED or fault.billed or not _ABOUT_A_FILE.search(str(fault)):
        return False
    latest = list(takewhile(lambda turn: not isinstance(turn, Reply), reversed(turns)))
    for candidates in (latest, turns):
        if sent := [file for file in attachments_of(candidates) if not info.why_not_attached(file)]:
            withhold(candidates, sent, "the model's provider refused it")
            return True
    return False


def transformable(schema: dict[str, Any], transformer: Any) -> dict[str, Any]:
    """Return the schema, without its references if the model's transformer must inline them and cannot."""
    from pydantic_ai.exceptions import UserError

    if transformer is None or (plain := _without_references(schema)) == schema:
        return schema
    try:
        transformer(copy.deepcopy(schema), strict=False).walk()
    except (UserError, RecursionError):
        return plain
    return schema


def _without_references(node: Any) -> Any:
    if isinstance(node, dict):
        kept = (item for item in node.items() if item[0] != "$ref" or not isinstance(item[1], str))
        return {key: _without_references(value) for key, value in kept}
    return list(map(_without_references, node)) if isinstance(node, list) else node
