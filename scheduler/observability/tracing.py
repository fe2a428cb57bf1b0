"""OpenTelemetry traces by the GenAI conventions, made from journal entries. No text of a run enters a span."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import structlog

from ...state.common.secrets import Secrets
from ...state.db.transaction import Row
from ...state.queue.journal import Line
from ...state.queue.ledger import NANOS_PER_USD

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span

# A stretch that is cut off reports no end. Its span closes with the run's next stretch, or once this many are open.
MAX_OPEN = 4096
EXPORT_SECONDS = 3
_MODEL_CALLS = ("reply", "summary", "lesson", "fault")
_USAGE = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_creation.input_tokens")
log = structlog.get_logger()


def tracer_from(secrets: Secrets) -> "Tracer | None":
    """A tracer, if the standard variables name an OTLP endpoint."""
    base = secrets.plain("OTEL_EXPORTER_OTLP_ENDPOINT")
    endpoint = secrets.plain("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or (base and f"{base.rstrip('/')}/v1/traces")
    disabled = (secrets.plain("OTEL_SDK_DISABLED") or "").lower() == "true"
    if not endpoint or disabled or (secrets.plain("OTEL_TRACES_EXPORTER") or "").lower() == "none":
        return None
    if not (find_spec("opentelemetry.sdk") and find_spec("opentelemetry.exporter")):
        log.warning("an OTLP endpoint is set, but traces need the otel extra; in a clone: pip install '.[otel]'")
        return None
    return Tracer(_provider(endpoint, secrets))


def _provider(endpoint: str, secrets: Secrets) -> "TracerProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.util.re import parse_env_headers

    # The SDK reads only the environment; these may also stand in the home's .env.
    headers = secrets.find("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or secrets.find("OTEL_EXPORTER_OTLP_HEADERS") or ""
    resource = Resource.create({"service.name": secrets.plain("OTEL_SERVICE_NAME") or "wakeful"})
    exporter = OTLPSpanExporter(endpoint, headers=dict(parse_env_headers(headers, True)), timeout=EXPORT_SECONDS)
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


@dataclass(slots=True)
class _Stretch:
    span: "Span"
    epoch: int
    last_at: float
    calls: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The id and tool of each call, by its name in the journal."""


class Tracer:
    """Call it after each commit of a stretch. A line of kind `end` or `wait` closes the stretch's trace."""

    def __init__(self, provider: "TracerProvider") -> None:
        self._provider = provider
        self._tracer = provider.get_tracer("wakeful")
        self._open: dict[str, _Stretch] = {}

    def __call__(self, run: Row, lines: list[Line]) -> None:
        if not lines:
            return
        key = run.id
        if key in self._open and self._open[key].epoch != run.epoch:
            self._finish(key)
        stretch = self._open.get(key) or self._begin(run, lines[0])
        self._open[key] = stretch
        for line in lines:
            self._record(stretch, line)
            stretch.last_at = line.at
        if lines[-1].kind in ("end", "wait"):
            self._note_ending(stretch.span, lines[-1])
            self._finish(key)
        elif len(self._open) > MAX_OPEN:
            self._finish(next(iter(self._open)))

    def close(self) -> None:
        """Send what is left. Blocks for at most a few seconds."""
        for key in list(self._open):
            self._finish(key)
        self._provider.shutdown()

    def _begin(self, run: Row, first: Line) -> _Stretch:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run.agent,
            "gen_ai.conversation.id": run.id,
            "wakeful.trigger": run.trigger,
            "wakeful.parent_run": run.parent,
        }
        return _Stretch(self._start(f"invoke_agent {run.agent}", None, first, attributes), run.epoch, first.at)

    def _record(self, stretch: _Stretch, line: Line) -> None:
        body = line.body
        if line.kind in _MODEL_CALLS:
            for index, (call_id, tool, _) in enumerate(body.get("calls", ())):
                stretch.calls[f"{line.position}.{index}"] = {"gen_ai.tool.call.id": call_id, "gen_ai.tool.name": tool}
            attributes = _model_attributes(line)
            span = self._start(f"chat {attributes['gen_ai.request.model']}".strip(), stretch.span, line, attributes)
            _mark_error(span, body.get("fault"))
        elif line.kind == "result":
            attributes = {"gen_ai.operation.name": "execute_tool", **stretch.calls.pop(body["call"], {})}
            name = f"execute_tool {attributes.get('gen_ai.tool.name', '')}".strip()
            span = self._start(name, stretch.span, line, attributes)
            _mark_error(span, "unknown_outcome" if body.get("unknown") else body.get("error") and "tool_error")
        else:
            if line.kind == "intent":  # The reply that asked for an approved call belongs to an earlier stretch.
                stretch.calls.setdefault(body["call"], {"gen_ai.tool.name": body["tool"]})
            return
        span.end(_nanoseconds(line.at))

    def _start(self, name: str, parent: "Span | None", line: Line, attributes: dict[str, Any]) -> "Span":
        from opentelemetry.context import Context
        from opentelemetry.trace import SpanKind, set_span_in_context

        return self._tracer.start_span(
            name,
            set_span_in_context(parent) if parent else Context(),
            SpanKind.CLIENT if attributes["gen_ai.operation.name"] == "chat" else SpanKind.INTERNAL,
            {key: value for key, value in attributes.items() if value is not None},
            start_time=_nanoseconds(line.at - line.body.get("ms", 0) / 1000),
        )

    def _note_ending(self, span: "Span", line: Line) -> None:
        status, reason = line.body.get("status", "waiting"), line.body.get("reason")
        span.set_attributes({"wakeful.status": status} | ({"wakeful.reason": reason} if reason else {}))
        if status in ("failed", "stopped"):
            _mark_error(span, reason or status)

    def _finish(self, key: str) -> None:
        stretch = self._open.pop(key)
        stretch.span.end(_nanoseconds(stretch.last_at))


def _model_attributes(line: Line) -> dict[str, Any]:
    provider, _, model = line.body.get("model", "").partition(":")
    usage = zip(_USAGE, line.body.get("usage", ()), strict=False)
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
        "gen_ai.response.finish_reasons": [line.body["stop"]] if line.body.get("stop") else None,
        **{f"gen_ai.usage.{name}": tokens for name, tokens in usage},
        "wakeful.usd": line.body.get("nanos", 0) / NANOS_PER_USD,
    }


def _mark_error(span: "Span", kind: str | None) -> None:
    from opentelemetry.trace import StatusCode

    if kind:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR)


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
