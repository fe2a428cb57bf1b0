"""One reply from the first model that gives one. Each attempt is reserved, billed and journalled."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...state.common.formatting import spell_duration
from ...state.common.text import shorten
from ...state.queue import inbox, live_output
from ..models import backoff
from ..models.messages import ModelFaultError, Prefix, Reply, Turn, Usage, UserMessage
from ..prompt import snapshot, token_limits
from . import budget
from .stretch import EndRun, Stretch, Suspend, Wait

PATIENCE = 86400.0
"""How long a run waits for a failing provider before it fails, resumably."""
DISTRUST = 3600.0
"""How long a reply past the output limit is added to an agent's reservations."""
MAX_ASIDE = 2000
MIN_WINDOW = 1000
_WORDS_EVERY = 0.1


@dataclass(slots=True)
class _Request:
    prefix: Prefix
    turns: list[Turn]
    bound: Callable[[str], tuple[int, int]]
    """For a model: the most input tokens, and the first turn whose attachments are not among them."""
    estimate: int
    longest: int | None = None
    streams: bool = False


async def prepare(stretch: Stretch, model: str) -> None:
    """Load the model's library, or start the embedded one. A fault here comes again from the call itself."""
    with stretch.off_the_clock(), contextlib.suppress(ModelFaultError):
        await stretch.runtime.models.prepare(model)


async def ask_model(stretch: Stretch) -> None:
    """The model call of a step."""
    assert stretch.setup
    transcript, store = stretch.transcript, stretch.runtime.store
    while transcript.attachments:
        source, attachment = transcript.attachments.pop()
        attachment.content = await store.read(inbox.content_of, source["run"], source["event"]) or b""
    request = _Request(
        stretch.setup.prefix,
        transcript.turns,
        lambda model: token_limits.input_bound(stretch, model),
        token_limits.input_estimate(stretch),
        # Streaming may be what a fault was about, and is only a courtesy.
        streams=stretch.runtime.followed.get(stretch.run.id, 0) > stretch.now() and not transcript.faults,
    )
    if answered := await _first_reply(stretch, request):
        reply, bill = answered
        stretch.steps += 1
        stretch.record(
            "reply",
            text=stretch.scrub(reply.text),
            calls=[[call.id, stretch.scrub(call.name), stretch.scrub(call.arguments)] for call in reply.calls],
            stop=reply.stop,
            native=stretch.runtime.secrets.scrub_all(reply.native),
            **bill,
        )


