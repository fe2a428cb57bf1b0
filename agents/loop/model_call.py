"""Getting one reply from the first of a run's models that gives one. Each attempt is reserved, billed and recorded."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...state.common.formatting import spell_duration
from ...state.common.text import shorten
from ...state.queue import inbox
from ...state.queue.entries import FaultEntry, LessonEntry, ReplyEntry, StoredCall, SummaryEntry, TokenCounts, WaitEntry
from ...state.queue.ledger import Amount, Quote
from ...state.types import EndReason, FaultKind, RunStatus, StopReason, WaitReason
from ..models import backoff
from ..models.client import Models
from ..models.messages import ModelFaultError, Prefix, Reply, Turn, Usage, UserMessage
from ..prompt import snapshot
from ..prompt.conversation import BYTES_PER_TOKEN
from ..prompt.token_limits import MIN_USEFUL_OUTPUT
from . import budget
from .recorder import Recorder
from .streaming import publishing_text
from .stretch import Stretch
from .timer import Timer
from .waits import EndRun, Suspend, Wait

PROVIDER_TIMEOUT = 86400.0
"""How long a run waits for a failing provider before it fails. It can then be resumed."""
OVERSHOOT_MEMORY = 3600.0
"""How long a reply that ran past the output limit is added to an agent's reservations."""
MAX_SIDE_CALL_OUTPUT = 2000
MIN_WINDOW = 1000


@dataclass(slots=True)
class _Request:
    prefix: Prefix
    turns: list[Turn]
    max_input: Callable[[str], tuple[int, int]]
    """For a model, this gives what `Conversation.max_tokens` does."""
    estimated_input: int
    max_output: int | None = None
    streams: bool = False


class _Response(NamedTuple):
    reply: Reply
    model: str
    spent: Amount
    ms: int

    def bill(self) -> dict[str, Any]:
        """Return the fields that every `ModelCallEntry` has, apart from its text."""
        usage = self.reply.usage
        counts = usage and TokenCounts(usage.input, usage.output, usage.cache_read, usage.cache_write)
        return {
            "model": self.model,
            "usage": counts,
            "tokens": self.spent.tokens,
            "nanos": self.spent.nanos,
            "ms": self.ms,
        }


async def prepare(models: Models, model: str, timer: Timer) -> None:
    """Load the model's library, or start the embedded model. A fault here will come again from the call itself."""
    with timer.paused(), contextlib.suppress(ModelFaultError):
        await models.prepare(model)


async def take_step(stretch: Stretch) -> None:
    """Send the conversation to the model, and record its reply."""
    runtime, recorder, conversation = stretch.runtime, stretch.recorder, stretch.transcript.conversation
    while conversation.unloaded:
        source, attachment = conversation.unloaded.pop()
        attachment.content = await runtime.store.read(inbox.content_of, source.run, source.event) or b""
    request = _Request(
        stretch.snapshot.prefix,
        conversation.turns,
        lambda model: conversation.max_tokens(model, stretch.snapshot.prefix_tokens),
        stretch.estimate_input(),
        # Streaming is only a convenience, and may be what caused a fault.
        streams=runtime.followed.get(stretch.run.id, 0) > recorder.now() and not stretch.transcript.faults,
    )
    if not (response := await _first_response(stretch, request)):
        return
    reply, scrub = response.reply, stretch.scrub
    recorder.steps += 1
    recorder.record(
        ReplyEntry(
            text=scrub(reply.text),
            calls=[StoredCall(call.id, scrub(call.name), scrub(call.arguments)) for call in reply.calls],
            stop=reply.stop,
            native=runtime.secrets.scrub_all(reply.native) or None,
            **response.bill(),
        )
    )


