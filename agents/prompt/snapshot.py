"""What a run keeps from its start: the pinned part of the definition, the system prompt and the declared tools."""

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any

from ...state.common.text import encode
from ...state.db.store import Store
from ...state.queue import journal
from ...state.stored import Stored, key
from ..models.messages import MAX_HOSTED_USES, HostedTools, Prefix
from ..pinned import PinnedConfig

# Providers put a preamble about tools into the prompt.
_PREAMBLE_TOKENS = 400


class SnapshotBody(Stored):
    config: Annotated[PinnedConfig, key("config")]
    system: Annotated[str, key("system")]
    tools: Annotated[list[dict[str, Any]], key("tools")]
    hosted_uses: Annotated[int | None, key("hosted_uses")] = None
    """How often a call may use the hosted tools, if its budget allows fewer uses than the most."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    digest: str
    body: str
    config: PinnedConfig
    prefix: Prefix
    prefix_tokens: int
    """An upper bound on the tokens of the prefix."""


def max_tokens(prefix: Prefix) -> int:
    # No token is shorter than a byte. Declarations are JSON and prose, whose tokens average well over two.
    return len(prefix.system.encode()) + len(encode(prefix.tools).encode()) // 2 + _PREAMBLE_TOKENS


@lru_cache(maxsize=256)
def _parse(body: str) -> Snapshot:
    stored = SnapshotBody.from_json(body)
    hosted = HostedTools(tuple(stored.config.hosted_tools), stored.hosted_uses or MAX_HOSTED_USES)
    prefix = Prefix(stored.system, stored.tools, hosted, stored.config.model_settings)
    return Snapshot(hashlib.sha256(body.encode()).hexdigest()[:24], body, stored.config, prefix, max_tokens(prefix))


@lru_cache(maxsize=256)
def with_reader(body: str) -> Snapshot:
    """Return the snapshot with a `read_file` for `result:` paths, unless it has a `read_file`."""
    from ..tools.files.read import result_reader

    pinned, reader = _parse(body), result_reader()
    if any(tool["name"] == reader.name for tool in pinned.prefix.tools):
        return pinned
    declared = {"name": reader.name, "description": reader.description, "parameters": reader.parameters}
    prefix = replace(pinned.prefix, tools=[*pinned.prefix.tools, declared], converted=None)
    return replace(pinned, prefix=prefix, prefix_tokens=max_tokens(prefix))


def compose(config: PinnedConfig, system: str, tools: list[dict[str, Any]], hosted_uses: int) -> Snapshot:
    uses = hosted_uses if hosted_uses < MAX_HOSTED_USES else None
    return _parse(SnapshotBody(config=config, system=system, tools=tools, hosted_uses=uses).to_json())


async def load(store: Store, digest: str) -> Snapshot:
    return _parse(await store.read(journal.read_snapshot, digest))
