"""The depth of a file that an agent may have made through a command or a Python tool.

Timing alone proves little, since a busy agent is in some call whenever a file comes from outside.
"""

import re
from collections.abc import Iterable
from pathlib import PurePath

from ...state.db.transaction import Tx
from ...state.triggers import recent_calls
from ...state.triggers.recent_calls import RecentCall
from ..routing import DEEPEST_CAUSE

SHORT_CALL = 0.5
# File times are coarser than the clock.
SLACK = 0.02
LOOKS_BACK = 600
# These announce their writes, or make none.
_NO_SUSPECTS = {
    *("read_file", "write_file", "edit_file", "move_file", "list_files", "search_files", "use_skill", "http"),
    *("remember", "recall", "forget", "set_state", "sleep", "schedule", "ask", "finish"),
}


def depths(tx: Tx, agent: str, writers: Iterable[str], changes: dict[str, float]) -> dict[str, int]:
    """For each path with the time of its change: one more than the run that made it, or 0."""
    since = max(min(changes.values()), tx.now - LOOKS_BACK)
    recent = [
        call for writer in writers for call in recent_calls.since(tx, writer, since) if call.tool not in _NO_SUSPECTS
    ]
    return {path: _depth(tx, agent, PurePath(path), changed, recent) for path, changed in changes.items()}


def _depth(tx: Tx, agent: str, path: PurePath, changed: float, recent: list[RecentCall]) -> int:
    during = [call for call in recent if call.began - SLACK <= changed <= call.ended]
    if certain := [call.depth + 1 for call in during if _names(call, path)]:
        return max(certain)
    depth = max((call.depth + 1 for call in during if _suggests(call, path)), default=0)
    # In a loop nothing comes from outside, and in a stream some files miss every call.
    return depth if depth <= DEEPEST_CAUSE or recent_calls.only_caused(tx, agent, DEEPEST_CAUSE) else 0


def _names(call: RecentCall, path: PurePath) -> bool:
    """The call redirects its output into the file, or the name is made from that of the file which woke the run."""
    source = PurePath(call.woken_by or path)
    derived = source.name != path.name and re.search(rf"{re.escape(source.stem)}(?![^\W_])", path.name)
    return bool(derived) or _redirects_to(call, rf"{re.escape(path.name)}(?![\w.-])")


def _suggests(call: RecentCall, path: PurePath) -> bool:
    return call.ended - call.began <= SHORT_CALL or _redirects_to(call, rf"{re.escape(path.parent.name)}/")


def _redirects_to(call: RecentCall, name: str) -> bool:
    return bool(re.search(rf"""> {{0,9}}[\\"']{{0,2}}([^\s>]{{0,200}}/)?{name}""", call.arguments))
