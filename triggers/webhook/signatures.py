"""Webhook schemes: how each kind of sender signs a delivery, and what else is particular to that sender.

To support another sender, add one entry to `SCHEMES`.
"""

import base64
import binascii
import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

TIMESTAMP_TOLERANCE = 300
STANDARD_SECRET_PREFIX = "whsec_"

Headers = Mapping[str, str]
Handshake = dict[str, object]
"""The JSON that answers a sender who is checking the address."""


class Delivery(NamedTuple):
    """One request from a webhook's sender."""

    headers: Headers
    """Names are in lower case. Values are decoded as Latin-1, which preserves their bytes."""
    body: bytes
    now: float


class VerificationError(Exception):
    """The delivery failed verification. The message quotes nothing that the sender wrote, so it can be logged."""


def _header(delivery: Delivery, name: str) -> str:
    if value := delivery.headers.get(name):
        return value
    raise VerificationError(f"the header {name} is missing")


def _recent_timestamp(delivery: Delivery, timestamp: str) -> str:
    if timestamp.isdecimal() and len(timestamp) < 20 and abs(delivery.now - int(timestamp)) <= TIMESTAMP_TOLERANCE:
        return timestamp
    raise VerificationError(f"the timestamp is not within {TIMESTAMP_TOLERANCE} seconds of now")


def _hmac_sha256(key: bytes, prefix: str, body: bytes) -> bytes:
    signer = hmac.new(key, prefix.encode("latin-1"), "sha256")
    signer.update(body)
    return signer.digest()


def _matches_any(expected: bytes, *offered: str) -> bool:
    return any(hmac.compare_digest(expected, value.strip().encode("latin-1")) for value in offered)


def _plain_key(secret: str) -> bytes:
    return secret.encode(errors="surrogateescape")


def _verify_token(delivery: Delivery, key: bytes) -> bool:
    kind, _, token = _header(delivery, "authorization").partition(" ")
    return kind.lower() == "bearer" and _matches_any(key, token)


def _verify_github(delivery: Delivery, key: bytes) -> bool:
    offered = _header(delivery, "x-hub-signature-256").lower()
    return _matches_any(b"sha256=" + binascii.hexlify(_hmac_sha256(key, "", delivery.body)), offered)


def _github_ping(headers: Headers) -> str | None:
    return "GitHub's ping: the hook works" if headers.get("x-github-event") == "ping" else None


def _verify_gitlab(delivery: Delivery, key: bytes) -> bool:
    if "webhook-signature" in delivery.headers and key.startswith(STANDARD_SECRET_PREFIX.encode()):
        return _verify_standard(delivery, _standard_key(key.decode()))
    return _matches_any(key, _header(delivery, "x-gitlab-token"))


def _gitlab_key(secret: str) -> bytes:
    """GitLab's secret is either a plain token or a Standard Webhooks secret, which must then be well formed."""
    if secret.startswith(STANDARD_SECRET_PREFIX):
        _standard_key(secret)
    return _plain_key(secret)


def _verify_stripe(delivery: Delivery, key: bytes) -> bool:
    parts = [part.strip().partition("=") for part in _header(delivery, "stripe-signature").split(",")]
    timestamp = _recent_timestamp(delivery, next((value for name, _, value in parts if name == "t"), ""))
    expected = binascii.hexlify(_hmac_sha256(key, f"{timestamp}.", delivery.body))
    return _matches_any(expected, *(value for name, _, value in parts if name == "v1"))


def _verify_slack(delivery: Delivery, key: bytes) -> bool:
    offered = _header(delivery, "x-slack-signature")
    timestamp = _recent_timestamp(delivery, _header(delivery, "x-slack-request-timestamp"))
    return _matches_any(b"v0=" + binascii.hexlify(_hmac_sha256(key, f"v0:{timestamp}:", delivery.body)), offered)


def _slack_handshake(body: Mapping[str, object]) -> Handshake | None:
    return {"challenge": body.get("challenge")} if body.get("type") == "url_verification" else None


