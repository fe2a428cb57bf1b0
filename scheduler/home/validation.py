"""Rewords Pydantic's validation errors for the person who edits the file."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ...state.common.config_types import Place, did_you_mean

MAX_ERRORS = 50
_MESSAGES = {
    "string_type": "must be text; put it in quotes",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "list_type": "must be a list",
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be a mapping of keys to values"),
}


def explain_errors(error: ValidationError, model: type[BaseModel], data: object) -> Iterator[tuple[Place, str]]:
    """Yield the place and a message for each error that `model` found in `data`."""
    for details in error.errors(include_url=False)[:MAX_ERRORS]:
        place, _ = _resolve(details["loc"], data)
        if details["type"] == "extra_forbidden":
            key, parent = str(details["loc"][-1]), details["loc"][:-1]
            _, section = _resolve(parent, data)
            keys = _allowed_keys(model, parent, section)
            advice = did_you_mean(key, keys) or f"; the keys here are {', '.join(keys)}"
            yield place, _prefix_with_keys(place[:-1], f"unknown key {key!r}{advice}")
        elif details["type"] == "missing":
            yield place, _prefix_with_keys(place, f"{details['loc'][-1]!r} is missing")
        else:
            yield place, _prefix_with_keys(place, _message(details))


def _prefix_with_keys(place: Place, message: str) -> str:
    keys = ".".join(part for part in place if isinstance(part, str))
    return f"{keys}: {message}" if keys else message


def _message(details: ErrorDetails) -> str:
    if details["input"] is None:
        return "has no value; give one, or leave the key out"
    if details["type"] == "literal_error":
        return f"{details['input']!r:.60} is not one of {details.get('ctx', {})['expected']}"
    return _MESSAGES.get(details["type"]) or details["msg"].removeprefix("Value error, ")


def _resolve(location: Place, data: Any) -> tuple[Place, Any]:
    """Follow Pydantic's location through the data, and return the place that it reaches and the value there.

    Parts of the location that are not in the data, such as the names of union members, are skipped.
    """
    place: list[str | int] = []
    for part in location:
        children: Any = dict(enumerate(data)) if isinstance(data, list) else data
        if isinstance(data, dict | list) and part in children:
            place.append(part)
            data = children[part]
    return tuple(place), data


def _allowed_keys(model: type[BaseModel], location: Place, section: dict[str, object]) -> list[str]:
    candidates = [model]
    for part in map(str, location):
        fields = [parent.model_fields[part] for parent in candidates if part in parent.model_fields]
        candidates = [child for field in fields for child in _models_in(field.annotation)] or candidates

    def required_keys_given(candidate: type[BaseModel]) -> int:
        return sum(field.is_required() and key in section for key, field in candidate.model_fields.items())

    # A union, such as that of the triggers, has several candidates. The section's keys show which one was meant.
    return list(max(candidates, key=required_keys_given).model_fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
