"""Sends one notification: through Apprise if that knows its URL, and as a JSON POST to any other http(s) URL."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus

from ...state.common.secrets import MissingSecretError, Secrets
from ...state.common.text import encode
from ...state.outbox.config import Target
from ...state.queue.run_files import RunFile
from ...triggers.webhook.signatures import standard_headers
from .parts import Notification

TIMEOUT = 15

FileReader = Callable[[RunFile], bytes | None]
"""It gives the content of a file to attach, and is called in a thread."""


class DeliveryError(Exception):
    """A notification was not delivered. The message holds no part of the URL, which is often the whole credential.

    `retry_after` is the pause in seconds that the receiver asked for. `final` means that no retry can succeed.
    """

    def __init__(self, cause: str, *, retry_after: float = 0, final: bool = False) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.final = final


async def send(
    target: Target, notification: Notification, secrets: Secrets, read_file: FileReader = lambda file: None
) -> None:
    """Make one attempt to deliver the notification, and raise `DeliveryError` if it fails."""
    try:
        url = secrets.get(target.url_env).strip()
        secret = target.secret_env and secrets.get(target.secret_env).strip()
    except MissingSecretError as error:
        raise DeliveryError(str(error)) from None
    scheme = url.lower().partition("://")[0]
    # Only the JSON can be signed, so a secret asks for it.
    wants_json = scheme == "http" or (scheme == "https" and secret)
    if not wants_json and await asyncio.to_thread(_send_with_apprise, url, notification, read_file):
        return
    if scheme not in ("http", "https"):
        raise DeliveryError("the URL is neither http(s) nor one that Apprise can use")
    await _post_json(url, notification, secret)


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


def _send_with_apprise(url: str, notification: Notification, read_file: FileReader) -> bool:
    """Return False if Apprise does not know the URL."""
    from .services import deliver, services_at

    services = services_at(url)
    if failed := [service for service in services if not deliver(service, notification, read_file, TIMEOUT)]:
        raise DeliveryError(f"{failed[0].service_name} did not take the message")
    return bool(services)