def _standard_signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> bytes:
    return b"v1," + base64.b64encode(_hmac_sha256(key, f"{message_id}.{timestamp}.", body))


def _verify_standard(delivery: Delivery, key: bytes) -> bool:
    offered = _header(delivery, "webhook-signature").split()
    message_id = _header(delivery, "webhook-id")
    timestamp = _recent_timestamp(delivery, _header(delivery, "webhook-timestamp"))
    return _matches_any(_standard_signature(key, message_id, timestamp, delivery.body), *offered)


def _standard_key(secret: str) -> bytes:
    text = secret.removeprefix(STANDARD_SECRET_PREFIX).rstrip("=")
    try:
        if key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True):
            return key
    except ValueError:
        pass
    raise ValueError("is not a Standard Webhooks secret: base64, with or without whsec_ before it")


def standard_headers(message_id: str, now: float, body: bytes, secret: str | None) -> dict[str, str]:
    """The Standard Webhooks headers for a message that Wakeful sends. It is signed if there is a secret.

    A secret that is not base64 is used as it is, unless it begins with `whsec_`: that raises `ValueError`.
    """
    timestamp = str(int(now))
    headers = {"webhook-id": message_id, "webhook-timestamp": timestamp}
    if secret:
        try:
            key = _standard_key(secret)
        except ValueError:
            if secret.startswith(STANDARD_SECRET_PREFIX):
                raise
            key = _plain_key(secret)
        headers["webhook-signature"] = _standard_signature(key, message_id, timestamp, body).decode()
    return headers


@dataclass(frozen=True, slots=True)
class Scheme:
    """Everything that is particular to one kind of sender."""

    verify: Callable[[Delivery, bytes], bool]
    """Whether the delivery was made with the key. A missing header or an old timestamp raises `VerificationError`."""
    key: Callable[[str], bytes] = _plain_key
    """Turns the owner's secret into the key. Raises `ValueError` for a malformed secret."""
    verifies_body: bool = True
    """False if `verify` never reads the body, so that a wrong delivery can be refused before its body is read."""
    id_headers: tuple[str, ...] = ()
    """The headers that may hold the delivery's id, by which a repeat is recognised."""
    id_fields: tuple[str, ...] = ()
    """The fields of the body that may hold the delivery's id, if no header does."""
    json_form_field: str | None = None
    """If the body is a form with this field alone, the JSON in that field is the real body."""
    credential_fields: tuple[str, ...] = ()
    """The fields of the body that hold credentials, and are therefore not stored."""
    handshake: Callable[[Mapping[str, object]], Handshake | None] = lambda body: None
    """Returns the answer if the body only checks the address. No event is stored for such a delivery."""
    ping: Callable[[Headers], str | None] = lambda headers: None
    """Returns a reason if the delivery is only a test. Its event is stored as filtered, with that reason."""

    def delivery_id(self, headers: Headers, body: object) -> str | None:
        candidates = [headers.get(name) for name in self.id_headers]
        if isinstance(body, dict):
            candidates += [body.get(name) for name in self.id_fields]
        return next((value for value in candidates if value and isinstance(value, str)), None)


SCHEMES = {
    "token": Scheme(_verify_token, verifies_body=False, id_headers=("idempotency-key",)),
    "github": Scheme(_verify_github, id_headers=("x-github-delivery",), json_form_field="payload", ping=_github_ping),
    "gitlab": Scheme(_verify_gitlab, key=_gitlab_key, id_headers=("webhook-id", "idempotency-key")),
    "stripe": Scheme(_verify_stripe, id_fields=("id",)),
    "slack": Scheme(
        _verify_slack,
        id_fields=("event_id", "trigger_id"),
        json_form_field="payload",
        credential_fields=("token",),
        handshake=_slack_handshake,
    ),
    "standard": Scheme(_verify_standard, key=_standard_key, id_headers=("webhook-id",)),
}
"""Every scheme, by the name that follows `webhook:` in an agent file."""
