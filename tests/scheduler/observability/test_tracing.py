import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.home import until
from support.model_server import call, say
from support.run_states import begin
from wakeful.scheduler.observability.tracing import tracer_from
from wakeful.state.common.secrets import Secrets
from wakeful.state.queue.entries import (
    EndEntry,
    PromptEntry,
    ReplyEntry,
    ResultEntry,
)


@pytest.mark.parametrize("switch", [{}, {"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_there_are_no_traces_unless_asked_for(switch):
    assert tracer_from(Secrets(switch and switch | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://otlp.invalid"})) is None


async def test_a_stretch_is_one_trace_without_its_text(store):
    received = []

    async def collect(request):
        received.append((request.path, request.headers["x-team"], await request.read()))
        return web.Response()

    run = await store.write(begin)
    reply = {"model": "lab:small", "text": "private", "calls": [["c1", "pay", "private"]], "usage": [30, 4, 20, 0]}
    async with RawTestServer(collect) as collector:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": str(collector.make_url("/")),
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a",
        }
        tracer = tracer_from(Secrets(variables))
        tracer(
            run,
            [
                PromptEntry(at=100, snapshot="s", text="private"),
                ReplyEntry(position=1, at=102, stop="complete", ms=1500, **reply),
            ],
        )
        tracer(run, [ResultEntry(at=103, call="1.0", text="private", error=True, ms=500)])
        tracer(run, [EndEntry(at=104, status="stopped", reason="steps", detail="private")])
        await asyncio.to_thread(tracer.close)
    [(path, team, body)] = received
    assert (path, team) == ("/v1/traces", "a")
    assert b"private" not in body
    chat, tool, agent = spans = ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
    assert [(span.name, span.start_time_unix_nano / 1e9, span.end_time_unix_nano / 1e9) for span in spans] == [
        ("chat small", 100.5, 102),
        ("execute_tool pay", 102.5, 103),
        ("invoke_agent a", 100, 104),
    ]
    assert chat.parent_span_id == tool.parent_span_id == agent.span_id
    assert {one.key: one.value.int_value for one in chat.attributes}["gen_ai.usage.input_tokens"] == 30
    assert [bool(span.status.code) for span in spans] == [False, True, True]


async def test_the_daemon_traces_its_runs(home, model, monkeypatch):
    names = []

    async def collect(request):
        [resource] = ExportTraceServiceRequest.FromString(await request.read()).resource_spans
        names.extend(span.name for span in resource.scope_spans[0].spans)
        return web.Response()

    model.script(call("list_files"), say("Nothing there."))
    home.agent()
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    async with RawTestServer(collect) as collector:
        home.write(".env", f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.make_url('/')}")
        await home.run()
        await until(lambda: "invoke_agent a" in names)
    assert names == ["chat small", "execute_tool list_files", "chat small", "invoke_agent a"]
