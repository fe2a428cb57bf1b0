"""Sends one notification: as a JSON POST if its URL is http(s), and through Apprise for any other URL."""

import asyncio
import logging
import time
from http import HTTPStatus

from ...state.common.secrets import MissingSecretError, Secrets
from ...state.common.text import encode
from ...triggers.webhook.signatures import standard_headers
from .compose import Notification
from .targets import Target

TIMEOUT = 15


class DeliveryError(Exception):
    """A notification was not delivered. The message holds no part of the URL, which is often the whole credential.

    `retry_after` is the pause in seconds that the receiver asked for. `final` means that no retry can succeed.
    """

    def __init__(self, cause: str, *, retry_after: float = 0, final: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.final = final


async def send(target: Target, notification: Notification, secrets: Secrets) -> None:
    """Make one attempt to deliver the notification, and raise `DeliveryError` if it fails."""
    try:
        url = secrets.get(target.url_env).strip()
        secret = target.secret_env and secrets.get(target.secret_env).strip()
    except MissingSecretError as error:
        raise DeliveryError(str(error)) from None
    if url.lower().startswith(("http://", "https://")):
        await _post_json(url, notification, secret)
    else:
        await asyncio.to_thread(_send_with_apprise, url, notification)


def _headers(notification: Notification, body: bytes, secret: str | None) -> dict[str, str]:
    try:
        signed = standard_headers(notification.id, time.time(), body, secret)
    except ValueError as error:
        raise DeliveryError(f"the secret {error}") from None
    return {"content-type": "application/json", "user-agent": "Wakeful", "accept": "*/*"} | signed


async def _post_json(url: str, notification: Notification, secret: str | None) -> None:
    from .http_client import PostError, post

    body = encode(notification.payload).encode()
    try:
        async with asyncio.timeout(TIMEOUT):
            response = await post(url, body, _headers(notification, body, secret))
    except TimeoutError:
        raise DeliveryError(f"no answer in {TIMEOUT} seconds") from None
    except PostError as error:
        raise DeliveryError(str(error)) from None
    if (status := response.status_code) >= 300:
        retry_after = next(iter(response.headers.get_list("retry-after")), "")
        pause = int(retry_after) if retry_after.isdecimal() else 0
        raise DeliveryError(f"HTTP {status}", retry_after=pause, final=status == HTTPStatus.GONE)


def _send_with_apprise(url: str, notification: Notification) -> None:
    # Apprise's log lines quote URLs and whatever the service answered.
    logging.getLogger("apprise").disabled = True
    from apprise import Apprise, NotifyFormat, OverflowMode

    services = Apprise()
    if not services.add(url):
        raise DeliveryError("the URL is neither http(s) nor one that Apprise can use")
    for service in services:
        if service.overflow_mode == OverflowMode.UPSTREAM:  # A service may reject a long message, so send it in parts.
            service.overflow_mode = OverflowMode.SPLIT
    # Declaring the body as plain text makes Apprise escape it for services that read HTML or Markdown.
    with services.notify(
        notification.body, notification.title, notification.tone, NotifyFormat.TEXT, timeout=TIMEOUT
    ) as outcome:
        if not outcome:
            raise DeliveryError(f"{services[0].service_name} did not take the message")
