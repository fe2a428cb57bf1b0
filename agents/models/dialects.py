"""The rules for requests that differ among servers, and that pydantic-ai's direct calls leave to their caller."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from pydantic_ai.models import Model

from .providers import Endpoint

Protocol = Literal["chat", "responses", "anthropic", "google", "mistral"]

_PROTOCOL_BY_CLASS: dict[str, Protocol] = {
    "OpenAIChatModel": "chat",
    "OpenAIResponsesModel": "responses",
    "AnthropicModel": "anthropic",
    "GoogleModel": "google",
    "MistralModel": "mistral",
}
_OPENAI_PROVIDERS = ("openai", "openai-chat", "openai-responses", "azure")
_OPENAI_HOSTS = (".openai.com", ".azure.com")
# Cerebras refuses a request in which only some tools are strict, and these gateways may lead to it.
_REFUSE_MIXED_STRICT = ("cerebras", "huggingface", "openrouter", "vercel")
# Other servers get their ids back unchanged, since some keep a signature or the tool's name in them.
_ANY_ID = re.compile(r".+", re.DOTALL)
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_ANTHROPIC_ID = re.compile(r"[A-Za-z0-9_-]+")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_MISTRAL_FAMILY = re.compile(r"(mi[sx]|magis|minis|devs|codes|pix)tral", re.IGNORECASE)
# At these speeds in tokens a second, which are low for each, a whole reply must fit the timeout.
_SLOW_SPEED, _SLOW_SPEEDS = 30, {"google": 120}
# Anthropic's SDK demands a stream for more than this.
_MAX_UNSTREAMED = {"anthropic": 21_000}


@dataclass(frozen=True, slots=True, eq=False)
class Dialect:
    protocol: Protocol
    takes_strict: bool
    """Whether some tools may be strict while others are not."""
    call_id: re.Pattern[str]
    is_claude: bool
    thinks_on_a_budget: bool
    """Whether pydantic-ai turns the setting `thinking` into a number of tokens, which must be below the limit."""

    @property
    def is_chat(self) -> bool:
        return self.protocol == "chat"

    def needs_stream(self, max_tokens: int, timeout: float) -> bool:
        in_time = timeout * _SLOW_SPEEDS.get(self.protocol, _SLOW_SPEED)
        return max_tokens > min(in_time, _MAX_UNSTREAMED.get(self.protocol, in_time))

    def unique_id(self, call_id: str, taken: set[str]) -> str:
        """Return an id that the server accepts and that is not yet taken, and add it to `taken`."""
        while call_id in taken or not self.call_id.fullmatch(call_id):
            call_id = hashlib.sha256(f"{call_id} {len(taken)}".encode()).hexdigest()[:9]
        taken.add(call_id)
        return call_id


def dialect_of(endpoint: Endpoint, model: Model) -> Dialect:
    known = next(base.__name__ for base in type(model).__mro__ if base.__name__ in _PROTOCOL_BY_CLASS)
    protocol = _PROTOCOL_BY_CLASS[known]
    profile, host = model.profile, urlsplit(endpoint.url or "").hostname or ""
    is_openai = host.endswith(_OPENAI_HOSTS) or (not endpoint.api and endpoint.provider in _OPENAI_PROVIDERS)
    is_anthropic, is_claude = protocol == "anthropic", "claude" in endpoint.model.lower()
    if profile.get("tool_call_id_length") or protocol == "mistral" or _MISTRAL_FAMILY.search(endpoint.model):
        call_id = _MISTRAL_ID
    elif is_openai or endpoint.model.startswith("gpt-"):
        call_id = _PORTABLE_ID
    else:
        call_id = _ANTHROPIC_ID if is_anthropic or is_claude else _ANY_ID
    on_a_budget = profile.get("supports_thinking") and not profile.get("anthropic_supports_adaptive_thinking")
    refuses_mixed = endpoint.provider in _REFUSE_MIXED_STRICT or host.endswith(".cerebras.ai")
    mixes_strict = endpoint.sdk == "openai" and not refuses_mixed
    return Dialect(
        protocol,
        takes_strict=bool(profile.get("supports_json_schema_output")) if is_anthropic else mixes_strict,
        call_id=call_id,
        is_claude=is_claude or is_anthropic,
        thinks_on_a_budget=is_anthropic and bool(on_a_budget),
    )
