"""The owner's token, and the signed links that let their holder decide one request without it."""

import hmac
import os
import tempfile
from contextlib import suppress
from math import ceil
from pathlib import Path
from secrets import token_urlsafe
from typing import NamedTuple

from ...state.common.secrets import Secrets
from ...state.db.transaction import RefusedError
from ..home.redaction import TOKEN_VARIABLE


class ApprovalLink(NamedTuple):
    run_id: str
    call: str
    expires: int


class LinkError(RefusedError):
    """The link is forged, damaged or expired."""


def owner_token(home: Path, secrets: Secrets) -> str:
    """Return `WAKEFUL_TOKEN`, or else the content of `state/token`, which is generated if it is missing or empty."""
    if token := (secrets.find(TOKEN_VARIABLE) or "").strip():
        return token
    path = home / "state" / "token"
    if path.exists() and not _read(path):
        path.unlink(missing_ok=True)
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A hard link appears whole or not at all, so processes that start together agree on one token.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, path)
    token = _read(path)
    secrets.declare(TOKEN_VARIABLE, token)
    return token


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig").strip()


def approval_link(public_url: str, signing_key: str, run_id: str, call: str, expires: float) -> str:
    """Return `PUBLIC_URL/approve/TOKEN`, which is valid for this one call. `signing_key` is the owner's token."""
    payload = f"{run_id}-{call}-{ceil(expires)}"
    return f"{public_url.rstrip('/')}/approve/{payload}-{_signature(signing_key, payload)}"


def read_link(signing_key: str, token: str, now: float) -> ApprovalLink:
    """Verify and parse the last part of an approval link, or raise `LinkError`."""
    payload, _, signature = token.rpartition("-")
    if not (token.isascii() and hmac.compare_digest(signature, _signature(signing_key, payload))):
        raise LinkError("this link is not valid")
    subject, _, expires = payload.rpartition("-")
    run_id, _, call = subject.partition("-")
    if int(expires) <= now:
        raise LinkError("this link has expired")
    return ApprovalLink(run_id, call, int(expires))


def _signature(signing_key: str, payload: str) -> str:
    key = hmac.digest(signing_key.encode(), b"approval links", "sha256")
    # The signature is hex, because chat programs take other characters for markup or for the end of a link.
    return hmac.digest(key, payload.encode(), "sha256")[:20].hex()
