"""Takes the arguments of a call as the model meant them, where the tool's schema leaves only one meaning.

This happens once, before the reply is recorded, so approvals, duplicate detection and the tool all see the same call.
Whatever is ambiguous stays as it was written, and the tool's own validation refuses it.
"""

import ast
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...state.common.text import clean_json
from ..models.messages import ToolCall

Schema = dict[str, Any]

_MAX_ENCODINGS = 3
_MAX_LITERAL = 100_000
_MAX_SCHEMA_DEPTH = 8
_MAX_ALTERNATIVES = 64
_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)
_INTEGER = re.compile(r"([+-]?[0-9]{1,100})(\.0*)?")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
# A text with a separator in it may stand for one item or for several.
_ONE_ITEM = re.compile(r"[^\s,;|\[{][^\s,;|]*")
_BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)
_NULLS = ("", "null", "none")
_ENVELOPES = ("arguments", "parameters", "args", "input", "properties")
_NAME_DECORATION = re.compile(r"^(functions?|tools?|default_api)[.:]|<\|.*", re.DOTALL)
_COMBINING = ("anyOf", "oneOf", "allOf", "$ref")
_PLAIN_KEYWORDS = {"type", "title", "description", "default", "minimum", "maximum"}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


def coerce_call(call: ToolCall, tools: list[dict[str, Any]]) -> ToolCall:
    """Return the call with its name and arguments as `tools` declares them. A call that fits is not changed."""
    names = (call.name, _NAME_DECORATION.sub("", call.name).strip())
    tool = next((tool for name in names for tool in tools if tool["name"] == name), None)
    if tool is None:
        return call
    # A lax server's schema may hold anything in any place.
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        return ToolCall(call.id, tool["name"], _coerce_arguments(call.arguments, tool["parameters"]))
    return ToolCall(call.id, tool["name"], call.arguments)


def _coerce_arguments(text: str, schema: Schema) -> str:
    try:
        written = arguments = json.loads(text)
    except ValueError:
        written, arguments = text, _decode(text)
    if _is_plainly_right(written, schema):
        return text
    if isinstance(arguments, str) and not _is_null(arguments):
        arguments = _decode(arguments)
    if _is_null(arguments) or arguments == []:
        arguments = {}
    if isinstance(arguments, list) and len(arguments) == 1:
        (arguments,) = arguments
    if not isinstance(arguments, dict):
        return text
    coerced = _Coercer(schema).coerce(_without_envelope(arguments, schema), schema)
    return text if _same(coerced, written) else clean_json(json.dumps(coerced, ensure_ascii=False, allow_nan=False))


def _is_plainly_right(arguments: Any, schema: Schema) -> bool:
    """Whether every argument is a scalar of its property's one type. Most calls are, and need no closer look."""
    if type(arguments) is not dict or not schema.keys().isdisjoint(_COMBINING):
        return False
    properties = schema.get("properties") or {}
    for key, value in arguments.items():
        declared = properties.get(key)
        if type(declared) is not dict or not declared.keys() <= _PLAIN_KEYWORDS:
            return False
        if declared.get("type") != _SCALARS.get(type(value), ""):
            return False
    return True


