"""How large a prompt is, and how much room its parts may have."""

from ...state.queue.ledger import NANOS_PER_USD
from ..loop.stretch import Stretch
from ..models.info import ModelInfo

BYTES_PER_TOKEN, MAX_BYTES_PER_TOKEN = 3, 5
MAX_PAGE = 16_000
USEFUL_OUTPUT = 256


def models_of(stretch: Stretch) -> list[str]:
    return stretch.allowance.get("models") or stretch.config.model


def info_of(stretch: Stretch) -> ModelInfo:
    return stretch.runtime.models.catalog.info(models_of(stretch)[0])


def window(stretch: Stretch, info: ModelInfo | None = None) -> int:
    context = (info or info_of(stretch)).context
    return min(context, stretch.transcript.carried.window or context)


def affordable(stretch: Stretch) -> int:
    """How many input tokens one run's whole budget buys."""
    budget, info = stretch.budget, info_of(stretch)
    return _bought(budget.tokens, budget.usd, info.worst_rates(info.context)[0])


def page_size(stretch: Stretch) -> int:
    """In characters, so at most a third of the window."""
    return min(window(stretch), MAX_PAGE)


def output_limit(stretch: Stretch, info: ModelInfo) -> int:
    """The owner's, or one that leaves budget for another try, since a call that is cut off costs all it reserved."""
    if written := stretch.config.model_settings.get("max_tokens"):
        return int(written)
    budget, home = stretch.budget, stretch.runtime.budget
    tokens = min(budget.tokens, budget.daily_tokens, home.daily_tokens)
    usd = min(budget.usd, budget.daily_usd, home.daily_usd)
    return min(info.max_tokens, max(_bought(tokens, usd, info.worst_rates(0)[1]) // 4, USEFUL_OUTPUT))


def _bought(tokens: int, usd: float, nanos_per_token: float) -> int:
    return int(min(tokens, usd * NANOS_PER_USD / nanos_per_token) if nanos_per_token else tokens)


def input_bound(stretch: Stretch, model: str) -> tuple[int, int]:
    """The most tokens that the prompt can be, and the first turn whose attachments that leaves out."""
    transcript = stretch.transcript
    assert stretch.setup
    if transcript.measured and transcript.measured[0] == model:
        _, tokens, size = transcript.measured
        return tokens + transcript.size - size, transcript.measured_turns
    return stretch.setup.size + transcript.size, 0


def input_estimate(stretch: Stretch) -> int:
    transcript = stretch.transcript
    assert stretch.setup
    _, tokens, size = transcript.measured or ("", stretch.setup.size // 2, 0)
    # A server that cuts a prompt in silence reports less than it was sent.
    return max(tokens + (transcript.size - size) // BYTES_PER_TOKEN, transcript.size // MAX_BYTES_PER_TOKEN)


def shares(sizes: list[int], room: int) -> int:
    """The largest cap on each of several texts under which all fit the room together."""
    for index, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - index) > room:
            return room // (len(sizes) - index)
        room -= size
    return max(sizes, default=0)
