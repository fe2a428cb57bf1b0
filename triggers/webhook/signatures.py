"""How each kind of sender proves a delivery, and what makes a repeat of it recognisable."""

import base64
import binascii
import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

TOLERANCE = 300
Headers = Mapping[str, str]


class Delivery(NamedTuple):
    headers: Headers
    """Names in lower case, values as Latin-1, which keeps their bytes."""
    body: bytes
    now: float


class UnprovenError(Exception):
    """The delivery lacks what its scheme needs. The message holds nothing that the sender wrote."""


def _header(delivery: Delivery, name: str) -> str:
    if value := delivery.headers.get(name):
        return value
    raise UnprovenError(f"the header {name} is missing")


def _recent(delivery: Delivery, timestamp: str) -> str:
    if not (timestamp.isdecimal() and len(timestamp) < 20 and abs(delivery.now - int(timestamp)) <= TOLERANCE):
        raise UnprovenError(f"the timestamp is not within {TOLERANCE} seconds of now")
    return timestamp


def _signature(key: bytes, prefix: str, delivery: Delivery) -> bytes:
    signer = hmac.new(key, prefix.encode("latin-1"), "sha256")
    signer.update(delivery.body)
    return signer.digest()


def _among(expected: bytes, *offered: str) -> bool:
    return any(hmac.compare_digest(expected, value.strip().encode("latin-1")) for value in offered)


def _token(delivery: Delivery, key: bytes) -> bool:
    kind, _, token = _header(delivery, "authorization").partition(" ")
    return kind.lower() == "bearer" and _among(key, token)


def _github(delivery: Delivery, key: bytes) -> bool:
    offered = _header(delivery, "x-hub-signature-256").lower()
    return _among(b"sha256=" + binascii.hexlify(_signature(key, "", delivery)), offered)


def _gitlab(delivery: Delivery, key: bytes) -> bool:
    if "webhook-signature" in delivery.headers and key.startswith(b"whsec_"):
        return _standard(delivery, _standard_key(key.decode()))
    return _among(key, _header(delivery, "x-gitlab-token"))


def _stripe(delivery: Delivery, key: bytes) -> bool:
    parts = [part.strip().partition("=") for part in _header(delivery, "stripe-signature").split(",")]
    timestamp = _recent(delivery, next((value for name, _, value in parts if name == "t"), ""))
    expected = binascii.hexlify(_signature(key, f"{timestamp}.", delivery))
    return _among(expected, *(value for name, _, value in parts if name == "v1"))


def _slack(delivery: Delivery, key: bytes) -> bool:
    offered = _header(delivery, "x-slack-signature")
    timestamp = _recent(delivery, _header(delivery, "x-slack-request-timestamp"))
    return _among(b"v0=" + binascii.hexlify(_signature(key, f"v0:{timestamp}:", delivery)), offered)


def _standard(delivery: Delivery, key: bytes) -> bool:
    offered = _header(delivery, "webhook-signature").split()
    prefix = f"{_header(delivery, 'webhook-id')}.{_recent(delivery, _header(delivery, 'webhook-timestamp'))}."
    return _among(b"v1," + base64.b64encode(_signature(key, prefix, delivery)), *offered)


def _plain_key(secret: str) -> bytes:
    return secret.encode(errors="surrogateescape")


def _standard_key(secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        if key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True):
            return key
    except ValueError:
        pass
    raise ValueError("is not a Standard Webhooks secret: base64, with or without whsec_ before it")


def _gitlab_key(secret: str) -> bytes:
    if secret.startswith("whsec_"):
        _standard_key(secret)
    return _plain_key(secret)


@dataclass(frozen=True, slots=True)
class Scheme:
    verify: Callable[[Delivery, bytes], bool]
    id_headers: tuple[str, ...] = ()
    id_fields: tuple[str, ...] = ()
    key: Callable[[str], bytes] = _plain_key

    def delivery_id(self, headers: Headers, body: Any) -> str | None:
        found = [headers.get(name) for name in self.id_headers]
        if isinstance(body, dict):
            found += [body.get(name) for name in self.id_fields]
        return next((value for value in found if value and isinstance(value, str)), None)


SCHEMES = {
    "token": Scheme(_token, id_headers=("idempotency-key",)),
    "github": Scheme(_github, id_headers=("x-github-delivery",)),
    "gitlab": Scheme(_gitlab, id_headers=("webhook-id", "idempotency-key"), key=_gitlab_key),
    "stripe": Scheme(_stripe, id_fields=("id",)),
    "slack": Scheme(_slack, id_fields=("event_id", "trigger_id")),
    "standard": Scheme(_standard, id_headers=("webhook-id",), key=_standard_key),
}
