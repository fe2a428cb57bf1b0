"""What is known of a model before it is called."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...state.common.media import ATTACHABLE
from ...state.queue.ledger import NANOS_PER_USD
from ...state.queue.quotes import Amount, Limit, Quote
from .messages import MAX_HOSTED_USES, NO_HOSTED_TOOLS, Attachment, HostedTools
from .prices import FixedPrices, ListedPrices

MIN_USEFUL_OUTPUT = 256
TOKENS_PER_HOSTED_USE = 20_000
# The price list has no entry for code execution. OpenAI charges this much for a container.
CODE_EXECUTION_FEE = 3 * NANOS_PER_USD // 100

_KINDS = {media_type: "image" if media_type.startswith("image/") else "pdf" for media_type in ATTACHABLE}
_MAX_BYTES = {"image": 5 * 2**20, "pdf": 20 * 2**20}
_NOTE_TOKENS = 200
_IMAGE_TOKENS = 12_000
# This family of models counts about thirty times as many tokens for an image.
_INFLATING_MODEL, _INFLATED_IMAGE_TOKENS = "gpt-4o-mini", 50_000
_PAGE_TOKENS = 8_000
_MAX_PAGES = 50


@dataclass(frozen=True, slots=True)
class ModelInfo:
    model: str
    context: int
    max_tokens: int
    """The output limit of a call whose agent sets none."""
    timeout: float
    prices: FixedPrices | ListedPrices | None
    attachments: frozenset[str]
    small: bool = False
    """Whether this is the embedded default model, which needs terse prompts."""
    reasons: bool = False
    """Whether the model is known to reason before it answers, which counts against the output limit."""
    counts_tokens: bool = False
    """Whether the provider counts a prompt's tokens for free."""

    @property
    def priced(self) -> bool:
        return self.prices is not None

    def worst_rates(self, input_tokens: int) -> tuple[float, float]:
        """Return the most nano-dollars that one input token and one output token can cost in a prompt of this size."""
        return self.prices.worst_rates(input_tokens) if self.prices else (0, 0)

    def quote(
        self, input_tokens: int, output_tokens: int, hosted: HostedTools = NO_HOSTED_TOOLS, overshoot: int = 0
    ) -> Quote:
        """Return the worst case of a call. `overshoot` is the length of a recent reply that ignored its limit."""
        input_tokens += hosted.uses * TOKENS_PER_HOSTED_USE * len(hosted.names)
        per_input, per_output = self.worst_rates(input_tokens)
        nanos = input_tokens * per_input + overshoot * per_output + self._hosted_fees(hosted)
        fixed = Amount(input_tokens + overshoot, math.ceil(nanos))
        return Quote(fixed, math.ceil(per_output), min(MIN_USEFUL_OUTPUT, output_tokens), output_tokens)

    def hosted_within(self, names: Sequence[str], budget: Limit) -> HostedTools:
        """Return the tools with as many uses in a call as half of the budget reserves, and at least one."""
        if not names:
            return NO_HOSTED_TOOLS
        for uses in range(MAX_HOSTED_USES, 1, -1):
            quote = self.quote(0, 0, HostedTools(tuple(names), uses))
            if not quote.shortfall(Amount(*(whole // 2 for whole in budget.for_call(quote)))):
                return HostedTools(tuple(names), uses)
        return HostedTools(tuple(names), 1)

    def _hosted_fees(self, hosted: HostedTools) -> float:
        if not (self.prices and hosted.names):
            return 0
        searches = hosted.uses * self.prices.search_fee() if "web_search" in hosted.names else 0
        return searches + (CODE_EXECUTION_FEE if "code_execution" in hosted.names else 0)

    def attachment_tokens(self, attachment: Attachment) -> int:
        """Return the most tokens that the attachment, or the note that replaces it, can take."""
        return _NOTE_TOKENS + len(attachment.name.encode(errors="replace")) + self._estimate(attachment)[0]

    def why_not_attached(self, attachment: Attachment) -> str | None:
        return self._estimate(attachment)[1]

    def _estimate(self, attachment: Attachment) -> tuple[int, str | None]:
        """Return the most tokens that the attachment can take, or 0 and the reason why it cannot be attached."""
        kind = _KINDS.get(attachment.media_type)
        if kind is None or kind not in self.attachments:
            return 0, "this model does not take such files"
        if reason := attachment.withheld or attachment.crowded_out:
            return 0, reason
        if not attachment.content:
            return 0, "it is no longer stored"
        if len(attachment.content) > _MAX_BYTES[kind]:
            return 0, f"it is larger than {_MAX_BYTES[kind] >> 20} MB"
        inflated = _INFLATED_IMAGE_TOKENS if _INFLATING_MODEL in self.model else None
        if kind == "image":
            return min(inflated or _IMAGE_TOKENS, self.context // 2), None
        if not (pages := attachment.pages):
            return 0, "it is damaged or encrypted"
        page_tokens = inflated or _PAGE_TOKENS
        max_pages = min(_MAX_PAGES, self.context // 2 // page_tokens)
        if pages > max_pages:
            return 0, f"it has more than {max_pages} pages"
        return pages * page_tokens, None
