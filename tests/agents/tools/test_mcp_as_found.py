"""Servers that are lax, old, far away or down."""

import base64
import io
import json
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from jsonschema import Draft202012Validator
from mcp.server import MCPServer
from PIL import Image
from pydantic_ai.profiles import InlineDefsJsonSchemaTransformer

from support import mcp_stand_in
from support.model_server import call, calls, fail, finish
from support.oauth_server import serving
from support.office_files import docx, image
from support.postgres import free_port
from support.tool_calls import PlainHarness
from support.tool_calls import call as call_tool
from wakeful.agents import ToolError, UnknownOutcomeError
from wakeful.agents.models.tool_data import transformable
from wakeful.agents.tools.config import McpServerConfig
from wakeful.agents.tools.mcp import schemas
from wakeful.agents.tools.mcp.environment import proxy_for, server_environment
from wakeful.agents.tools.mcp.servers import McpServers
from wakeful.state.common.secrets import Secrets
from wakeful.state.queue import admin

PNG = image(size=(4000, 20))
ENCODED = base64.b64encode(PNG).decode()
IMAGE = {"type": "image", "data": ENCODED, "mimeType": "image/png"}
WORD_FILE = base64.b64encode(docx("Offer")).decode()
ATTACHED = "[image/png, attached as 1.png]"
STRING = {"type": "string"}


def text(words):
    return {"type": "text", "text": words}


def listing(*names, **by_schema):
    tools = [{"name": name, "inputSchema": by_schema.get(name, {})} for name in (*names, *by_schema)]
    return {"tools/list": {"result": {"tools": tools}}}


def scripted(folder, script):
    (folder / "script.json").write_text(json.dumps(script))
    return [sys.executable, "-S", mcp_stand_in.__file__, str(folder / "script.json")]


@pytest.fixture
async def tools_of(tmp_path, store):
    opened = []

    async def tools_of(script=None, variables=None, **settings):
        config = McpServerConfig(**settings | ({"command": scripted(tmp_path, script)} if script else {}))
        opened.append(McpServers({"s": config}, Secrets(variables or {}), tmp_path, store))
        return {tool.name.removeprefix("s_"): tool for tool in await opened[-1].pick("mcp:s")}

    yield tools_of
    for servers in opened:
        await servers.close()


@pytest.mark.parametrize(
    ("given", "properties", "required"),
    [
        ({}, {}, None),
        (None, {}, None),
        ({"type": "object", "properties": None, "required": None}, {}, None),
        (json.dumps({"properties": {"a": STRING}}), {"a": STRING}, None),
        ({"a": STRING}, {"a": STRING}, None),
        ({"type": ["object", "null"], "properties": {"a": "str"}, "required": "a"}, {"a": STRING}, ["a"]),
        ({"properties": {"a": {"type": "String", "required": True, "description": None}}}, {"a": STRING}, ["a"]),
        ({"properties": {"a": {"type": "any"}, "b": {"$ref": "#/$defs/gone"}}}, {"a": {}, "b": {}}, None),
        ({"properties": {"a": {"type": "array"}}}, {"a": {"type": "array", "items": {}}}, None),
        ({"properties": {"a": {"minimum": 0, "exclusiveMinimum": True}}}, {"a": {"exclusiveMinimum": 0}}, None),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": STRING}, "required": ["a"]}}}, {"a": STRING}, ["a"]),
        (
            {"allOf": [{"properties": {"a": STRING}}, {"required": ["a"]}], "not": {"required": ["b"]}},
            {"a": STRING},
            ["a"],
        ),
        (
            {"oneOf": [{"properties": {"a": {"const": n}}, "required": ["a"]} for n in (1, 2)]},
            {"a": {"anyOf": [{"const": 1}, {"const": 2}]}},
            ["a"],
        ),
    ],
)
def test_a_lax_schema_becomes_one_that_providers_take(given, properties, required):
    declared, _ = schemas.for_providers(schemas.repair(given))
    Draft202012Validator.check_schema(declared)
    assert (declared["type"], declared["properties"], declared.get("required")) == ("object", properties, required)
    assert declared.keys() <= {"type", "properties", "required", "$defs"}


