"""The two ways out: a JSON POST for an http(s) URL, and Apprise for any other."""

import asyncio
import logging
import os
import time

from ...state.common.secrets import MissingSecretError, Secrets
from ...state.common.text import encode
from ...triggers.webhook.signatures import standard_headers
from .compose import Notification
from .targets import Target

TIMEOUT = 15
GONE = 410


class DeliveryError(Exception):
    """Its message holds no part of the URL, which is often the whole credential."""

    def __init__(self, cause: str, *, retry_after: float = 0, final: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.final = final


async def send(target: Target, notification: Notification, secrets: Secrets) -> None:
    try:
        url = secrets.get(target.url_env).strip()
        secret = target.secret_env and secrets.get(target.secret_env).strip()
    except MissingSecretError as error:
        raise DeliveryError(str(error)) from None
    if url.lower().startswith(("http://", "https://")):
        await _post(url, notification, secret)
    else:
        await asyncio.to_thread(_through_apprise, url, notification)


def _headers(notification: Notification, body: bytes, secret: str | None) -> dict[str, str]:
    try:
        signed = standard_headers(notification.id, time.time(), body, secret)
    except ValueError as error:
        raise DeliveryError(f"the secret {error}") from None
    return {"content-type": "application/json", "user-agent": "Wakeful"} | signed


async def _post(url: str, notification: Notification, secret: str | None) -> None:
    # Not httpx, which logs the URL of every request.
    import aiohttp

    body = encode(notification.payload).encode()
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT), trust_env=True) as session,
            session.post(url, data=body, headers=_headers(notification, body, secret), allow_redirects=False) as answer,
        ):
            status, pause = answer.status, answer.headers.get("retry-after", "")
    except TimeoutError:
        raise DeliveryError(f"no answer in {TIMEOUT} seconds") from None
    except ValueError as error:  # A refused certificate is one too.
        refused = isinstance(error, aiohttp.ClientSSLError)
        raise DeliveryError("its certificate is not trusted" if refused else "the URL is malformed") from None
    except aiohttp.ClientError as error:
        plain = type(error) in (aiohttp.ClientConnectorError, aiohttp.ClientOSError)
        number = getattr(error, "errno", None) if plain else None
        raise DeliveryError(f"no answer: {os.strerror(number) if number else type(error).__name__}") from None
    if status >= 300:
        raise DeliveryError(f"HTTP {status}", retry_after=int(pause) if pause.isdecimal() else 0, final=status == GONE)


def _through_apprise(url: str, notification: Notification) -> None:
    # Its log lines quote URLs and whatever the service answered.
    logging.getLogger("apprise").disabled = True
    from apprise import Apprise, NotifyFormat, OverflowMode

    services = Apprise()
    if not services.add(url):
        raise DeliveryError("the URL is neither http(s) nor one that Apprise can use")
    for service in services:
        if service.overflow_mode == OverflowMode.UPSTREAM:  # A service may refuse a long message whole.
            service.overflow_mode = OverflowMode.SPLIT
    # Declared as text, it is escaped for services that read HTML or Markdown.
    with services.notify(
        notification.body, notification.title, notification.tone, NotifyFormat.TEXT, timeout=TIMEOUT
    ) as outcome:
        if not outcome:
            raise DeliveryError(f"{services[0].service_name} did not take the message")
