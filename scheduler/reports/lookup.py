"""From what the owner typed to the run or agent that is meant."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ...state.common.config_types import did_you_mean
from ...state.common.text import clean
from ...state.db.transaction import Row, Tx
from ...state.queries import lookups
from ...state.queue import definitions, runs
from ...state.types import RunStatus
from . import NotFoundError, UsageError

if TYPE_CHECKING:
    from ..home.loader import Definition, Home

_SHOWN_MATCHES = 4


def find_run(tx: Tx, start: str) -> Row:
    prefix = start.strip().lower()
    matches = lookups.run_ids_starting(tx, prefix, _SHOWN_MATCHES) if re.fullmatch("[0-9a-f]+", prefix) else []
    if len(matches) > 1:
        more = ", …" if len(matches) == _SHOWN_MATCHES else ""
        raise UsageError(f"{start!r} is ambiguous: it begins the runs {', '.join(matches)}{more}")
    if run := matches and runs.find(tx, matches[0]):
        return run
    raise NotFoundError(f"there is no run {start!r}")


def find_definition(home: "Home", name: str) -> "Definition":
    if name in home.agents:
        return home.agents[name]
    if name in home.broken:
        raise UsageError(home.broken[name])
    raise _no_agent(name, agent_files(home.path))


def check_agent(tx: Tx, home: Path, name: str) -> str:
    """The name, if it has a file or has left a trace in the database. No file is read."""
    if clean(name) == name and lookups.agent(tx, name):
        return name
    files = agent_files(home)
    if name in files or (clean(name) == name and lookups.runs(tx, 1, agent=name)):
        return name
    raise _no_agent(name, [*files, *definitions.stored(tx)])


def check_status(status: str | None, allowed: tuple[str, ...] = ()) -> str | None:
    if status is None:
        return None
    allowed = allowed or tuple(RunStatus)
    if status.lower() not in allowed:
        raise UsageError(f"the status {status!r} is not one of {', '.join(allowed)}")
    return status.lower()


def agent_files(home: Path) -> list[str]:
    from ..home.agent_file import find_agent_files

    return list(find_agent_files(home)[0])


def _no_agent(name: str, known: Iterable[str]) -> NotFoundError:
    return NotFoundError(f"there is no agent {name!r}{did_you_mean(name, known)}")