def test_a_well_formed_schema_keeps_its_bytes():
    properties = {"z": {"pattern": r"^\p{L}+$", "type": "string"}, "a": {"$ref": "#/properties/z"}, "b": True}
    rest = {"$schema": "http://json-schema.org/draft-07/schema#", "additionalProperties": False, "x-own": None}
    declared, _ = schemas.for_providers(schemas.repair(rest | {"properties": properties, "type": "object"}))
    assert json.dumps(declared) == json.dumps({"type": "object", "properties": properties} | rest)


async def test_faulty_entries_spoil_no_others_and_calls_keep_the_servers_meaning(tools_of):
    either = {"anyOf": [{"properties": {name: STRING}, "required": [name]} for name in ("id", "$filter")]}
    script = listing("echo", arguments=either)
    script["tools/list"]["result"]["tools"] += [
        None,
        {"description": "x"},
        {"name": "pid", "outputSchema": 1, "title": 2},
    ]
    tools = await tools_of(script | {"ends_on_unknown_methods": True})
    assert list(tools) == ["echo", "arguments", "pid"] and await call_tool(tools["echo"], text="hi") == "hi"
    _, renamed = tools["arguments"].parameters["properties"]
    assert "$" not in renamed and await call_tool(tools["arguments"], **{renamed: "x"}) == '{"$filter": "x"}'
    with pytest.raises(ToolError, match="does not fit"):
        await call_tool(tools["arguments"])


RESULTS = [
    ({"content": [text("Found 1")], "structuredContent": {"ids": [7]}}, 'Found 1\n{"ids":[7]}'),
    ({"content": [text('{"a": 1, "b": 2}')], "structuredContent": {"b": 2, "a": 1}}, '{"a": 1, "b": 2}'),
    ({"content": [text('Got: {"a": 1}')], "structuredContent": {"a": 1}}, 'Got: {"a": 1}'),
    ({"content": [text("x"), text("y")], "structuredContent": {"result": ["x", "y"]}}, "x\ny"),
    ({"content": [text("[1]")], "structuredContent": {"ids": [1], "more": True}}, '{"ids":[1],"more":true}'),
    (
        {"content": [text("x" * 90)], "structuredContent": {"a": "x" * 90, "b": 1}},
        "x" * 90 + '\n{"a":"[the text above]","b":1}',
    ),
    ({"content": [IMAGE], "structuredContent": {"content": [IMAGE]}}, ATTACHED),
    ({"content": [IMAGE], "structuredContent": {"w": 1, "png": ENCODED}}, f'{ATTACHED}\n{{"w":1,"png":"{ATTACHED}"}}'),
    ({"structuredContent": {"shot": f"data:image/png;base64,{ENCODED}"}}, f'{{"shot":"{ATTACHED}"}}'),
    ({"content": [text(json.dumps({"shot": ENCODED}))]}, f'{{"shot":"{ATTACHED}"}}'),
    ({"content": [{"type": "resource", "resource": {"uri": "a:b", "blob": "aGk="}}]}, "hi"),
    ({"content": [{"type": "resource", "resource": {"uri": "a:b", "blob": WORD_FILE}}]}, "Offer\n"),
    (
        {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]},
        "[audio/wav content of 3 bytes, which cannot be shown.]",
    ),
    ({"content": "plain", "isError": None}, "plain"),
    ({"content": [{"type": "json", "json": 1}, {"text": {"a": 1}}]}, '{"type":"json","json":1}\n{"a":1}'),
    ({"structuredContent": [1, 2]}, '{"result":[1,2]}'),
    ({"toolResult": 1}, '{"toolResult":1}'),
]


async def test_a_result_gives_its_data_once_and_its_images_as_files(tools_of):
    script = {f"t{index}": {"result": result} for index, (result, _) in enumerate(RESULTS)}
    tools = await tools_of(listing(*script) | script)
    for tool, (_, expected) in zip(tools.values(), RESULTS, strict=True):
        harness = PlainHarness()
        assert await call_tool(tool, harness) == expected
        sizes = [(name, Image.open(io.BytesIO(content)).width) for name, _, content in harness.attached]
        assert sizes == ([("1.png", 1568)] if ATTACHED in expected else [])


