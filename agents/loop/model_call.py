"""Getting one reply from the first of a run's models that gives one. Each attempt is reserved, billed and recorded."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...state.common.formatting import spell_duration
from ...state.common.text import shorten
from ...state.queue import outages
from ...state.queue.entries import (
    FaultEntry,
    LessonEntry,
    ProbeEntry,
    ReplyEntry,
    StoredCall,
    SummaryEntry,
    TokenCounts,
    WaitEntry,
)
from ...state.queue.quotes import Amount, Quote
from ...state.types import EndReason, FaultKind, RunStatus, StopReason, WaitReason
from ..models.attachments import attachments_of, make_room
from ..models.circuit_breaker import pause_after
from ..models.client import Models
from ..models.info import MIN_USEFUL_OUTPUT, ModelInfo
from ..models.messages import ModelFaultError, Prefix, Reply, Turn, Usage, UserMessage
from ..prompt import snapshot
from ..prompt.conversation import BYTES_PER_TOKEN
from ..runtime import Runtime
from ..tools.coercion import coerce_call
from . import attachments, budget, outage_alerts
from .recorder import Recorder
from .streaming import publishing_text
from .stretch import Stretch
from .timer import Timer
from .waits import EndRun, Suspend, Wait

PROVIDER_TIMEOUT = 86400.0
"""How long a run waits for a failing provider before it fails. It can then be resumed."""
MIN_TRIES = 12
"""Two failures a day apart, with downtime between them, are no outage of a day."""
OVERSHOOT_MEMORY = 3600.0
"""How long a reply that ran past the output limit is added to an agent's reservations."""
MAX_SIDE_CALL_OUTPUT = 2000
MAX_SUMMARY_ATTEMPTS = 3
MIN_WINDOW = 1000
MIN_OUTPUT_WITH_FILES = 1000
"""An attachment is withheld before its reservation leaves the reply fewer tokens than this."""
# Some providers refuse an output limit below 16.
PROBE_OUTPUT, PROBE_TIMEOUT = 16, 60.0
_MIN_WAIT = 0.25


@dataclass(slots=True)
class _Request:
    prefix: Prefix
    turns: list[Turn]
    max_input: Callable[[str], tuple[int, int]]
    """Given a model, it returns the bound on input tokens and the first turn whose attachments that leaves out."""
    estimated_input: int
    max_output: int | None = None
    streams: bool = False
    is_probe: bool = False
    has_attachments: bool = False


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
    if conversation.unloaded:
        await attachments.load(stretch)
    offered = stretch.offered
    request = _Request(
        offered.prefix,
        conversation.turns,
        lambda model: conversation.max_tokens(model, offered.prefix_tokens),
        stretch.estimate_input(),
        # Streaming is only a convenience, and may be what caused a fault.
        streams=runtime.followed.get(stretch.run.id, 0) > recorder.now() and not stretch.transcript.checkpoint.faults,
        has_attachments=bool(conversation.attachments),
    )
    if not (response := await _first_response(stretch, request)):
        return
    reply, scrub = response.reply, stretch.scrub
    calls = [coerce_call(call, request.prefix.tools) for call in reply.calls]
    fields = response.bill()
    if request.has_attachments and (withheld := attachments.newly_withheld(stretch)):
        fields["withheld"] = withheld
    recorder.steps += 1
    recorder.record(
        ReplyEntry(
            text=scrub(reply.text),
            calls=[StoredCall(call.id, scrub(call.name), scrub(call.arguments)) for call in calls],
            stop=reply.stop,
            problem=reply.problem and scrub(reply.problem),
            native=runtime.secrets.scrub_all(reply.native) or None,
            **fields,
        )
    )


