"""The words in which servers report each kind of error. Status codes and error codes alone do not tell them apart."""

import re

from ...state.types import StopReason


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size|context_window_exceeded|ContextWindowExceeded|max_prompt_tokens",
    r"max(imum|\.)? (context|prompt|input|model|sequence) (length|size|window|tokens)",
    r"(prompt|input|messages?|conversation|context|request)( text| length)? (is |was |are )?too long",
    r"(exceed\w*|greater than|longer than|larger than|beyond|overflows?) [^.]{0,50}\bcontext",
    r"context[ _-]?(length|window|size|limit)? ?(\w+ ){0,3}(exceed|overflow|full\b|too (small|large))",
    r"context length of only|too large for model|reduce the length of the (messages|prompt|input)",
    r"exceed\w* (the )?model('s)? (max\w* )?token limit",
    r"(prompt|input) (token count|tokens?|length)[^.]{0,60}(exceed|too (long|large))",
    r"(prompt|input) exceeds|range of input length|`?inputs`? (tokens \+|must have less than)",
    r"total (number of |message )?(tokens|token count|size)[^.]{0,60}exceed|上下文[^。]{0,10}超|(输入|prompt) ?超长",
)
# These mean an overflow only in an error that is not about a rate.
TOO_MANY_TOKENS = _any_of(r"too many (input |total text )?tokens|token limit exceeded|exceeds? (the )?token limit")
RATE_LIMIT = _any_of(r"\b429\b|rate.?limit|throttl|per.min|\bTPM\b|please wait")
ACCOUNT = _any_of(
    r"insufficient[ _](\w+ )?(quota|balance|credits?|funds)",
    r"(credit|account).balance|balance (is )?(insuff|too low|not)",
    r"spend(ing)?.limit|billing_(error|not_active|hard_limit)|exceeded_current_quota|budget.(has been )?exceeded",
    r"(out of|no|not enough|used all( available)?|(more|purchase|included)) credits",
    r"credits? (\w+ )?(depleted|exhausted)",
    r"please (recharge|top.up)|payment.required|arrearage|account (\S+ ){0,4}(suspended|not active|deactivated)",
    r"余额不足|欠费|请充值|limit: 0\b",
    r"invalid_api_key|api_key_invalid|authentication_error|(incorrect|invalid) api key|api key (not valid|expired)",
)
# Gemini says this of an ordinary rate limit too, and then names its status or the time to wait.
QUOTA = _any_of(r"exceeded your current (token )?quota")
PASSING_QUOTA = _any_of(r"RESOURCE_EXHAUSTED|retry|rate.?limit|token-limit")

# The group `limit` is the number of tokens that the account may use in a minute.
TOKEN_ALLOWANCE = (
    re.compile(r"(?:tokens per min|TPM)[^:]{0,20}: Limit:? (?P<limit>\d+)[^.]{0,30}?Requested:? (?P<requested>\d+)"),
    re.compile(r"(?P<limit>\d[\d,]*) (?:input )?tokens per minute"),
    re.compile(r"input_token_count, limit: (?P<limit>\d+)"),
)

# The server generated a reply, could not use it, and reports that as an error of the request.
FAILED_GENERATION = {
    StopReason.MALFORMED: _any_of(
        r"tool_use_failed|output_parse_failed|failed_generation|invalid_tool_generation|tool call validation failed",
        r"(error parsing|failed to (parse|generate)( a)?( valid)?) (tool|function).call|failed to parse input at pos",
        r"model (produced|generated) (an )?invalid",
    ),
    StopReason.TRUNCATED: _any_of(r"could not finish the message because max_tokens|^token limit reached$"),
}

# Each of these refusals says how to change the request, so that it can be sent again at once.
NEEDS_RESPONSES_API = _any_of(r"v1/responses|use the Responses API|reasoning is enabled on .{1,99} over Chat")
CANNOT_STREAM = _any_of(
    r"verified to stream|not support\w*[^.]{0,20}\bstream",
    r"\bstream\w*\W[^.]{0,40}(not|un) ?(supported|allowed|permitted)",
)
REFUSES_STRICT = _any_of(r"mixed values for \W*strict|\bstrict\b[^.]{0,40}(not supported|unsupported|not permitted)")
UNKNOWN_LIMIT_KEY = re.compile(r"(?:Unsupported|Unrecognized|Unknown) [\w ]{1,30}: '?(max_(?:completion_)?tokens)")
_LIMIT_KEY = r"max_?(?:completion_|output_?|new_)?tokens"
MAX_OUTPUT = re.compile(
    rf"{_LIMIT_KEY}.{{0,120}}?"
    r"(?:at most|less than or equal to|<=|\d > |\[1, ?|between 1 and|maximum (?:value )?(?:is|of))"
    r"[ `]*(\d{3,})",
    re.IGNORECASE,
)