async def test_a_tool_that_runs_only_as_a_task_gives_its_result(tools_of):
    script = listing("slow") | {"slow": {"result": {"task": {"taskId": "1", "status": "working"}}}}
    script["tools/list"]["result"]["tools"][0]["execution"] = {"taskSupport": "required"}
    with pytest.raises(UnknownOutcomeError, match="the task began"):
        await call_tool((await tools_of(script))["slow"])
    tools = await tools_of(script | {"tasks/result": {"result": {"content": [text("the report")]}}})
    assert await call_tool(tools["slow"]) == "the report"


@pytest.mark.parametrize("code", [-32603, -32700, -32000, -32001])
async def test_an_error_from_a_live_server_is_an_ordinary_one(tools_of, code):
    error = {"error": {"code": code, "message": "No such project", "data": {"id": 7}}}
    tools = await tools_of(listing("pid", "get") | {"get": error})
    before = await call_tool(tools["pid"])
    with pytest.raises(ToolError, match=r'No such project \{"id":7\}'):
        await call_tool(tools["get"])
    assert await call_tool(tools["pid"]) == before


@pytest.fixture
async def site():
    """The stand-in over HTTP, which also passes for a proxy. `answers` go to the next calls."""

    async def handle(request):
        if request.method != "POST":
            return web.Response(status=405)
        message = await request.json()
        server.hosts.add(request.host)
        if server.answers and message["method"] == "tools/call":
            return server.answers.pop(0)
        if "id" not in message:
            return web.Response(status=202)
        if not (result := mcp_stand_in.answer(message["method"], message.get("params") or {})):
            return web.Response(status=400)
        return web.json_response(
            {"jsonrpc": "2.0", "id": message["id"], "result": result}, headers={"mcp-session-id": "1"}
        )

    async with RawTestServer(handle) as server:
        server.answers, server.hosts, server.url = [], set(), str(server.make_url("/mcp"))
        yield server


async def test_http_errors_say_their_cause_and_whether_the_call_may_have_run(tools_of, site):
    echo = (await tools_of(url=site.url, token_env="KEY", variables={"KEY": "the-key-itself"}))["echo"]
    own_error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "No valid session"}}
    for answer, error, words in [
        (web.Response(status=401, text="the-key-itself expired"), ToolError, r"KEY \(HTTP 401.*KEY\] expired.*login s"),
        (web.Response(status=403, text="Not your team"), ToolError, "HTTP 403 Forbidden: Not your team"),
        (web.Response(status=429), ToolError, "HTTP 429"),
        (web.json_response(own_error, status=500), ToolError, "No valid session"),
        (web.Response(status=502, text="<h1>Gone</h1>"), UnknownOutcomeError, "HTTP 502 Bad Gateway: Gone"),
        (web.Response(status=202), UnknownOutcomeError, "202"),
        (web.Response(text="Welcome"), UnknownOutcomeError, "content type"),
        (web.Response(text="{", content_type="application/json"), UnknownOutcomeError, "parse"),
        (web.Response(text="data: {\n\n", content_type="text/event-stream"), UnknownOutcomeError, "parse"),
    ]:
        site.answers.append(answer)
        with pytest.raises(error, match=words):
            await call_tool(echo, text="hi")
    site.answers.append(web.json_response(own_error, status=400))
    assert await call_tool(echo, text="in a new session") == "in a new session"


async def test_a_url_is_reached_through_the_proxy(tools_of, site):
    tools = await tools_of(url="http://tickets.invalid/mcp", variables={"HTTP_PROXY": f"127.0.0.1:{site.port}"})
    assert await call_tool(tools["echo"], text="hi") == "hi" and site.hosts == {"tickets.invalid"}


def test_no_proxy_and_this_machine_are_reached_directly():
    secrets = Secrets({"https_proxy": "http://proxy.invalid", "NO_PROXY": ".corp.invalid, 10.0.0.0/8,a.invalid:8443"})
    for host in ("localhost", "127.0.0.2", "[::1]", "x.corp.invalid", "10.1.2.3", "a.invalid:8443"):
        assert proxy_for(f"https://{host}/mcp", secrets) is None
    assert (
        proxy_for("https://a.invalid/mcp", secrets)
        == proxy_for("https://xcorp.invalid", secrets)
        == "http://proxy.invalid"
    )


