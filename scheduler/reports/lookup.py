"""Resolving what the owner typed to a run, an agent or a status."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ...state.common.config_types import did_you_mean
from ...state.common.text import clean
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queue import definitions, runs
from ...state.rows import RunRow
from ...state.types import RunStatus
from . import NotFoundError, UsageError

if TYPE_CHECKING:
    from ..home.loader import Definition, Home

_SHOWN_MATCHES = 4


def find_run(tx: Tx, typed: str) -> RunRow:
    """Return the one run whose id begins with `typed`."""
    prefix = typed.strip().lower()
    matches = lookups.run_ids_with_prefix(tx, prefix, _SHOWN_MATCHES) if re.fullmatch("[0-9a-f]+", prefix) else []
    if len(matches) > 1:
        more = ", …" if len(matches) == _SHOWN_MATCHES else ""
        raise UsageError(f"{typed!r} is ambiguous: it begins the runs {', '.join(matches)}{more}")
    if matches and (run := runs.find(tx, matches[0])):
        return run
    raise NotFoundError(f"there is no run {typed!r}")


def find_definition(home: "Home", name: str) -> "Definition":
    if name in home.agents:
        return home.agents[name]
    if name in home.broken:
        raise UsageError(home.broken[name])
    raise _no_agent(name, agent_files(home.path))


def check_agent(tx: Tx, home: Path, name: str) -> str:
    """Return the name if the agent has a file or is known to the database, and raise otherwise. No file is read."""
    if clean(name) == name and lookups.agent(tx, name):
        return name
    files = agent_files(home)
    if name in files or (clean(name) == name and lookups.runs(tx, 1, agent=name)):
        return name
    raise _no_agent(name, [*files, *definitions.stored(tx)])


def check_status(status: str | None, allowed: tuple[RunStatus, ...] = tuple(RunStatus)) -> RunStatus | None:
    if status is None:
        return None
    if status.lower() not in allowed:
        raise UsageError(f"the status {status!r} is not one of {', '.join(allowed)}")
    return RunStatus(status.lower())


def agent_files(home: Path) -> list[str]:
    from ..home.agent_file import find_agent_files

    return list(find_agent_files(home)[0])


def _no_agent(name: str, known: Iterable[str]) -> NotFoundError:
    return NotFoundError(f"there is no agent {name!r}{did_you_mean(name, known)}")
