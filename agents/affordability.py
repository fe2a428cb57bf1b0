"""What `wakeful check` says of an agent that loads, but whose first model call could never be made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..state.common.config_types import Place
from ..state.common.formatting import money
from ..state.queue.ledger import NANOS_PER_USD
from .accounts import daily_limit, limit
from .config import DailyBudget
from .definition import Agent
from .models.catalog import Catalog
from .models.info import MIN_USEFUL_OUTPUT
from .prompt.conversation import MAX_BYTES_PER_TOKEN

# The harness's words, the declaration of `finish` and the provider's preamble take at least this many.
_MIN_OVERHEAD = 1000


def first_call_problems(agent: Agent, catalog: Catalog, home_budget: DailyBudget) -> Iterator[tuple[Place, str]]:
    config = agent.config
    for name in config.model if config.hosted_tools else ():
        if lacking := _lacking_hosted_tools(name, catalog, config.hosted_tools):
            advice = "take it out of hosted_tools, or use a model of anthropic, openai or google"
            yield ("hosted_tools",), f"{name} has no hosted {lacking[0]}, so every call of it would fail; {advice}"
    budget, info = config.budget, catalog.info(config.model[0])
    per_run = limit(budget.tokens, budget.usd, "tokens" not in budget.model_fields_set)
    prompt = len(agent.instructions.encode()) // (MAX_BYTES_PER_TOKEN if info.counts_tokens else 1) + _MIN_OVERHEAD
    output = min(MIN_USEFUL_OUTPUT, int(config.model_settings.get("max_tokens") or MIN_USEFUL_OUTPUT))
    quote = info.quote(prompt, output, info.hosted_within(config.hosted_tools, per_run))
    limits = {"{}": per_run, "daily_{}": daily_limit(budget), "daily_{} in wakeful.toml": daily_limit(home_budget)}
    for key, allowed in limits.items():
        if unit := quote.shortfall(allowed.for_call(quote)):
            tokens, nanos = quote.cost(output)
            need = f"{tokens:,} tokens" if unit == "tokens" else money(nanos / NANOS_PER_USD)
            cause = f"the first call of {config.model[0]} must reserve at least {need}, so every run would be stopped"
            yield ("budget", key.format(unit)), f"{cause}; raise budget.{key.format(unit)}"
            return


def _lacking_hosted_tools(name: str, catalog: Catalog, wanted: Sequence[str]) -> list[str]:
    """Ask the model's class in pydantic-ai, which is slow to import. No request is made."""
    from .models.factory import build_model
    from .models.http import Pools

    if catalog.embedded(name):
        return list(wanted)
    model = build_model(replace(catalog.endpoint(name), key="unused"), Pools())
    supported = {tool.kind for tool in model.profile.get("supported_native_tools", ())}
    return [tool for tool in wanted if tool not in supported]