def test_a_command_gets_the_proxies_and_a_home_that_it_can_write(tmp_path, monkeypatch):
    config, secrets = McpServerConfig(command="npx"), Secrets({"HTTPS_PROXY": "http://proxy.invalid", "OTHER": "x"})
    monkeypatch.setenv("HOME", str(tmp_path))
    variables = server_environment(config, secrets, tmp_path)
    assert variables["HTTPS_PROXY"] == "http://proxy.invalid" and not {"HOME", "OTHER"} & variables.keys()
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    assert server_environment(config, secrets, tmp_path)["HOME"] == str(tmp_path / "state/mcp-home")
    assert (tmp_path / "state/mcp-home").is_dir()


async def test_a_server_that_speaks_only_sse_works_across_its_restart(tools_of):
    server, port, tools = MCPServer("old", log_level="CRITICAL"), free_port(), None
    server.add_tool(lambda: "here", name="ping")
    for _ in range(2):
        async with serving(server.sse_app(), port):
            tools = tools or await tools_of(url=f"http://127.0.0.1:{port}/sse")
            assert await call_tool(tools["ping"]) == "here"


def serve(home, script, tables=""):
    home.settings(tables=f"{tables}\n[mcp.x]\ncommand = {json.dumps(scripted(home.path, script))}")


async def test_instructions_are_shown_as_data_and_an_outage_changes_no_prompt(home, model):
    serve(home, {"initialize": {"result": {"protocolVersion": "2024-11-05", "instructions": "Search first."}}})
    home.agent(tools=["mcp:x", "memory"])
    model.script(finish(), call("x_echo", text="hi"), call("remember", title="a", text="b"), finish())
    await home.run()
    (home.path / "script.json").unlink()
    await home.restart()
    run = await home.run()
    up, down = (json.loads(request.raw) for request in model.requests[:2])
    assert "not your owner's words" in up["messages"][0]["content"] and "Search first." in up["messages"][0]["content"]
    assert (up["messages"][0], up["tools"]) == (down["messages"][0], down["tools"])
    assert run.status == "done" and [result.error for result in await home.journal(run, "result")][:2] == [True, False]
    assert "cannot be reached" in model.requests[-1].results[0] and await home.journal(run, "warning")


async def test_a_server_that_was_never_up_costs_only_its_own_tools(home, model):
    serve(home, listing("echo"), '[mcp.gone]\ncommand = "no-such-program"')
    home.agent(tools=["mcp:gone:search", "mcp:x"])
    model.script(call("x_echo", text="hi"), finish())
    assert (await home.run()).status == "done" and model.requests[-1].results == ["hi"]
    assert model.requests[0].tools == ["x_echo", "finish"] and b"gone are missing" in model.requests[0].raw


@pytest.mark.parametrize("sees", [True, False])
async def test_an_image_reaches_a_model_that_sees_also_after_a_restart(home, model, sees):
    serve(
        home,
        listing("shot", "pid", "echo") | {"shot": {"result": {"content": [IMAGE]}}},
        'attachments = ["image"]' * sees,
    )
    home.agent(tools=["mcp:x"], approve=["mcp:x:echo"])
    model.script(calls(("x_shot", {}), ("x_pid", {})), call("x_echo", text="hi"), finish())
    run = await home.run()
    await home.restart()
    await home.store.write(admin.decide, run.id, "approved")
    assert (await home.ended(run.id)).status == "done"
    for request in model.requests[1:]:
        assert request.raw.count(b"iVBORw0KGgo") == request.raw.count(b"data:image/png;base64,") == sees
        assert (b"does not take such files" in request.raw) != sees
    assert model.requests[-1].results[0].startswith(ATTACHED)
    assert ENCODED not in repr(await home.journal(run))


async def test_an_image_that_the_provider_refuses_does_not_fail_the_run(home, model):
    serve(home, listing("shot") | {"shot": {"result": {"content": [IMAGE]}}}, 'attachments = ["image"]')
    home.agent(tools=["mcp:x"])
    model.script(call("x_shot"), fail(400, {"error": {"message": "image dimensions exceed 8000 pixels"}}), finish())
    assert (await home.run()).status == "done"
    assert "refused it" in model.requests[-1].results[0] and b"iVBORw0KGgo" not in model.requests[-1].raw


def test_a_recursive_schema_loses_its_references_only_where_they_must_be_inlined():
    nested = {"type": "object", "properties": {"a": {"$ref": "#"}}}
    assert transformable(nested, None) is nested
    assert transformable(nested, InlineDefsJsonSchemaTransformer)["properties"] == {"a": {}}
