"""Telling the owner that a model has not answered for a long time, and that it answers again."""

from ...state.common.formatting import spell_duration
from ...state.outbox import alerts
from ..models.messages import ModelFaultError
from .stretch import Stretch

LONG_OUTAGE = 300.0


def failed(stretch: Stretch, model: str, fault: ModelFaultError) -> None:
    duration = _duration(stretch, model)
    if stretch.executor.is_real and duration + (fault.retry_after or 0) >= LONG_OUTAGE:
        how = "has been failing for" if duration >= LONG_OUTAGE else "asks for a wait of"
        minutes = round((duration if duration >= LONG_OUTAGE else fault.retry_after or 0) / 60) or 1
        detail = f"{model} {how} {spell_duration(minutes * 60)}. Runs use their next model, or wait. {fault}"
        stretch.recorder.stage(alerts.announce_outage, stretch.run.agent, stretch.run.id, model, stretch.scrub(detail))


def succeeded(stretch: Stretch, model: str) -> None:
    """Call this before the circuit breaker learns of the success."""
    if not stretch.executor.is_real:
        return
    # The outage may have been announced before this daemon started.
    is_first = model not in stretch.runtime.answering_models
    if is_first or _duration(stretch, model) >= LONG_OUTAGE or stretch.runtime.breaker.outage(model):
        stretch.runtime.answering_models.add(model)
        stretch.recorder.stage(alerts.announce_end_of_outage, stretch.run.agent, model)


def _duration(stretch: Stretch, model: str) -> float:
    """Return how long the model has been failing. The journal remembers that across a restart."""
    now, own = stretch.recorder.now(), stretch.transcript.checkpoint.failing_since
    return now - min(stretch.runtime.breaker.failing_since(model) or now, own or now)
