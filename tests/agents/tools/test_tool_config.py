import pytest
from pydantic import ValidationError

from wakeful.agents import ToolError
from wakeful.agents.tools.config import HostRule, McpServerConfig, SandboxConfig
from wakeful.agents.tools.schema import schema_problem, schema_validator


@pytest.mark.parametrize(
    ("typed", "name", "port"),
    [
        (" Example.ORG. ", "example.org", None),
        ("https://example.org/", "example.org", None),
        ("localhost:8080", "localhost", 8080),
        ("*.example.org", "*.example.org", None),
        ("*", "*", None),
        ("::1", "::1", None),
        ("[0::1]:81", "::1", 81),
        ("straße.example", "xn--strae-oqa.example", None),
    ],
)
def test_a_host_is_understood_however_it_is_typed(typed, name, port):
    rule = HostRule.model_validate(typed)
    assert (rule.name, rule.port) == (name, port)


@pytest.mark.parametrize(
    ("model", "value", "cause"),
    [
        (HostRule, "example.org/api", "whole host"),
        (HostRule, "*example.org", "not a host"),
        (HostRule, "a.example, b.example", "not a host"),
        (HostRule, "example.org:web", "not a host"),
        (HostRule, {"host": "*", "token_env": "TOKEN"}, "sent to anyone"),
        (HostRule, {"host": "a.example", "token_env": "sk-abc"}, "name of a variable"),
        (McpServerConfig, {}, "either"),
        (McpServerConfig, {"command": "x", "url": "http://localhost"}, "either"),
        (McpServerConfig, {"url": "localhost"}, "http://"),
        (McpServerConfig, {"command": "x", "token_env": "T"}, "for a `url`"),
        (SandboxConfig, {"timeout": 0}, "above zero"),
    ],
)
def test_faults_name_their_cause(model, value, cause):
    with pytest.raises(ValidationError, match=cause):
        model.model_validate(value)


def test_short_spellings():
    server = McpServerConfig.model_validate({"command": "serve --root 'a b'", "env": ["KEY"], "read": "get_*"})
    assert (server.command, server.env, server.read) == (["serve", "--root", "a b"], {"KEY": "KEY"}, ["get_*"])


def test_a_schema_fault_has_its_path():
    validate = schema_validator({"properties": {"items": {"items": {"enum": ["bug"]}}}})
    assert validate({"items": ["bug"]}) == {"items": ["bug"]}
    with pytest.raises(ToolError, match=r"\$\.items\[1\]: 'x' is not one of"):
        validate({"items": ["bug", "x"]})


def test_references_are_never_fetched(tmp_path):
    (tmp_path / "s.json").write_text("{}")
    schema = {"properties": {"a": {"$ref": (tmp_path / "s.json").as_uri()}}}
    assert "nothing is fetched" in schema_problem(schema)
    with pytest.raises(ToolError, match="not part of it"):
        schema_validator(schema)({"a": 1})


def test_schema_problems():
    assert schema_problem({"$defs": {"a": {}}, "properties": {"$ref": {"$ref": "#/$defs/a"}}}) is None
    assert "$.properties.a.type" in schema_problem({"properties": {"a": {"type": "text"}}})
    assert "mapping" in schema_problem("object")
