"""Guesses whether an agent made a watched file itself, through a command or a Python tool, so that loops can be ended.

Those tools do not say which files they write. That a call was running when the file changed proves little, because a
busy agent is in some call whenever a file comes from outside. So the call's arguments and duration count too.
"""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePath

from ...state.db.transaction import Tx
from ...state.triggers import recent_calls
from ...state.triggers.recent_calls import RecentCall
from ..routing import MAX_DEPTH

SHORT_CALL = 0.5
# File times are coarser than the clock.
FILE_TIME_TOLERANCE = 0.02
MAX_CALL_AGE = 600


def depths(
    tx: Tx, agent: str, writers: Iterable[str], tracked_tools: Collection[str], changed_at: dict[str, float]
) -> dict[str, int]:
    """Return the depth of each file's event: one more than that of the run which made the file, or 0 if none did.

    Only the calls of the agents in `writers` are suspected, and none of `tracked_tools`.
    """
    since = max(min(changed_at.values()), tx.now - MAX_CALL_AGE)
    calls = [
        call for writer in writers for call in recent_calls.since(tx, writer, since) if call.tool not in tracked_tools
    ]
    return {path: _depth(tx, agent, PurePath(path), at, calls) for path, at in changed_at.items()}


def _depth(tx: Tx, agent: str, path: PurePath, changed_at: float, calls: list[RecentCall]) -> int:
    running = [call for call in calls if call.began - FILE_TIME_TOLERANCE <= changed_at <= call.ended]
    if certain := [call.depth + 1 for call in running if _surely_wrote(call, path)]:
        return max(certain)
    depth = max((call.depth + 1 for call in running if _probably_wrote(call, path)), default=0)
    # A guess ends a chain only if none of the agent's latest runs came from outside. That holds in a real loop, but in
    # a stream of outside files some arrive between calls, and so have depth 0.
    return depth if depth <= MAX_DEPTH or recent_calls.only_caused(tx, agent, MAX_DEPTH) else 0


def _surely_wrote(call: RecentCall, path: PurePath) -> bool:
    """Whether the call redirects output into the file, or the file is named after the one that started the run."""
    original = PurePath(call.woken_by or path)
    derived = original.name != path.name and re.search(rf"{re.escape(original.stem)}(?![^\W_])", path.name)
    return bool(derived) or _redirects_to(call, rf"{re.escape(path.name)}(?![\w.-])")


def _probably_wrote(call: RecentCall, path: PurePath) -> bool:
    """Whether the call was too short for a coincidence, or redirects output into the file's folder."""
    return call.ended - call.began <= SHORT_CALL or _redirects_to(call, rf"{re.escape(path.parent.name)}/")


def _redirects_to(call: RecentCall, pattern: str) -> bool:
    return bool(re.search(rf"""> {{0,9}}[\\"']{{0,2}}([^\s>]{{0,200}}/)?{pattern}""", call.arguments))
