"""No schema and no value can stall the event loop."""

import asyncio
import re
import time
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field

from support.model_server import finish
from wakeful.agents import ToolError
from wakeful.agents.tools.python.functions import as_tool
from wakeful.agents.tools.schema import checked_in_time, schema_validator
from wakeful.state.common import deadlines

WORDS = r"^(\w+\s?)+$"
TITLE = "The quarterly report about international shipping costs is finally ready."
DRAFT7, DRAFT2019 = "http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2019-09/schema"


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"pattern": WORDS}, TITLE, "does not match"),
        ({"pattern": "^(a|aa)+$"}, "a" * 200 + ".", "at \\$: .* does not match"),
        ({"propertyNames": {"pattern": WORDS}}, {TITLE: 1}, "does not match"),
        ({"patternProperties": {WORDS: {}}, "additionalProperties": False}, {TITLE: 1}, "does not match"),
        ({"patternProperties": {WORDS: {}}, "unevaluatedProperties": False}, {TITLE: 1}, "unexpected"),
        ({"$schema": DRAFT2019, "patternProperties": {WORDS: {}}, "unevaluatedProperties": False}, {TITLE: 1}, "unexp"),
        (
            {"$schema": DRAFT7, "items": {"$ref": "#"}, "uniqueItems": True},
            [[{"a": n % 9000} for n in range(9001)]],
            "non-",
        ),
        ({"uniqueItems": True}, [[1], [1.0]], "non-unique"),
        ({"pattern": "(a{9999}){9999}b"}, "a", "does not match"),
    ],
    ids=range(9),
)
async def test_a_value_that_does_not_fit_is_refused_for_its_reason(schema, value, message):
    with pytest.raises(ToolError, match=message):
        await checked_in_time(schema_validator(schema), value)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": r"^(?=.*\d)(\w)\1"}, "aa1"),
        ({"pattern": r"^\w+$"}, "Käse\n"),
        ({"uniqueItems": True}, [1, True, "1", [1], {}, []]),
        ({"patternProperties": {"^x": {}}, "unevaluatedProperties": False}, {"x1": 1}),
    ],
)
async def test_what_fits_is_taken(schema, value):
    assert await checked_in_time(schema_validator(schema), value) == value


BRANCHES = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(30)} | {"d30": {"type": "integer"}}


@pytest.mark.parametrize("schema", [{"pattern": r"^(?=a)(a|aa)+\1$"}, {"$defs": BRANCHES, "$ref": "#/$defs/d0"}])
async def test_an_endless_check_is_given_up_while_the_loop_goes_on(schema, monkeypatch):
    monkeypatch.setattr(deadlines, "IN_THREAD", 0.3)
    check, turns = asyncio.ensure_future(checked_in_time(schema_validator(schema), "a" * 200 + ".")), 0
    while not check.done():
        turns += 1
        await asyncio.sleep(0.001)
    assert "too long to check" in str(check.exception()) and turns > 10


async def test_patterns_in_type_hints_that_need_pythons_engine():
    class Page(BaseModel):
        model_config = ConfigDict(regex_engine="python-re")
        title: Annotated[str, Field(pattern=WORDS)]

    def publish(page: Page, slug: Annotated[str, Field(pattern=re.compile(r"^(?!-)[a-z-]+$", re.I))]): ...

    tool, began = as_tool(publish, effect="read"), time.process_time()
    assert tool.validate({"page": {"title": "A b"}, "slug": "A-b"}) == {"page": Page(title="A b"), "slug": "A-b"}
    with pytest.raises(ToolError, match=r"title: String should match.*slug: String should match"):
        await checked_in_time(tool.validate, {"page": {"title": TITLE}, "slug": "-a"})
    assert time.process_time() - began < 2


async def test_a_run_is_told_that_its_output_does_not_match(home, model):
    home.agent(output={"type": "object", "properties": {"title": {"type": "string", "pattern": WORDS}}})
    model.script(finish(output={"title": TITLE}), finish(output={"title": TITLE[:-1]}))
    assert (await home.run()).status == "done"
    assert "does not match" in model.requests[-1].results[0]
