"""Turning the driver's tuples into objects of a declared row type."""

from collections import namedtuple
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from typing import Any, get_args, get_type_hints

Converter = Callable[[Any], Any]


def converter_for(annotation: Any) -> Converter | None:
    """Return what gives a stored value its type, for the two that a driver cannot know: enums, and bool on SQLite."""
    options = get_args(annotation) or (annotation,)
    if bool in options:
        return lambda value: value if value is None else bool(value)
    enums = [option for option in options if isinstance(option, type) and issubclass(option, Enum)]
    members = {member.value: member for enum in enums for member in enum}
    return (lambda value: members.get(value, value)) if members else None


@lru_cache(maxsize=1024)
def row_factory(row_type: type, columns: tuple[str, ...]) -> Callable[[Iterable[Any]], Any]:
    """`row_type` is a class from `state.rows`, or a `NamedTuple` whose fields are the columns in their order."""
    if fields := getattr(row_type, "_fields", None):
        if len(fields) != len(columns):
            raise TypeError(f"{row_type.__name__} has the fields {fields}, but the query gives {columns}")
        made: Any = row_type
    else:
        fields = columns
        bases = (namedtuple(row_type.__name__, columns, rename=True), row_type)  # pyright: ignore
        made = type(row_type.__name__, bases, {"__slots__": ()})
    hints = get_type_hints(row_type)
    converters = [(index, convert) for index, name in enumerate(fields) if (convert := converter_for(hints.get(name)))]

    def make(values: Iterable[Any]) -> Any:
        values = list(values)
        for index, convert in converters:
            values[index] = convert(values[index])
        return made._make(values)

    return make if converters else made._make
