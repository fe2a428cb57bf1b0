"""JSON Schema validators that keep to a deadline, whatever the schema and the value are."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

from jsonschema import ValidationError, _keywords, _legacy_keywords, _utils, validators
from referencing import Registry

from ...state.common import patterns
from ...state.common.deadlines import seconds_left
from ...state.common.text import shorten

MAX_MESSAGE = 300
_Keyword = Callable[[Any, Any, Any, Any], Iterable[ValidationError] | None]

# jsonschema has no option for its regex engine, and `unevaluatedProperties` matches patterns deep inside its helpers.
for _module in (_keywords, _legacy_keywords, _utils):
    vars(_module)["re"] = SimpleNamespace(search=patterns.search)


def bounded_validator(dialect: type, schema: dict[str, Any]) -> Any:
    """Return a validator that raises `DeadlineError` when its time is up. Its messages are short."""
    # An empty registry, as the default one fetches references over the network.
    return _bounded_dialect(dialect)(_without_dialects(schema), registry=Registry())


@cache
def _bounded_dialect(dialect: Any) -> Any:
    keywords = dialect.VALIDATORS | {"uniqueItems": _unique_items}
    return validators.extend(dialect, {name: _bounded(keyword) for name, keyword in keywords.items()})


def _bounded(keyword: _Keyword) -> _Keyword:
    def check(validator: Any, argument: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        seconds_left()
        for error in keyword(validator, argument, instance, schema) or ():
            # `anyOf` keeps the errors of all its branches, and each of them quotes the whole value.
            if len(error.message) > 2 * MAX_MESSAGE:
                error.message = shorten(error.message, MAX_MESSAGE)
                error.args = (error.message,)
            yield error

    return check


def _unique_items(validator: Any, unique: bool, instance: Any, schema: Any) -> Iterator[ValidationError]:
    """Check `uniqueItems` by hashing. The library compares each object with every other."""
    if unique and isinstance(instance, list) and len(set(map(_hashable, instance))) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    # As text, `true` differs from 1, and no choice of numbers makes their hashes collide.
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _without_dialects(schema: Any) -> Any:
    """Return the schema without `$schema`, at which the library would go back to its own validator."""
    if isinstance(schema, list):
        return list(map(_without_dialects, schema))
    if not isinstance(schema, dict):
        return schema
    kept = ((key, value) for key, value in schema.items() if key != "$schema" or not isinstance(value, str))
    return {key: value if key == "const" else _without_dialects(value) for key, value in kept}
