"""Asks each model for one tool call, and a provider's embeddings for one vector. The daily limits pay for both."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial

from ...agents.accounts import UnaffordableError
from ...agents.definition import Agent
from ...agents.models.messages import ModelFaultError, Prefix, Reply, UserMessage
from ...agents.prompt import snapshot
from ...agents.runtime import Runtime
from ...agents.tools.base import ToolError, parse_arguments
from ...state.common.formatting import money
from ...state.queue.ledger import NANOS_PER_USD
from ...state.queue.quotes import Amount
from ...state.types import FaultKind, StopReason
from ..home.loader import Home
from .outcome import LiveCheck, LiveCheckError

TIMEOUT = 60.0
MAX_OUTPUT = 4096
"""The reply is a few tokens, but a model may reason first."""
_PATIENCE = 10.0
_REQUEST = 'Call the tool finish with the summary "ok".'
_TOOL = {
    "name": "finish",
    "description": "End the job.",
    "parameters": {"type": "object", "properties": {"summary": {"type": "string"}}, "required": ["summary"]},
}
_ADVICE = {
    FaultKind.ACCOUNT: "Check the key, and the account's credit and access to this model.",
    FaultKind.REJECTED: "Check the model's name, the provider's base_url and api, and model_settings.",
    FaultKind.TRANSIENT: "Check the provider's address and state; a run would wait and try again.",
    FaultKind.OVERFLOW: "Give the model a larger context window on its server.",
}


def checks(home: Home, runtime: Runtime) -> Iterator[LiveCheck]:
    """A model is asked with the settings of the first agent that uses it, and at that agent's expense."""
    users: dict[str, Agent | None] = {}
    for agent in runtime.agents.values():
        for model in agent.config.model:
            users.setdefault(model, agent)
    for model in home.settings.model:
        users.setdefault(model, None)
    for model, user in users.items():
        if user and "model" in user.config.model_fields_set:
            place = ("model", user.config.model.index(model))
            yield LiveCheck("model", model, place, partial(_ask, runtime, model, user), user.name)
        else:
            yield LiveCheck("model", model, ("model",), partial(_ask, runtime, model, user))
    if model := home.settings.memory.paid_model:
        yield LiveCheck("embeddings", model, ("memory", "embeddings"), partial(_embed, runtime, model))


async def _ask(runtime: Runtime, model: str, agent: Agent | None) -> str:
    with _explaining(model):
        await runtime.models.prepare(model)
        info, settings = runtime.models.catalog.info(model), agent.config.model_settings if agent else {}
        timeout = settings.get("timeout", info.timeout if info.small else min(info.timeout, TIMEOUT))
        prefix = Prefix("This is a test of the connection.", [_TOOL], settings=settings | {"timeout": timeout})
        # Settings for reasoning may be valid only with the limit that runs have.
        max_output = settings.get("max_tokens") or (info.max_tokens if settings else min(info.max_tokens, MAX_OUTPUT))
        quote = info.quote(snapshot.max_tokens(prefix) + len(_REQUEST), int(max_output))
        async with runtime.accounts.of(agent).paying(quote, timeout=timeout, patience=_PATIENCE) as charge:
            began = time.monotonic()
            reply = await runtime.models.ask(model, prefix, [UserMessage(_REQUEST)], charge.output)
            seconds = time.monotonic() - began
            if usage := reply.usage:
                charge.bill = Amount(usage.input + usage.output, usage.nanos)
    if problem := _reply_problem(reply, runtime.secrets.scrub(reply.text), charge.output):
        raise LiveCheckError(f"{model} {problem}")
    if not charge.bill:
        return f"called a tool in {seconds:.1f} s. It reports no usage, so each call is charged its worst case"
    price = f" and {money(charge.bill.nanos / NANOS_PER_USD)}" if charge.bill.nanos else ""
    return f"called a tool in {seconds:.1f} s, for {charge.bill.tokens:,} tokens{price}"


def _reply_problem(reply: Reply, text: str, limit: int) -> str | None:
    said = f"It said: {' '.join(text.split())[:200]!r}." if text.strip() else "It said nothing."
    if reply.stop == StopReason.TRUNCATED:
        return f"was cut off at {limit:,} tokens, before it had called a tool. Raise max_tokens in model_settings."
    if not reply.calls:
        return (
            f"answers, but did not call the tool that it was asked to call, so its runs would do nothing. {said} "
            "Choose a model that supports tools, or switch tool calling on in its server."
        )
    if reply.stop != StopReason.COMPLETE:
        return f"did not end its reply cleanly ({reply.stop}), so its runs could not finish. {said}"
    try:
        parse_arguments(reply.calls[0].arguments)
    except ToolError:
        return "called the tool with arguments that are no JSON object. Check its server's parser for tool calls."
    return None


async def _embed(runtime: Runtime, model: str) -> str:
    from ...agents.memory.provider_embeddings import ProviderModel

    encoder = ProviderModel(model, runtime.models.catalog)
    try:
        with _explaining(model):
            vectors = await encoder.embed_query("ok", runtime.accounts.of(None))
    except ValueError as error:
        raise LiveCheckError(str(error)) from None
    finally:
        await encoder.close()
    return f"gave a vector of {vectors.shape[-1]:,} numbers"


@contextlib.contextmanager
def _explaining(model: str) -> Iterator[None]:
    try:
        yield
    except UnaffordableError as error:
        raise LiveCheckError(f"{model} was not tried, as {error}. Raise it, or try again tomorrow.") from None
    except ModelFaultError as fault:
        raise LiveCheckError(f"{str(fault).rstrip('.')}. {_ADVICE.get(fault.kind, '')}".rstrip()) from None
