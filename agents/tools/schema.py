"""Checking values against a JSON Schema that the owner or an MCP server wrote."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

from ...state.common.deadlines import DeadlineError, without_stalling
from ...state.common.text import shorten
from .base import ToolError

T = TypeVar("T")

MAX_FAULTS = 5


async def checked_in_time(check: Callable[..., T], /, *args: object) -> T:
    """Run a check of what a model wrote without stalling the event loop. One that takes too long refuses the value."""
    try:
        return await without_stalling(check, *args)
    except DeadlineError:
        raise ToolError(
            "This takes too long to check, which usually means that it does not match the schema or one of its "
            "patterns. Keep closely to them, with shorter values."
        ) from None


def schema_validator(schema: dict[str, Any]) -> Callable[[Any], Any]:
    """A function that returns a value that fits, and raises `ToolError` for one that does not."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    from .bounded_schema import bounded_validator

    validator = bounded_validator(_dialect(schema), schema)

    def validate(value: Any) -> Any:
        try:
            faults = [best_match([fault]) for fault in islice(validator.iter_errors(value), MAX_FAULTS)]
        except Unresolvable as error:
            raise ToolError(f"The schema refers to {error.ref}, which is not part of it.") from None
        except RecursionError:
            raise ToolError("The value or its schema is nested too deeply.") from None
        except (OverflowError, ValueError):
            raise ToolError("A number is too large to be checked against the schema.") from None
        if faults:
            found = "; ".join(f"at {fault.json_path}: {shorten(fault.message, 600)}" for fault in faults)
            raise ToolError(f"This does not fit the schema: {found}")
        return value

    return validate


def schema_problem(schema: Any) -> str | None:
    from jsonschema.exceptions import SchemaError
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict):
        return "a JSON Schema is a mapping, such as {type: object, properties: {…}}"
    try:
        _dialect(schema).check_schema(schema)
        resource = Resource.from_contents(schema, default_specification=DRAFT202012)
        for resolver, reference in _references(Registry().resolver_with_root(resource), resource):
            resolver.lookup(reference)
    except SchemaError as error:
        return f"not a valid JSON Schema at {error.json_path}: {shorten(error.message, 300)}"
    except Unresolvable as error:
        return f"$ref {error.ref!r} is not part of this schema, and nothing is fetched from elsewhere"
    except RecursionError:
        return "the schema is nested too deeply"
    return None


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    named = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema, Draft202012Validator) if named else Draft202012Validator


def _references(resolver: Any, resource: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        yield resolver, resource.contents["$ref"]
    for part in resource.subresources():
        yield from _references(resolver.in_subresource(part), part)