async def side_call(
    stretch: Stretch, entry_type: type[SummaryEntry | LessonEntry], system: str, text: str, *, attempt: int = 0
) -> str | None:
    """Make a call outside the conversation, and record its text. That is empty if the reply is of no use.

    Each further `attempt` gets a larger output limit, since reasoning may have used up the last one.
    """
    max_output = min(MAX_SIDE_CALL_OUTPUT, stretch.limits().window // 8) * 2**attempt
    if not (response := await _first_response(stretch, _side_request(system, text, max_output))):
        return None
    stop = response.reply.stop
    # A summary that breaks off has lost the latest work, so only the last attempt makes do with one.
    takes_part = entry_type is LessonEntry or attempt == MAX_SUMMARY_ATTEMPTS - 1
    usable = stop == StopReason.COMPLETE or (stop == StopReason.TRUNCATED and takes_part)
    answer = shorten(stretch.scrub(response.reply.text.strip() if usable else ""), max_output * 5)
    stretch.recorder.record(entry_type(text=answer, **response.bill()))
    return answer


def _side_request(system: str, text: str, max_output: int, settings: dict[str, Any] | None = None) -> _Request:
    prefix, size = Prefix(system, [], settings=settings or {}), len(text.encode())
    max_input = snapshot.max_tokens(prefix) + size
    return _Request(prefix, [UserMessage(text)], lambda _: (max_input, 1), size // BYTES_PER_TOKEN, max_output)


async def _first_response(stretch: Stretch, request: _Request) -> _Response | None:
    """Return None if the prompt overflowed the window. If no model answers, the run waits or fails."""
    failing: dict[str, ModelFaultError | None] = {}
    refusals: list[ModelFaultError] = []
    for index, model in enumerate(stretch.models):
        if index:
            await prepare(stretch.runtime.models, model, stretch.timer)
        try:
            if response := await _try_model(stretch, request, model):
                _warn_of(stretch.recorder, refusals)
                return response
            failing[model] = None
        except ModelFaultError as fault:
            if fault.kind == FaultKind.OVERFLOW:
                return None
            if fault.kind == FaultKind.TRANSIENT:
                failing[model] = fault
            else:
                refusals.append(fault)
    if not failing:
        reason = EndReason.ACCOUNT if refusals[0].kind == FaultKind.ACCOUNT else EndReason.PROVIDER
        raise EndRun(RunStatus.FAILED, reason, str(refusals[0]))
    _warn_of(stretch.recorder, refusals)
    raise _wait_for_provider(stretch.runtime, stretch.recorder, failing)


def _warn_of(recorder: Recorder, refusals: list[ModelFaultError]) -> None:
    if refusals:
        recorder.warn("model", f"a model of its list cannot be used: {refusals[0]}")


def _wait_for_provider(
    runtime: Runtime, recorder: Recorder, failing: dict[str, ModelFaultError | None]
) -> Suspend | EndRun:
    """`failing` has the fault of each model that the run tried, and None for each that was held back."""
    now, checkpoint = recorder.now(), recorder.transcript.checkpoint
    own_turn = now + pause_after(math.ceil(checkpoint.faults / len(failing)))
    outages_by_model = {model: runtime.breaker.outage(model) for model in failing}
    retries = []
    for model, fault in failing.items():
        paused_until, cause = outages_by_model[model] or (0, f"{model} was not called")
        retries.append((max(own_turn, paused_until), str(fault)) if fault else (max(now, paused_until), cause))
    until, cause = min(retries)
    is_long = checkpoint.failing_since and now - checkpoint.failing_since > PROVIDER_TIMEOUT
    tries = checkpoint.faults + max(map(runtime.breaker.failed_rounds, failing))
    if is_long and tries >= MIN_TRIES and any(failing.values()):
        return EndRun(RunStatus.FAILED, EndReason.PROVIDER, f"no reply for {spell_duration(PROVIDER_TIMEOUT)}: {cause}")
    has_timer = not (runtime.recovers_from_outages and all(outages_by_model.values()))
    entry = WaitEntry(reason=WaitReason.PROVIDER, text=cause, until=max(until, now + _MIN_WAIT) if has_timer else until)
    last = recorder.transcript.last_entry
    return Suspend(
        Wait(
            entry,
            recorded=isinstance(last, WaitEntry) and last.reason == WaitReason.PROVIDER,
            on_commit=lambda tx: outages.wait_for(tx, recorder.run, list(failing), until, has_timer=has_timer),
            has_timer=has_timer,
        )
    )


async def _try_model(stretch: Stretch, request: _Request, model: str) -> _Response | None:
    """Return None if the circuit breaker holds the call back. After failures that cost money, a probe goes first."""
    runtime, recorder, breaker = stretch.runtime, stretch.recorder, stretch.runtime.breaker
    while breaker.capacity(model, recorder.now()):
        probing = breaker.needs_probe(model)
        sent = _probe(stretch.limits(model).model.timeout) if probing else request
        quote = await _quote(stretch, sent, model)
        stretch.timer.check()
        payers = budget.payers(runtime, stretch.run, stretch.live_agent, stretch.options)
        try:
            limit = await budget.reserve(runtime, recorder, payers, quote)
        except EndRun:
            if attachments.withhold_one(sent.turns[sent.max_input(model)[1] :], stretch.limits(model).model):
                continue
            raise
        if not breaker.capacity(model, recorder.now()) or breaker.needs_probe(model) != probing:
            budget.settle(recorder, quote.cost(limit), Usage())  # Other calls ended while this one was reserved.
            continue
        try:
            with breaker.calling(model):
                response = await _call(stretch, sent, model, quote, limit)
        except ModelFaultError as fault:
            if fault.kind == FaultKind.TRANSIENT:
                breaker.failed(model, stretch.run.id, fault, recorder.now())
                outage_alerts.failed(stretch, model, fault)
            raise
        if not probing:
            outage_alerts.succeeded(stretch, model)
            breaker.succeeded(model, recorder.now())
            return response
        breaker.probe_succeeded(model)
        recorder.record(ProbeEntry(**response.bill()))
    return None


def _probe(model_timeout: float) -> _Request:
    request = _side_request(
        "Reply with one word.", "Are you there?", PROBE_OUTPUT, {"timeout": min(model_timeout, PROBE_TIMEOUT)}
    )
    request.is_probe = True
    return request


def _ran_out_of_output(last: Reply | None, model: ModelInfo) -> bool:
    """Whether the last reply was cut off by reasoning, which the model cannot do in smaller pieces."""
    return bool(last and last.stop == StopReason.TRUNCATED and (model.reasons or not (last.text.strip() or last.calls)))


async def _quote(stretch: Stretch, request: _Request, model: str) -> Quote:
    limits = stretch.limits(model)
    max_input, first_uncounted = request.max_input(model)
    sends_new_files = False
    if request.has_attachments:
        make_room(request.turns, limits.model, limits.window)
        uncounted = attachments_of(request.turns[first_uncounted:])
        max_input += sum(map(limits.model.attachment_tokens, uncounted))
        sends_new_files = not all(map(limits.model.why_not_attached, uncounted))
    left_in_window = max(limits.window - request.estimated_input, MIN_USEFUL_OUTPUT)
    max_output = min(
        request.max_output
        or (limits.raised_output if _ran_out_of_output(stretch.transcript.reply, limits.model) else limits.output),
        left_in_window,
    )
    overshoot, until = stretch.runtime.overshoot.get((stretch.run.agent, model), (0, 0.0))
    overshoot = overshoot if until > stretch.recorder.now() else 0
    quote = limits.model.quote(max_input, max_output, request.prefix.hosted, overshoot)
    # The bound takes each new byte for a token. That is too coarse only where it would use up the budget.
    if limits.model.counts_tokens and not request.is_probe and budget.takes_half(stretch.recorder, quote):
        with stretch.timer.paused():
            counted = await stretch.runtime.models.count_tokens(model, request.prefix, request.turns)
        quote = limits.model.quote(min(counted or max_input, max_input), max_output, request.prefix.hosted, overshoot)
    if sends_new_files:
        quote.min_output = min(max_output, MIN_OUTPUT_WITH_FILES)
    return quote


async def _call(stretch: Stretch, request: _Request, model: str, quote: Quote, limit: int) -> _Response:
    """Make a call that has been reserved, and settle it."""
    runtime, recorder, timer, began = stretch.runtime, stretch.recorder, stretch.timer, time.monotonic()
    stream = publishing_text(runtime.store, stretch.scrub, recorder) if request.streams else contextlib.nullcontext()
    reserved = quote.cost(limit)
    try:
        with stream as on_text:
            async with budget.charged_to_home(stretch, model, quote, limit) as charge, timer.enforced():
                reply = await runtime.models.ask(model, request.prefix, request.turns, charge.output, on_text)
                charge.bill = reply.usage and budget.billed(reply.usage)
    except ModelFaultError as fault:
        timer.refund(time.monotonic() - began)
        billed = fault.usage or (None if fault.billed else Usage())
        tokens, nanos = budget.settle(recorder, reserved, billed, interrupted=True)
        if request.is_probe and fault.kind != FaultKind.TRANSIENT:  # A refusal, too, shows that the provider is there.
            return _Response(Reply("", []), model, Amount(tokens, nanos), round((time.monotonic() - began) * 1000))
        entry = FaultEntry(model=model, fault=fault.kind, text=stretch.scrub(str(fault)), tokens=tokens, nanos=nanos)
        # A summary answers one overflow. A second in a row shows that the window is smaller than was thought.
        if fault.kind == FaultKind.OVERFLOW and stretch.transcript.checkpoint.overflows:
            entry.window = max(min(request.estimated_input, stretch.limits(model).window) * 3 // 4, MIN_WINDOW)
        if fault.kind == FaultKind.OVERFLOW and fault.allowance:
            entry.window = min(max(fault.allowance * 9 // 10, MIN_WINDOW), entry.window or stretch.limits(model).window)
            text = f"its requests are shortened to fit the account's {fault.allowance:,} tokens a minute: {entry.text}"
            recorder.warn("allowance", text)
        recorder.record(entry)
        raise
    usage = reply.usage
    spent = budget.settle(recorder, reserved, usage)
    if usage and usage.output > limit and not request.is_probe:
        runtime.overshoot[stretch.run.agent, model] = usage.output, recorder.now() + OVERSHOOT_MEMORY
        recorder.warn("overspend", f"{model} ignored the output limit of {limit:,} and billed {usage.output:,} tokens")
    elif spent.tokens > reserved.tokens:
        recorder.warn("overspend", f"{model} billed {spent.tokens:,} tokens, past the {reserved.tokens:,} reserved")
    return _Response(reply, model, spent, round((time.monotonic() - began) * 1000))
