"""What a run keeps from its start: the definition, the system prompt and the declared tools."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...state.common.text import decode, encode
from ...state.db.store import Store
from ...state.queue import journal
from ..config import AgentConfig
from ..models.messages import Prefix


@dataclass(frozen=True, slots=True)
class Snapshot:
    digest: str
    body: str
    config: AgentConfig
    prefix: Prefix
    size: int
    """A bound on the prefix's tokens."""


# Providers put a preamble about tools into the prompt.
_PREAMBLE_TOKENS = 400


def bound_of(prefix: Prefix) -> int:
    # No token is shorter than a byte. Declarations are JSON and prose, which take well over two.
    return len(prefix.system.encode()) + len(encode(prefix.tools).encode()) // 2 + _PREAMBLE_TOKENS


@lru_cache(maxsize=256)
def _parse(body: str) -> Snapshot:
    fields = decode(body)
    config = AgentConfig.model_validate(fields["config"])
    prefix = Prefix(fields["system"], fields["tools"], list(config.hosted_tools), config.model_settings)
    return Snapshot(hashlib.sha256(body.encode()).hexdigest()[:24], body, config, prefix, bound_of(prefix))


def compose(config: AgentConfig, system: str, tools: list[dict[str, Any]]) -> Snapshot:
    own = config.model_dump(mode="json", include=set(AgentConfig.model_fields), exclude_defaults=True)
    return _parse(encode({"config": own, "system": system, "tools": tools}))


async def stored(store: Store, digest: str) -> Snapshot:
    return _parse(await store.read(journal.read_snapshot, digest))
