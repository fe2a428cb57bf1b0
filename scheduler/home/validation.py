"""Pydantic's errors in the words of someone who edits a file."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ...state.common.config_types import Place, did_you_mean

MAX_FAULTS = 50
_EXPECTED = {
    "string_type": "must be text; put it in quotes",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "list_type": "must be a list",
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be a mapping of keys to values"),
}


def faults(error: ValidationError, model: type[BaseModel], data: Any) -> Iterator[tuple[Place, str]]:
    """Each fault's place in `data`, and its cause."""
    for details in error.errors(include_url=False)[:MAX_FAULTS]:
        place, _ = _written(details["loc"], data)
        if details["type"] == "extra_forbidden":
            key, around = str(details["loc"][-1]), details["loc"][:-1]
            keys = _keys_at(model, around, _written(around, data)[1])
            advice = did_you_mean(key, keys) or f"; the keys here are {', '.join(keys)}"
            yield place, _about(place[:-1], f"unknown key {key!r}{advice}")
        elif details["type"] == "missing":
            yield place, _about(place, f"{details['loc'][-1]!r} is missing")
        else:
            yield place, _about(place, _cause(details))


def _about(place: Place, cause: str) -> str:
    keys = ".".join(part for part in place if isinstance(part, str))
    return f"{keys}: {cause}" if keys else cause


def _cause(details: ErrorDetails) -> str:
    if details["input"] is None:
        return "has no value; give one, or leave the key out"
    if details["type"] == "literal_error":
        return f"{details['input']!r:.60} is not one of {details.get('ctx', {})['expected']}"
    return _EXPECTED.get(details["type"]) or details["msg"].removeprefix("Value error, ")


def _written(location: Place, data: Any) -> tuple[Place, Any]:
    """A place as it was written, so without the names of union members, and what stands there."""
    place: list[str | int] = []
    for part in location:
        inside: Any = dict(enumerate(data)) if isinstance(data, list) else data
        if isinstance(data, dict | list) and part in inside:
            place.append(part)
            data = inside[part]
    return tuple(place), data


def _keys_at(model: type[BaseModel], location: Place, section: dict[str, Any]) -> list[str]:
    models = [model]
    for part in map(str, location):
        fields = [owner.model_fields[part] for owner in models if part in owner.model_fields]
        models = [found for field in fields for found in _models_in(field.annotation)] or models
    # Of several kinds, such as triggers, the one meant is that whose required keys are given.
    meant = max(
        models, key=lambda kind: sum(f.is_required() and key in section for key, f in kind.model_fields.items())
    )
    return list(meant.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