async def side_call(
    stretch: Stretch, entry_type: type[SummaryEntry | LessonEntry], system: str, text: str, fallback: str = ""
) -> str | None:
    """Make a call outside the conversation, and record its text. `fallback` replaces a reply that is of no use."""
    prefix, size = Prefix(system, []), len(text.encode())
    max_output = min(MAX_SIDE_CALL_OUTPUT, stretch.limits().window // 8)
    max_input = snapshot.max_tokens(prefix) + size
    request = _Request(prefix, [UserMessage(text)], lambda _: (max_input, 1), size // BYTES_PER_TOKEN, max_output)
    if not (response := await _first_response(stretch, request)):
        return None
    usable = response.reply.stop in (StopReason.COMPLETE, StopReason.TRUNCATED)
    answer = shorten(stretch.scrub(response.reply.text.strip() if usable else ""), max_output * 5) or fallback
    stretch.recorder.record(entry_type(text=answer, **response.bill()))
    return answer


async def _first_response(stretch: Stretch, request: _Request) -> _Response | None:
    """Return None if the prompt overflowed the window. If no model answers, the run waits or fails."""
    runtime, recorder = stretch.runtime, stretch.recorder
    retries: list[tuple[float, str]] = []
    refusals: list[ModelFaultError] = []
    for index, model in enumerate(stretch.models):
        if outage := runtime.backoff.outage(model, recorder.now()):
            retries.append((outage.until, outage.cause))
            continue
        if index:
            await prepare(runtime.models, model, stretch.timer)
        try:
            response = await _attempt(stretch, request, model)
        except ModelFaultError as fault:
            if fault.kind == FaultKind.OVERFLOW:
                return None
            if fault.kind == FaultKind.TRANSIENT:
                retries.append((_retry_time(runtime.backoff, recorder, model, len(stretch.models), fault), str(fault)))
            else:
                refusals.append(fault)
            continue
        runtime.backoff.succeeded(model, recorder.now())
        _warn_of(recorder, refusals)
        return response
    if not retries:
        reason = EndReason.ACCOUNT if refusals[0].kind == FaultKind.ACCOUNT else EndReason.PROVIDER
        raise EndRun(RunStatus.FAILED, reason, str(refusals[0]))
    _warn_of(recorder, refusals)
    until, cause = min(retries)
    failing_since = stretch.transcript.failing_since
    if failing_since and recorder.now() - failing_since > PROVIDER_TIMEOUT:
        raise EndRun(RunStatus.FAILED, EndReason.PROVIDER, f"no reply for {spell_duration(PROVIDER_TIMEOUT)}: {cause}")
    raise Suspend(Wait(WaitEntry(reason=WaitReason.PROVIDER, text=cause, until=until)))


def _warn_of(recorder: Recorder, refusals: list[ModelFaultError]) -> None:
    if refusals:
        recorder.warn("model", f"a model of its list cannot be used: {refusals[0]}")


def _retry_time(shared: backoff.Backoff, recorder: Recorder, model: str, models: int, fault: ModelFaultError) -> float:
    now = recorder.now()
    shared.failed(model, recorder.run.id, fault, now)
    rounds = -(-recorder.transcript.faults // models)
    outage = shared.outage(model, now)
    return max(now + backoff.pause_after(rounds), outage.until if outage else 0)


async def _quote(stretch: Stretch, request: _Request, model: str) -> Quote:
    limits = stretch.limits(model)
    max_input, first_uncounted = request.max_input(model)
    uncounted = [turn for turn in request.turns[first_uncounted:] if isinstance(turn, UserMessage)]
    if attachments := [attachment for turn in uncounted for attachment in turn.attachments]:
        max_input += await asyncio.to_thread(lambda: sum(map(limits.model.attachment_tokens, attachments)))
    left_in_window = max(limits.window - request.estimated_input, MIN_USEFUL_OUTPUT)
    max_output = min(request.max_output or limits.output, left_in_window)
    overshoot, until = stretch.runtime.overshoot.get((stretch.run.agent, model), (0, 0.0))
    overshoot = overshoot if until > stretch.recorder.now() else 0
    return budget.quote(limits.model, max_input, max_output, request.prefix.hosted, overshoot)


async def _attempt(stretch: Stretch, request: _Request, model: str) -> _Response:
    runtime, recorder, timer = stretch.runtime, stretch.recorder, stretch.timer
    quote = await _quote(stretch, request, model)
    timer.check()
    payers = budget.payers(runtime, stretch.run, stretch.live_agent, stretch.options)
    limit = await budget.reserve(recorder, payers, quote, runtime.zone)
    reserved, began = quote.cost(limit), time.monotonic()
    stream = publishing_text(runtime.store, stretch.scrub, recorder) if request.streams else contextlib.nullcontext()
    try:
        with stream as on_text:
            async with timer.enforced():
                reply = await runtime.models.ask(model, request.prefix, request.turns, limit, on_text)
    except ModelFaultError as fault:
        timer.refund(time.monotonic() - began)
        tokens, nanos = budget.settle(recorder, reserved, None if fault.billed else Usage())
        entry = FaultEntry(model=model, fault=fault.kind, text=stretch.scrub(str(fault)), tokens=tokens, nanos=nanos)
        # A summary answers one overflow. A second in a row shows that the window is smaller than was thought.
        if fault.kind == FaultKind.OVERFLOW and stretch.transcript.checkpoint.overflows:
            entry.window = max(min(request.estimated_input, stretch.limits(model).window) * 3 // 4, MIN_WINDOW)
        recorder.record(entry)
        raise
    usage = reply.usage
    spent = budget.settle(recorder, reserved, usage)
    if usage and usage.output > limit:
        runtime.overshoot[stretch.run.agent, model] = usage.output, recorder.now() + OVERSHOOT_MEMORY
        recorder.warn("overspend", f"{model} ignored the output limit of {limit:,} and billed {usage.output:,} tokens")
    elif spent.tokens > reserved.tokens:
        recorder.warn("overspend", f"{model} billed {spent.tokens:,} tokens, past the {reserved.tokens:,} reserved")
    return _Response(reply, model, spent, round((time.monotonic() - began) * 1000))