async def ask_aside(stretch: Stretch, kind: str, system: str, text: str, otherwise: str = "") -> str | None:
    """A call outside the conversation, recorded as `kind`. `otherwise` stands in for a reply that is of no use."""
    prefix, size = Prefix(system, []), len(text.encode())
    longest = min(MAX_ASIDE, token_limits.window(stretch) // 8)
    bound = snapshot.bound_of(prefix) + size
    request = _Request(prefix, [UserMessage(text)], lambda _: (bound, 1), size // token_limits.BYTES_PER_TOKEN, longest)
    if not (answered := await _first_reply(stretch, request)):
        return None
    reply, bill = answered
    words = reply.text.strip() if reply.stop in ("complete", "cut") else ""
    words = shorten(stretch.scrub(words), longest * 5) or otherwise
    stretch.record(kind, text=words, **bill)
    return words


async def _first_reply(stretch: Stretch, request: _Request) -> tuple[Reply, dict[str, Any]] | None:
    """None after an overflow. If no model answers, the run waits or fails."""
    runtime, models = stretch.runtime, token_limits.models_of(stretch)
    retries: list[tuple[float, str]] = []
    refusals: list[ModelFaultError] = []
    for index, model in enumerate(models):
        if outage := runtime.backoff.outage(model, stretch.now()):
            retries.append((outage.until, outage.cause))
            continue
        if index:
            await prepare(stretch, model)
        try:
            answered = await _attempt(stretch, request, model)
        except ModelFaultError as fault:
            if fault.kind == "overflow":
                return None
            if fault.kind == "passing":
                retries.append((_retry_time(stretch, model, fault), str(fault)))
            else:
                refusals.append(fault)
            continue
        runtime.backoff.succeeded(model, stretch.now())
        _warn_of(stretch, refusals)
        return answered
    if not retries:
        raise EndRun("failed", "account" if refusals[0].kind == "account" else "provider", str(refusals[0]))
    _warn_of(stretch, refusals)
    until, cause = min(retries)
    if stretch.now() - (stretch.transcript.failing_since or stretch.now()) > PATIENCE:
        raise EndRun("failed", "provider", f"no reply for {spell_duration(PATIENCE)}: {cause}")
    raise Suspend(Wait("provider", cause, until))


def _warn_of(stretch: Stretch, refusals: list[ModelFaultError]) -> None:
    if refusals:
        stretch.warn("model", f"a model of its list cannot be used: {refusals[0]}")


def _retry_time(stretch: Stretch, model: str, fault: ModelFaultError) -> float:
    now, shared = stretch.now(), stretch.runtime.backoff
    shared.failed(model, stretch.run.id, fault, now)
    rounds = -(-stretch.transcript.faults // len(token_limits.models_of(stretch)))
    outage = shared.outage(model, now)
    return max(now + backoff.pause_after(rounds), outage.until if outage else 0)


async def _attempt(stretch: Stretch, request: _Request, model: str) -> tuple[Reply, dict[str, Any]]:
    runtime, info = stretch.runtime, stretch.runtime.models.catalog.info(model)
    bound, uncounted = request.bound(model)
    if attached := [
        item for turn in request.turns[uncounted:] if isinstance(turn, UserMessage) for item in turn.attachments
    ]:
        bound += await asyncio.to_thread(lambda: sum(map(info.attachment_tokens, attached)))
    space = max(token_limits.window(stretch, info) - request.estimate, token_limits.USEFUL_OUTPUT)
    wanted = min(request.longest or token_limits.output_limit(stretch, info), space)
    overshoot, until = runtime.overshoot.get((stretch.run.agent, model), (0, 0.0))
    quote = budget.quote(info, bound, wanted, request.prefix.hosted, overshoot if until > stretch.now() else 0)
    stretch.check_time()
    limit = await budget.reserve(stretch, quote)
    reserved, began = quote.cost(limit), time.monotonic()
    try:
        with _showing_words(stretch) if request.streams else contextlib.nullcontext() as on_text:
            async with stretch.on_the_clock():
                reply = await runtime.models.ask(model, request.prefix, request.turns, limit, on_text)
    except ModelFaultError as fault:
        stretch.refund(time.monotonic() - began)
        bill = budget.settle(stretch, reserved, None if fault.billed else Usage())
        # One overflow is met by a summary. A second in a row shows that the window is smaller than was thought.
        again = fault.kind == "overflow" and stretch.transcript.carried.overflows
        learnt = max(min(request.estimate, token_limits.window(stretch, info)) * 3 // 4, MIN_WINDOW) if again else None
        stretch.record("fault", model=model, fault=fault.kind, text=stretch.scrub(str(fault)), window=learnt, **bill)
        raise
    usage = reply.usage
    bill = budget.settle(stretch, reserved, usage)
    if usage and usage.output > limit:
        runtime.overshoot[stretch.run.agent, model] = usage.output, stretch.now() + DISTRUST
        stretch.warn("overspend", f"{model} ignored the output limit of {limit:,} and billed {usage.output:,} tokens")
    elif bill["tokens"] > reserved.tokens:
        stretch.warn("overspend", f"{model} billed {bill['tokens']:,} tokens, past the {reserved.tokens:,} reserved")
    counts = usage and [usage.input, usage.output, usage.cache_read, usage.cache_write]
    return reply, {"model": model, "usage": counts, **bill, "ms": round((time.monotonic() - began) * 1000)}


@contextlib.contextmanager
def _showing_words(stretch: Stretch) -> Iterator[Callable[[str], None]]:
    """Pass a reply's words on to whoever follows the run, as they come."""
    pieces: list[str] = []
    fresh = asyncio.Event()

    def hear(piece: str) -> None:
        pieces.append(piece)
        fresh.set()

    async def show() -> None:
        while await fresh.wait():
            fresh.clear()
            # The last word is held back, as it may be the start of a secret.
            words = stretch.scrub("".join(pieces)).rpartition(" ")[0]
            await stretch.runtime.store.write(live_output.show_words, stretch.run.id, stretch.position, words)
            await asyncio.sleep(_WORDS_EVERY)

    showing = asyncio.create_task(show())
    try:
        yield hear
    finally:
        showing.cancel()
