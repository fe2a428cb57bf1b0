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
from ...state.types import FaultKind
from .messages import ModelFaultError

_MAX_MESSAGE = 300
_MAX_RETRY_AFTER = 86400
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|\Z)|<[!/a-z][^<>]*>", re.DOTALL | re.IGNORECASE)
# These match errors that pydantic-ai does not classify: those inside a 200, and those of servers it does not know.
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long|exceeds? the \w* ?context",
    re.IGNORECASE,
)
_ACCOUNT = re.compile(
    r"insufficient_quota|credit.balance|spend_limit|billing_error|invalid_api_key|authentication_error", re.IGNORECASE
)
_RATE_LIMIT = re.compile(r"\b429\b|rate.?limit", re.IGNORECASE)
_TRANSIENT_STATUSES = (408, 409, 423, 424, 425, 429, 498, 499)


def classify(error: Exception, name: str, secrets: Secrets) -> ModelFaultError:
    if isinstance(error, ModelFaultError):
        kind, billed, cause = error.kind, error.billed, str(error)
    elif isinstance(error, ai.UserError):
        kind, billed, cause = FaultKind.REJECTED, False, str(error)
    elif connect_error := failure_to_connect(error):
        kind, billed, cause = FaultKind.TRANSIENT, False, f"cannot connect: {connect_error}"
    elif isinstance(error, ai.ModelConnectionError) and not isinstance(error, ai.ModelHTTPError):
        kind, billed, cause = FaultKind.TRANSIENT, True, f"the connection broke: {[*_causes(error)][-1]}"
    elif isinstance(error, ai.ModelAPIError):
        kind, billed, cause = _classify_api_error(error)
    else:
        kind, billed, cause = FaultKind.TRANSIENT, True, f"unreadable reply: {error!r}"
    # Redact the message before truncating it, since a provider may quote the key.
    line = " ".join(_MARKUP.sub(" ", secrets.scrub(cause)[:20_000]).split())
    line = line if len(line) <= _MAX_MESSAGE else f"{line[:_MAX_MESSAGE]}…"
    return ModelFaultError(kind, f"{name}: {line}", billed=billed, retry_after=_retry_after(error))


def _classify_api_error(error: ai.ModelAPIError) -> tuple[FaultKind, bool, str]:
    """Return the kind of an error that the provider sent, whether the call may have been billed, and a message."""
    # For a redirect, only the SDK's error has the status.
    status = getattr(error, "status_code", 0) or getattr(error.__cause__, "status_code", 0)
    message = _message(error.body) or ("" if status else error.message)
    evidence = f"{error.provider_error_code} {error.provider_error_type} {_error_part(error.body)}"
    is_account_error = isinstance(error, ai.ModelAuthenticationError | ai.ModelQuotaExceededError)
    if isinstance(error, ai.ModelContextWindowExceededError) or status == 413 or _OVERFLOW.search(evidence):
        kind = FaultKind.OVERFLOW
    elif is_account_error or status in (401, 402, 403) or _ACCOUNT.search(evidence):
        kind = FaultKind.ACCOUNT
    elif status in _TRANSIENT_STATUSES or isinstance(error, ai.ModelRateLimitError | ai.ModelUnavailableError):
        kind = FaultKind.TRANSIENT
    else:
        kind = (
            FaultKind.REJECTED
            if 300 <= status < 500 or isinstance(error, ai.ModelRequestRejectedError)
            else FaultKind.TRANSIENT
        )
    # A request that the provider refused costs nothing. A failure after a 200 may have come in the middle of the work.
    billed = kind == FaultKind.TRANSIENT and (error.in_stream or status < 300) and not _RATE_LIMIT.search(evidence)
    return kind, billed, f"HTTP {status} {message}" if status else message


def _error_part(body: Any) -> Any:
    """Return the error in a response body, without any reply beside it, whose words are the model's."""
    if isinstance(body, list) and body:
        return _error_part(body[0])
    if isinstance(body, dict) and ("error" in body or "choices" in body):
        return body.get("error")
    return body


def _message(body: Any) -> str:
    error = _error_part(body)
    if isinstance(error, dict):
        return str(error.get("message") or error.get("detail") or json.dumps(error, default=str))
    return str(error or "")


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