def _without_envelope(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Take the arguments out of `{"arguments": …}`, if the tool cannot have meant to be given that key."""
    properties = schema.get("properties") or {}
    if len(arguments) == 1 and (key := next(iter(arguments))) in _ENVELOPES and key not in properties:
        with suppress(ValueError):
            inner = _decode(arguments[key]) if isinstance(arguments[key], str) else arguments[key]
            if isinstance(inner, dict) and properties and inner.keys() <= properties.keys():
                return inner
    return arguments


def _decode(text: str) -> Any:
    """Return the list or object that a text spells as JSON or as a Python literal, or raise `ValueError`."""
    value: Any = text
    for _ in range(_MAX_ENCODINGS):
        text = fenced[1].strip() if (fenced := _FENCED.fullmatch(value.strip())) else value.strip()
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            value = _python_literal(text)
        if not isinstance(value, str):
            break
    if not isinstance(value, list | dict):
        raise ValueError("neither a list nor an object")
    return value


def _python_literal(text: str) -> Any:
    # Python reads backslashes in another way than JSON does.
    if text.startswith(("[", "{")) and "\\" not in text and len(text) <= _MAX_LITERAL:
        with suppress(SyntaxError, TypeError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(text)))
    raise ValueError("no literal")


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _NULLS)


def _same(one: Any, other: Any) -> bool:
    """Whether two values are the same JSON. To Python alone, `1`, `1.0` and `True` are equal."""
    return one == other and repr(one) == repr(other)


def _types(schema: Schema) -> set[str] | None:
    """Return the types that a schema allows, or None if it allows all."""
    if declared := schema.get("type"):
        types = {declared} if isinstance(declared, str) else set(declared)
        return types | {"null"} if schema.get("nullable") else types
    if choices := _choices(schema):
        return {name for choice in choices for name in _TYPES[type(choice)]}
    return {"object"} if "properties" in schema else None


def _choices(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum") or []


def _fits(value: Any, schema: Schema) -> bool:
    """Whether the value has a type that the schema allows, and is one of its choices. Its contents are not checked."""
    types, choices = _types(schema), _choices(schema)
    return (types is None or bool(types & _TYPES[type(value)])) and (not choices or value in choices)


def _is_variant(value: Any, schema: Schema) -> bool:
    """Whether an object has the required keys and the tags of this member of a union."""
    if not isinstance(value, dict):
        return True
    tags = {key: _choices(part) for key, part in schema.get("properties", {}).items() if isinstance(part, dict)}
    has_tags = all(value[key] in choices for key, choices in tags.items() if choices and key in value)
    return has_tags and value.keys() >= set(schema.get("required", ()))


def _readings(value: Any, schema: Schema) -> Iterator[Any]:
    """Yield what the value may stand for, among the types that the schema allows."""
    types = _types(schema) or set()
    text = value.strip() if isinstance(value, str) else json.dumps(value) if isinstance(value, int | float) else None
    if text is None:
        if isinstance(value, dict) and "array" in types:
            yield [value]
        return
    if isinstance(value, str):
        yield from (choice for choice in _choices(schema) if isinstance(choice, str) and choice.lower() == text.lower())
    if _is_null(value):
        yield None
        return
    if types & {"integer", "number"} and (whole := _INTEGER.fullmatch(text)):
        yield int(whole[1])
    elif "number" in types and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        yield float(text)
    if text.lower() in _BOOLEANS:
        yield _BOOLEANS[text.lower()]
    if type(value) is int:  # A fraction has lost its spelling: 1.1 may have been the version 1.10.
        yield text
    if types & {"array", "object"}:
        try:
            decoded = _decode(text)
            yield [decoded] if isinstance(decoded, dict) and "object" not in types else decoded
        except ValueError:
            if _ONE_ITEM.fullmatch(text):
                yield [value]


class _Coercer:
    def __init__(self, root: Schema) -> None:
        self._root = root

    def coerce(self, value: Any, schema: Any) -> Any:
        alternatives = self._alternatives(schema)
        if not any(_fits(value, each) for each in alternatives):
            readings = {
                repr(reading): reading
                for each in alternatives
                for reading in _readings(value, each)
                if _fits(reading, each)
            }
            if len(readings) != 1:
                return value
            (value,) = readings.values()
        if not isinstance(value, list | dict):
            return value
        fitting = [each for each in alternatives if _fits(value, each)]
        if len(fitting) > 1:
            fitting = [each for each in fitting if _is_variant(value, each)]
        results = [self._coerce_contents(value, each) for each in fitting]
        return results[0] if results and all(_same(result, results[0]) for result in results[1:]) else value

    def _coerce_contents(self, value: list[Any] | dict[str, Any], schema: Schema) -> Any:
        if isinstance(value, list):
            first, rest = schema.get("prefixItems", []), schema.get("items")
            return [self.coerce(item, first[index] if index < len(first) else rest) for index, item in enumerate(value)]
        coerced, properties = {}, schema.get("properties") or {}
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        for key, item in value.items():
            item = self.coerce(item, properties.get(key, others))
            is_option = key in properties and key not in schema.get("required", ())
            # Models write null for an option that they mean to leave out.
            if is_option and _is_null(item) and not any(_fits(item, s) for s in self._alternatives(properties[key])):
                continue
            coerced[key] = item
        return coerced

    def _alternatives(self, schema: Any, depth: int = 0) -> list[Schema]:
        """Return schemas without references or unions at their top, one of which a valid value must fit."""
        if not isinstance(schema, dict) or depth > _MAX_SCHEMA_DEPTH:
            return [{}]
        unions = [schema[key] for key in ("anyOf", "oneOf") if key in schema]
        unions += [[part] for part in schema.get("allOf", ())]
        unions += [[self._resolve(schema["$ref"])]] if "$ref" in schema else []
        alternatives = [schema]
        for union in unions:
            members = [each for member in union for each in self._alternatives(member, depth + 1)]
            alternatives = [_merged(one, other) for one in alternatives for other in members]
            if len(alternatives) > _MAX_ALTERNATIVES:
                raise ValueError("the schema has too many alternatives")
        return alternatives

    def _resolve(self, reference: str) -> Any:
        target: Any = self._root if reference.startswith("#/") or reference == "#" else None
        for step in reference.split("/")[1:]:
            if isinstance(target, list):
                target = dict(zip(map(str, range(len(target))), target, strict=True))
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target


def _merged(one: Schema, other: Schema) -> Schema:
    merged = one | other
    if "properties" in merged:
        merged["properties"] = one.get("properties", {}) | other.get("properties", {})
    return merged | {"required": [*one.get("required", ()), *other.get("required", ())]}
