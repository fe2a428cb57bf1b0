"""Reads how a reply ended from the server's own word for it. A word that is not known here is no clean end."""

from pydantic_ai import messages as ai

from ...state.types import FaultKind, StopReason
from .messages import ModelFaultError

_WORDS = {
    StopReason.COMPLETE: "stop stopped eos eos_token eot end end_turn end_of_turn end_of_text endoftext stop_sequence "
    "stop_word stop_token complete completed finish finished done normal success "
    "tool_calls tool_call tool_use function_call function_calls",
    StopReason.TRUNCATED: "length max_length max_tokens max_output_tokens model_length token_limit limit error_limit "
    "model_context_window_exceeded context_length_exceeded",
    StopReason.REFUSED: "content_filter content_filtered sensitive safety refusal recitation guardrail_intervened "
    "blocklist prohibited_content error_toxic",
    StopReason.MALFORMED: "malformed_function_call unexpected_tool_call too_many_tool_calls malformed_tool_use "
    "malformed_model_output schema_enforcement_failed",
}
_STOP_BY_WORD = {word: stop for stop, words in _WORDS.items() for word in words.split()}
_SERVER_FAILURES = frozenset(
    "error abort aborted cancelled canceled failed timeout network_error server_error engine_overloaded "  # noqa: SIM905
    "insufficient_system_resource".split()
)
_FULL_WINDOW = ("model_context_window_exceeded", "context_length_exceeded")


def stop_reason(response: ai.ModelResponse, max_tokens: int) -> StopReason:
    """Return how the reply ended, or raise `ModelFaultError` if it was the server that failed."""
    word = str((response.provider_details or {}).get("finish_reason") or "").strip().lower()
    # OpenRouter has both a word of its own, which pydantic-ai maps, and that of the provider behind it.
    mapped, known = _STOP_BY_WORD.get(response.finish_reason or ""), _STOP_BY_WORD.get(word)
    if word in _FULL_WINDOW and not response.parts:
        raise ModelFaultError(FaultKind.OVERFLOW, f"the reply ended with {word!r}")
    if unclean := next((stop for stop in (known, mapped) if stop not in (None, StopReason.COMPLETE)), None):
        return unclean
    if response.state == "suspended":
        return StopReason.PAUSED
    if word in _SERVER_FAILURES or (response.finish_reason == "error" and (known or not word)):
        raise ModelFaultError(FaultKind.TRANSIENT, f"the reply broke off with the finish reason {word!r}", billed=True)
    if word in ("", "null", "none"):
        if response.state != "complete":
            raise ModelFaultError(FaultKind.TRANSIENT, "the reply broke off", billed=True)
        # Lax servers give no reason, and then only the count shows that the limit was reached.
        return StopReason.TRUNCATED if response.usage.output_tokens == max_tokens else StopReason.COMPLETE
    return StopReason.COMPLETE if (known or mapped) and response.state == "complete" else StopReason.INTERRUPTED
