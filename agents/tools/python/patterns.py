"""Keeps the patterns in a tool's type hints away from Python's `re`, which a model's text could stall for ever."""

import re
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticKnownError, SchemaValidator, core_schema

from ....state.common import patterns


def validator_of(model: type[BaseModel]) -> Any:
    """Return the model's validator. Patterns that pydantic would give to `re` are matched under a deadline instead."""
    replaced: list[object] = []

    def rewrite(schema: Any, engine: str | None) -> Any:
        if type(schema) in (list, tuple):
            return type(schema)(rewrite(item, engine) for item in schema)
        if type(schema) is not dict:
            return schema
        if isinstance(config := schema.get("config"), dict):
            engine = config.get("regex_engine", engine)
        pattern = schema.get("pattern") if schema.get("type") == "str" else None
        if pattern and (isinstance(pattern, re.Pattern) or schema.get("regex_engine", engine) == "python-re"):
            replaced.append(pattern)
            return _with_bounded_pattern(schema)
        return {key: value if key == "metadata" else rewrite(value, engine) for key, value in schema.items()}

    schema = rewrite(model.__pydantic_core_schema__, None)
    # Left to itself, pydantic would reuse the validators that the nested models were built with.
    return SchemaValidator(schema, _use_prebuilt=False) if replaced else model.__pydantic_validator__


def _with_bounded_pattern(schema: Any) -> core_schema.CoreSchema:
    rest: Any = dict(schema)
    pattern, ref = rest.pop("pattern"), rest.pop("ref", None)

    def check(text: str) -> str:
        if not patterns.search(pattern, text):
            raise PydanticKnownError("string_pattern_mismatch", {"pattern": getattr(pattern, "pattern", pattern)})
        return text

    return core_schema.no_info_after_validator_function(check, rest, ref=ref)
