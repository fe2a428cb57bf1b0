import json

import pytest

from wakeful.agents.models.messages import ToolCall
from wakeful.agents.tools.coercion import coerce_call

INTEGER, TEXT, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
TEXTS = {"type": "array", "items": TEXT}
ITEM = {"type": "object", "properties": {"count": INTEGER, "note": TEXT}, "required": ["count"]}
LEFT_OUT = object()


def coerced(arguments, schema, name="order"):
    parameters = {
        "type": "object",
        "properties": {"x": schema},
        "$defs": {"Item": ITEM, "Loop": {"$ref": "#/$defs/Loop"}},
    }
    return coerce_call(ToolCall("1", name, arguments), [{"name": "order", "parameters": parameters}])


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (INTEGER, "3", 3),
        (INTEGER, 3.0, 3),
        ({"type": "number"}, " -2.5 ", -2.5),
        ({"type": "boolean"}, "False", False),
        (TEXT, 12, "12"),
        ({"enum": ["ok", "failed"]}, "OK", "ok"),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGER, NULL]}, "3", 3),
        ({"type": ["integer", "null"]}, "null", None),
        (TEXTS, '["a", "b"]', ["a", "b"]),
        (TEXTS, "['a', 'b']", ["a", "b"]),
        (TEXTS, "a", ["a"]),
        ({"type": "array", "items": {"$ref": "#/$defs/Item"}}, '[{"count": "3", "note": null}]', [{"count": 3}]),
        ({"allOf": [{"$ref": "#/$defs/Item"}]}, '{"count": "3"}', {"count": 3}),
        ({"type": "object", "additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        (INTEGER, None, LEFT_OUT),
        (INTEGER, "", LEFT_OUT),
        (TEXT, None, LEFT_OUT),
    ],
)
def test_a_value_with_one_meaning_is_taken(schema, written, meant):
    expected = {} if meant is LEFT_OUT else {"x": meant}
    assert coerced(json.dumps({"x": written}), schema).arguments == json.dumps(expected)


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (INTEGER, "1,000"),
        (INTEGER, "3.5"),
        (INTEGER, True),
        ({"type": "number"}, "1e999"),
        (TEXT, "null"),
        (TEXT, '["a"]'),
        (TEXT, 1.1),
        (TEXTS, "a, b"),
        (TEXTS, '["a"'),
        ({"anyOf": [TEXT, INTEGER]}, "3"),
        ({"anyOf": [{"type": "boolean"}, INTEGER]}, "1"),
        ({"anyOf": [TEXT, NULL]}, None),
        ({}, "3"),
        ({"$ref": "#/$defs/Loop"}, "3"),
        ({"type": 7, "anyOf": 3}, "3"),
    ],
)
def test_a_value_that_fits_or_is_ambiguous_stays_as_written(schema, written):
    arguments = json.dumps({"x": written}, indent=1)
    assert coerced(arguments, schema).arguments == arguments


@pytest.mark.parametrize(
    "arguments",
    [
        json.dumps('{"x": 3}'),
        json.dumps(json.dumps('{"x": "3"}')),
        '{"arguments": {"x": 3}}',
        '[{"x": 3}]',
        "{'x': 3,}",
        '```json\n{"x": 3}\n```',
    ],
)
def test_wrapped_arguments_are_unwrapped(arguments):
    assert coerced(arguments, INTEGER).arguments == '{"x": 3}'


def test_arguments_that_broke_off_are_not_guessed():
    assert coerced('{"x": 3', INTEGER).arguments == '{"x": 3'


def test_what_was_encoded_twice_can_be_stored():
    assert "u0000" not in coerced(json.dumps(json.dumps({"x": "a\0"})), TEXT).arguments


@pytest.mark.parametrize("name", ["functions.order", "order<|channel|>commentary"])
def test_a_name_loses_its_templates_decoration(name):
    assert coerced("{}", TEXT, name).name == "order"
