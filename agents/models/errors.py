"""Classifies the errors of a model call: whether a retry may help, and whether the call may have been billed."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import aiohttp
import httpx2
from pydantic_ai import exceptions as ai

from ...state.common.secrets import Secrets
from ...state.common.text import clean
from ...state.types import FaultKind
from . import wording
from .messages import ModelFaultError, Reply

_MAX_MESSAGE = 300
_MAX_EVIDENCE = 20_000
_MAX_RETRY_AFTER = 86400
_MIN_USEFUL_ALLOWANCE = 1000
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|\Z)|<[!/a-z][^<>]*>", re.DOTALL | re.IGNORECASE)
_TRANSIENT_STATUSES = (408, 409, 423, 424, 425, 429, 498, 499)
_MESSAGE_KEYS = ("message", "detail", "msg", "status_msg", "error_msg")
_REPLY_KEYS = ("choices", "output", "content", "candidates")
# These fields quote the prompt or the model, so their words say nothing about the error.
_QUOTING_KEYS = ("failed_generation", "flagged_input", "input")


def classify(error: Exception, name: str, secrets: Secrets, prompt_tokens: int = 0) -> ModelFaultError:
    """`prompt_tokens` is a low estimate of the request's size."""
    if isinstance(error, ModelFaultError):
        fault = error
    elif isinstance(error, ai.UserError):
        fault = ModelFaultError(FaultKind.REJECTED, str(error))
    elif connect_error := failure_to_connect(error):
        fault = ModelFaultError(FaultKind.TRANSIENT, f"cannot connect: {connect_error}")
    elif isinstance(error, ai.ModelConnectionError) and not isinstance(error, ai.ModelHTTPError):
        fault = ModelFaultError(FaultKind.TRANSIENT, f"the connection broke: {[*_causes(error)][-1]}", billed=True)
    elif isinstance(error, ai.ModelAPIError):
        fault = _classify_api_error(error, prompt_tokens)
    else:
        fault = ModelFaultError(FaultKind.TRANSIENT, f"unreadable reply: {error!r}", billed=True)
    return ModelFaultError(
        fault.kind,
        f"{name}: {_one_line(str(fault), secrets)}",
        billed=fault.billed,
        retry_after=_retry_after(error),
        usage=fault.usage,
        allowance=fault.allowance,
    )


def _one_line(cause: str, secrets: Secrets) -> str:
    # Redact the message before truncating it, since a provider may quote the key.
    line = " ".join(_MARKUP.sub(" ", clean(secrets.scrub(cause)[:_MAX_EVIDENCE])).split())
    return line if len(line) <= _MAX_MESSAGE else f"{line[:_MAX_MESSAGE]}…"


def failed_generation(error: Exception, secrets: Secrets) -> Reply | None:
    """Return the unusable reply behind an error that is the model's mistake, so that the model can try again."""
    if not isinstance(error, ai.ModelAPIError):
        return None
    message, reported = _message(error.body) or error.message, _error_part(error.body)
    written = reported.get("failed_generation") if isinstance(reported, dict) else None
    for stop, pattern in wording.FAILED_GENERATION.items():
        if written or pattern.search(message[:_MAX_EVIDENCE]) or pattern.search(_evidence(error)):
            return Reply(clean(str(written or "")), [], stop, problem=_one_line(message, secrets))
    return None


def error_in_body(body: Any, model: str) -> ai.ModelAPIError | None:
    """Return the error that a response with the status 200 holds, in any of the places where servers put one."""
    body = body[0] if isinstance(body, list) and body else body
    if not isinstance(body, dict):
        return None
    choices = body.get("choices")
    first = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    reported = body.get("error") or first.get("error")
    if not reported and not any(body.get(key) for key in _REPLY_KEYS):
        places = (place for place in (body.get("base_resp"), body) if isinstance(place, dict))
        reported = next((place for place in places if any(place.get(key) for key in _MESSAGE_KEYS)), None)
    if not reported:
        return None
    code = str(reported.get("code")) if isinstance(reported, dict) else ""
    if re.fullmatch(r"[45]\d\d", code):
        return ai.ModelHTTPError.for_category(
            None, status_code=int(code), model_name=model, body={"error": reported}, in_stream=True
        )
    return ai.ModelAPIError(model, _message(reported), body={"error": reported}, in_stream=True)


