"""The owner's token, and links that stand for it in one decision."""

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

TOKEN_VARIABLE = "WAKEFUL_TOKEN"


class ApprovalLink(NamedTuple):
    run_id: str
    call: str
    expires: int


class LinkError(RefusedError):
    """The link is forged, damaged or past its time."""


def owner_token(home: Path, secrets: Secrets) -> str:
    """`WAKEFUL_TOKEN`, else the content of `state/token`, which is generated when it is missing or empty."""
    if token := (secrets.find(TOKEN_VARIABLE) or "").strip():
        return token
    path = home / "state" / "token"
    if path.exists() and not _read(path):
        path.unlink(missing_ok=True)
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A link appears whole or not at all, so processes that start together agree on one token.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, path)
    token = _read(path)
    secrets.learn(TOKEN_VARIABLE, token)
    return token


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig").strip()


def approval_link(public_url: str, owner: str, run_id: str, call: str, expires: float) -> str:
    """`PUBLIC_URL/approve/TOKEN`, good for this one call of the run. `owner` is the owner's token."""
    claim = f"{run_id}-{call}-{ceil(expires)}"
    return f"{public_url.rstrip('/')}/approve/{claim}-{_signature(owner, claim)}"


def read_link(owner: str, token: str, now: float) -> ApprovalLink:
    """What the last part of an approval link stands for. Raises `LinkError`."""
    claim, _, signature = token.rpartition("-")
    if not (token.isascii() and hmac.compare_digest(signature, _signature(owner, claim))):
        raise LinkError("this link is not valid")
    about, _, expires = claim.rpartition("-")
    run_id, _, call = about.partition("-")
    if int(expires) <= now:
        raise LinkError("this link has expired")
    return ApprovalLink(run_id, call, int(expires))


def _signature(owner: str, claim: str) -> str:
    key = hmac.digest(owner.encode(), b"approval links", "sha256")
    # Hex, since chat programs take other signs for markup or for the end of a link.
    return hmac.digest(key, claim.encode(), "sha256")[:20].hex()
