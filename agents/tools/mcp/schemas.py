"""Turns an MCP tool's input schema into one that providers take, since one that they refuse fails the whole request.

A schema that every large provider takes comes through unchanged, because caches and kept conversations depend on it.
"""

import contextlib
import hashlib
import re
from functools import cache
from typing import Any
from urllib.parse import unquote

from ....state.common.text import decode, encode

Schema = dict[str, Any]

_ONE_SUBSCHEMA = {
    *("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
_SUBSCHEMA_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SUBSCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_REFUSED_AT_TOP = ("anyOf", "oneOf", "allOf", "$ref", "enum", "const", "not")
_TYPE_SPELLINGS = {
    "string": "str text",
    "integer": "int long int32 int64",
    "number": "float double decimal",
    "boolean": "bool",
    "array": "list tuple",
    "object": "dict map",
    "null": "none",
}
_TYPES = {spelling: name for name, others in _TYPE_SPELLINGS.items() for spelling in (name, *others.split())}
_MAX_FLATTENED_DEPTH = 4


def repair(given: object) -> Schema:
    """Return a valid schema of an object that means what the server's most likely does."""
    if isinstance(given, str):
        with contextlib.suppress(ValueError):
            given = decode(given)
    schema = given if isinstance(given, dict) else {}
    is_keyword = (_SUBSCHEMA_MAPS | _ONE_SUBSCHEMA).__contains__
    if schema and all(isinstance(value, dict) and not is_keyword(key) for key, value in schema.items()):
        schema = {"properties": schema}  # The server left out the object around its properties.
    try:
        repaired = _Repairer(schema).visit(schema)
        # A reference may have pointed into a part that was dropped.
        repaired = repaired if repaired == schema else _Repairer(repaired).visit(repaired)
    except RecursionError:
        repaired = {}
    return {"type": "object", "properties": {}} | repaired | {"type": "object"}


class _Repairer:
    def __init__(self, root: Schema) -> None:
        self._root, self._is_valid = root, _metaschema().is_valid(root)

    def visit(self, node: Any) -> Any:
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            return self.visit({"type": node}) if isinstance(node, str) else {}
        schema: Schema = {}
        for keyword, value in (node if self._is_valid else _modernised(node)).items():
            if keyword in _ONE_SUBSCHEMA and value is not None:
                schema[keyword] = self.visit(value)
            elif keyword in _SUBSCHEMA_LISTS and isinstance(value, list) and value:
                schema[keyword] = [self.visit(item) for item in value]
            elif keyword in _SUBSCHEMA_MAPS and isinstance(value, dict):
                schema[keyword] = {name: self.visit(item) for name, item in value.items()}
            elif keyword == "$ref":
                if _resolve(self._root, value) is not None:
                    schema[keyword] = value
            elif self._is_valid or _metaschema().is_valid({keyword: value}):
                schema[keyword] = value
        if "array" in _as_list(schema.get("type")):
            schema.setdefault("items", {})  # OpenAI and Gemini refuse an array without it.
        return schema


def _modernised(node: Schema) -> Schema:
    """Rewrite what older drafts, OpenAPI and programming languages spell differently."""
    node = dict(node)
    if "type" in node:
        names = [_TYPES.get(str(name).lower()) for name in _as_list(node["type"])]
        node["type"] = names[0] if len(names) == 1 else list(dict.fromkeys(names))
    if isinstance(items := node.get("items"), list):
        node |= {"prefixItems": items, "items": {"anyOf": items}} if len(items) != 1 else {"items": items[0]}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive) is True and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(listed := node.get("properties"), list):
        node["properties"] = {str(item["name"]): item for item in listed if isinstance(item, dict) and "name" in item}
    properties = node["properties"] if isinstance(node.get("properties"), dict) else {}
    marked = [name for name, value in properties.items() if isinstance(value, dict) and value.get("required") is True]
    if required := [name for name in (*_as_list(node.get("required")), *marked) if isinstance(name, str)]:
        node["required"] = list(dict.fromkeys(required))
    return node


def for_providers(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """Return a repaired schema as it is declared to the model, and the server's name for each renamed property."""
    if any(keyword in schema for keyword in _REFUSED_AT_TOP):
        schema = _flattened(schema)
    names = {name: portable_name(name, r"[^A-Za-z0-9_.-]") for name in schema["properties"]}
    if renamed := {new: old for old, new in names.items() if new != old}:
        schema = schema | {"properties": {names[name]: value for name, value in schema["properties"].items()}}
        if "required" in schema:
            schema["required"] = [names.get(name, name) for name in schema["required"]]
    # Flattening and renaming move what a reference may point to.
    return _Repairer(schema).visit(schema), renamed


def portable_name(name: str, unfit: str, *, is_taken: bool = False) -> str:
    """Return the name in the characters and the length that every provider takes. A changed name ends in a hash."""
    safe_name = re.sub(unfit, "_", name)
    if safe_name == name and 0 < len(name) <= 64 and not is_taken:
        return name
    return f"{safe_name[:57]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _flattened(root: Schema) -> Schema:
    """Merge the alternatives at the top into one object. Calls are still checked against the schema as it was."""
    alternatives: list[list[str]] = []
    variants: dict[str, dict[str, Any]] = {}
    seen: dict[int, list[str]] = {}

    def gather(node: Any, depth: int) -> list[str]:
        """Collect the node's properties, and return those that it always requires."""
        if not isinstance(node, dict) or depth > _MAX_FLATTENED_DEPTH or id(node) in seen:
            return seen.get(id(node), [])
        required = seen[id(node)] = list(node.get("required", ()))
        for name, value in node.get("properties", {}).items():
            variants.setdefault(name, {})[encode(value)] = value
        for part in (*node.get("allOf", ()), _resolve(root, node.get("$ref"))):
            required += [name for name in gather(part, depth + 1) if name not in required]
        if branches := [gather(part, depth + 1) for part in (*node.get("anyOf", ()), *node.get("oneOf", ()))]:
            required += [name for name in branches[0] if name not in required and all(name in b for b in branches)]
            alternatives.extend(branches)
        return required

    required = gather(root, 0)
    flat = {keyword: value for keyword, value in root.items() if keyword not in _REFUSED_AT_TOP}
    flat["properties"] = {
        name: {"anyOf": list(values.values())} if len(values) > 1 else next(iter(values.values()))
        for name, values in variants.items()
    }
    if required:
        flat["required"] = required
    choices = [" and ".join(name for name in names if name not in required) for names in alternatives]
    if choices and all(choices):
        flat["description"] = f"{root.get('description', '')} Give {', or '.join(dict.fromkeys(choices))}.".strip()
    return flat


def _resolve(root: Schema, reference: object) -> Any:
    """Return the part of the schema that a reference points to, or None. Nothing is fetched from elsewhere."""
    if not isinstance(reference, str) or not re.match("#(/|$)", reference):
        return None
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        try:
            node = node[int(step)] if isinstance(node, list) else node[step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
    return node if isinstance(node, dict | bool) else None


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


@cache
def _metaschema() -> Any:
    """Return a validator of schemas. It does not compile patterns, which may be JavaScript's and not Python's."""
    from jsonschema import Draft202012Validator

    return Draft202012Validator(Draft202012Validator.META_SCHEMA)