def _classify_api_error(error: ai.ModelAPIError, prompt_tokens: int) -> ModelFaultError:
    # For a redirect, only the SDK's error has the status.
    status = getattr(error, "status_code", 0) or getattr(error.__cause__, "status_code", 0)
    message, evidence = _message(error.body) or ("" if status else error.message), _evidence(error)
    cause = f"HTTP {status} {message}" if status else message
    if allowance := _exceeded_allowance(evidence, prompt_tokens):
        kind = FaultKind.OVERFLOW if allowance >= _MIN_USEFUL_ALLOWANCE else FaultKind.ACCOUNT
        return ModelFaultError(kind, cause, allowance=allowance)
    is_rate_limit = status == 429 or bool(wording.RATE_LIMIT.search(evidence))
    if _is_overflow(error, status, evidence, is_rate_limit):
        kind = FaultKind.OVERFLOW
    elif _is_account_error(error, status, evidence):
        kind = FaultKind.ACCOUNT
    elif status in _TRANSIENT_STATUSES or isinstance(error, ai.ModelRateLimitError | ai.ModelUnavailableError):
        kind = FaultKind.TRANSIENT
    elif 300 <= status < 500 or isinstance(error, ai.ModelRequestRejectedError):
        kind = FaultKind.REJECTED
    else:
        kind = FaultKind.TRANSIENT
    # A request that the provider refused costs nothing. A failure after a 200 may have come in the middle of the work.
    billed = kind == FaultKind.TRANSIENT and (error.in_stream or status < 300) and not is_rate_limit
    return ModelFaultError(kind, cause, billed=billed)


def _is_overflow(error: ai.ModelAPIError, status: int, evidence: str, is_rate_limit: bool) -> bool:
    if isinstance(error, ai.ModelContextWindowExceededError) or status == 413:
        return True
    if is_rate_limit:  # A rate limit often advises a shorter prompt.
        return "context" in evidence.lower() and bool(wording.OVERFLOW.search(evidence))
    return bool(wording.OVERFLOW.search(evidence) or wording.TOO_MANY_TOKENS.search(evidence))


def _is_account_error(error: ai.ModelAPIError, status: int, evidence: str) -> bool:
    if isinstance(error, ai.ModelAuthenticationError | ai.ModelQuotaExceededError) or wording.ACCOUNT.search(evidence):
        return True
    if wording.QUOTA.search(evidence):
        return not wording.PASSING_QUOTA.search(evidence)
    # A 403 may also say that a moderator flagged this one prompt.
    return status in (401, 402, 403) and not isinstance(error, ai.ModelRequestRejectedError)


def _exceeded_allowance(evidence: str, prompt_tokens: int) -> int | None:
    """Return the account's tokens per minute if this one request needs more, so that no wait would help."""
    for pattern in wording.TOKEN_ALLOWANCE:
        if found := pattern.search(evidence):
            limit = int(found["limit"].replace(",", "")[:20])
            return limit if int(found.groupdict().get("requested", "")[:20] or prompt_tokens) > limit else None
    return None


def _evidence(error: ai.ModelAPIError) -> str:
    reported = error.message if error.body is None else _without_quotations(_error_part(error.body))
    return f"{error.provider_error_code} {error.provider_error_type} {reported}"[:_MAX_EVIDENCE]


def _without_quotations(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_quotations(item) for key, item in value.items() if key not in _QUOTING_KEYS}
    return [_without_quotations(item) for item in value] if isinstance(value, list) else value


def _error_part(body: Any) -> Any:
    """Return the error in a response body, without any reply beside it, whose words are the model's."""
    if isinstance(body, list) and body:
        return _error_part(body[0])
    if isinstance(body, dict) and ("error" in body or "choices" in body):
        return body.get("error")
    return body


def _message(body: Any) -> str:
    """Return the error's message. A gateway's own says little, so that of the provider behind it follows."""
    if isinstance(body, str) and body.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    error = _error_part(body)
    if not isinstance(error, dict):
        return str(error or "")
    message = str(next(filter(None, map(error.get, _MESSAGE_KEYS)), None) or json.dumps(error, default=str))
    if not isinstance(metadata := error.get("metadata"), dict):
        return message
    upstream = (metadata.get("provider_name"), _message(metadata.get("raw")), metadata.get("reasons"))
    return ": ".join(str(part) for part in (message, *upstream) if part)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def failure_to_connect(error: Exception) -> BaseException | None:
    causes = list(_causes(error))
    # The aiohttp transport reports a hang-up as a timeout in connecting, so its own error is the one to trust.
    if any(isinstance(cause, aiohttp.ClientError) for cause in causes):
        error_types = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
    else:
        error_types = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
    return next((cause for cause in causes if isinstance(cause, error_types)), None)


def _retry_after(error: Exception) -> float | None:
    seconds = getattr(error, "retry_after", None)
    if seconds is None:
        # pydantic-ai reads milliseconds, whole seconds and dates, but not `1.5`.
        with suppress(ValueError):
            seconds = float((getattr(error, "headers", None) or {}).get("retry-after", ""))
    return min(seconds, _MAX_RETRY_AFTER) if seconds is not None and math.isfinite(seconds) and seconds >= 0 else None
