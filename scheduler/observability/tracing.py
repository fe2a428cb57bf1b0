"""OpenTelemetry traces by the GenAI conventions, made from journal entries. No text of a run enters a span."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import structlog

from ...state.common.secrets import Secrets
from ...state.queue.entries import (
    EndEntry,
    FaultEntry,
    IntentEntry,
    JournalEntry,
    ModelCallEntry,
    ReplyEntry,
    ResultEntry,
    WaitEntry,
)
from ...state.queue.ledger import NANOS_PER_USD
from ...state.rows import RunRow
from ...state.types import RESUMABLE, RunStatus

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span

# An interrupted stretch reports no end. Its span closes with the run's next stretch, or once this many are open.
MAX_OPEN = 4096
EXPORT_SECONDS = 3
_USAGE_ATTRIBUTES = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_creation.input_tokens")
log = structlog.get_logger()


def tracer_from(secrets: Secrets) -> "Tracer | None":
    """Return a tracer if the standard variables name an OTLP endpoint."""
    base = secrets.find("OTEL_EXPORTER_OTLP_ENDPOINT")
    endpoint = secrets.find("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or (base and f"{base.rstrip('/')}/v1/traces")
    disabled = (secrets.find("OTEL_SDK_DISABLED") or "").lower() == "true"
    if not endpoint or disabled or (secrets.find("OTEL_TRACES_EXPORTER") or "").lower() == "none":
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

    # The SDK reads only the environment; these variables may also be in the home's .env.
    headers = secrets.find("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or secrets.find("OTEL_EXPORTER_OTLP_HEADERS") or ""
    resource = Resource.create({"service.name": secrets.find("OTEL_SERVICE_NAME") or "wakeful"})
    exporter = OTLPSpanExporter(endpoint, headers=dict(parse_env_headers(headers, True)), timeout=EXPORT_SECONDS)
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


@dataclass(slots=True)
class _OpenTrace:
    span: "Span"
    epoch: int
    last_at: float
    calls: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The id and tool of each call, by its name in the journal."""


class Tracer:
    """The loop calls this after each commit of a stretch. An `end` or a `wait` entry closes the stretch's trace."""

    def __init__(self, provider: "TracerProvider") -> None:
        self._provider = provider
        self._tracer = provider.get_tracer("wakeful")
        self._open: dict[str, _OpenTrace] = {}

    def __call__(self, run: RunRow, entries: list[JournalEntry]) -> None:
        if not entries:
            return
        key = run.id
        if key in self._open and self._open[key].epoch != run.epoch:
            self._finish(key)
        stretch = self._open.get(key) or self._begin(run, entries[0])
        self._open[key] = stretch
        for entry in entries:
            self._record(stretch, entry)
            stretch.last_at = entry.at
        if isinstance(last := entries[-1], EndEntry | WaitEntry):
            self._record_ending(stretch.span, last)
            self._finish(key)
        elif len(self._open) > MAX_OPEN:
            self._finish(next(iter(self._open)))

    def close(self) -> None:
        """Export the remaining spans. This blocks for at most a few seconds."""
        for key in list(self._open):
            self._finish(key)
        self._provider.shutdown()

    def _begin(self, run: RunRow, first: JournalEntry) -> _OpenTrace:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run.agent,
            "gen_ai.conversation.id": run.id,
            "wakeful.trigger": run.trigger,
            "wakeful.parent_run": run.parent,
        }
        return _OpenTrace(self._start(f"invoke_agent {run.agent}", None, first, attributes), run.epoch, first.at)

    def _record(self, stretch: _OpenTrace, entry: JournalEntry) -> None:
        if isinstance(entry, ReplyEntry):
            for index, call in enumerate(entry.calls):
                stretch.calls[entry.call_name(index)] = {"gen_ai.tool.call.id": call.id, "gen_ai.tool.name": call.name}
        if isinstance(entry, ModelCallEntry):
            attributes = _model_attributes(entry)
            span = self._start(f"chat {attributes['gen_ai.request.model']}".strip(), stretch.span, entry, attributes)
            _mark_error(span, entry.fault.value if isinstance(entry, FaultEntry) else None)
        elif isinstance(entry, ResultEntry):
            attributes = {"gen_ai.operation.name": "execute_tool", **stretch.calls.pop(entry.call, {})}
            name = f"execute_tool {attributes.get('gen_ai.tool.name', '')}".strip()
            span = self._start(name, stretch.span, entry, attributes)
            _mark_error(span, "unknown_outcome" if entry.outcome_unknown else "tool_error" if entry.error else None)
        else:
            if isinstance(entry, IntentEntry):  # The reply that asked for an approved call was in an earlier stretch.
                stretch.calls.setdefault(entry.call, {"gen_ai.tool.name": entry.tool})
            return
        span.end(_nanoseconds(entry.at))

    def _start(self, name: str, parent: "Span | None", entry: JournalEntry, attributes: dict[str, Any]) -> "Span":
        from opentelemetry.context import Context
        from opentelemetry.trace import SpanKind, set_span_in_context

        ms = entry.ms if isinstance(entry, ModelCallEntry | ResultEntry) else None
        return self._tracer.start_span(
            name,
            set_span_in_context(parent) if parent else Context(),
            SpanKind.CLIENT if attributes["gen_ai.operation.name"] == "chat" else SpanKind.INTERNAL,
            {key: value for key, value in attributes.items() if value is not None},
            start_time=_nanoseconds(entry.at - (ms or 0) / 1000),
        )

    def _record_ending(self, span: "Span", entry: EndEntry | WaitEntry) -> None:
        status, reason = entry.status if isinstance(entry, EndEntry) else RunStatus.WAITING, entry.reason
        span.set_attributes({"wakeful.status": status.value} | ({"wakeful.reason": reason.value} if reason else {}))
        if status in RESUMABLE:
            _mark_error(span, (reason or status).value)

    def _finish(self, key: str) -> None:
        stretch = self._open.pop(key)
        stretch.span.end(_nanoseconds(stretch.last_at))


def _model_attributes(entry: ModelCallEntry) -> dict[str, Any]:
    provider, _, model = entry.model.partition(":")
    usage = zip(_USAGE_ATTRIBUTES, entry.usage or (), strict=False)
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
        "gen_ai.response.finish_reasons": [entry.stop.value] if isinstance(entry, ReplyEntry) else None,
        **{f"gen_ai.usage.{name}": tokens for name, tokens in usage},
        "wakeful.usd": entry.nanos / NANOS_PER_USD,
    }


def _mark_error(span: "Span", kind: str | None) -> None:
    from opentelemetry.trace import StatusCode

    if kind:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR)


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
