"""Runs all live checks side by side, beside a daemon or without one."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from ..daemon.bootstrap import build_runtime
from ..home.loader import Home, load_home
from ..home.problems import ConfigurationError, Problem
from ..home.settings import open_store
from ..home.settings_files import TOML, toml_line
from . import mcp_servers, models
from .outcome import LiveCheck, LiveCheckError, Outcome

KINDS = (models.checks, mcp_servers.checks)
"""For each kind of service, a function of the home and a runtime that yields its checks."""


async def run_live_checks(path: Path, on_outcome: Callable[[Outcome], None]) -> list[Outcome]:
    try:
        home = load_home(path)
    except ConfigurationError:
        return []  # `check` names the problem, and without settings there is nothing to try.

    async def run(check: LiveCheck) -> Outcome:
        try:
            outcome = Outcome(check.kind, check.name, await check.run())
        except LiveCheckError as error:
            cause = home.secrets.scrub(str(error))
            outcome = Outcome(check.kind, check.name, cause, _problem(home, check, cause))
        on_outcome(outcome)
        return outcome

    async with contextlib.AsyncExitStack() as stack:
        store = open_store(home.path, home.settings)
        stack.push_async_callback(store.close)
        runtime = build_runtime(home, store, stack)
        return await asyncio.gather(*(run(check) for kind in KINDS for check in kind(home, runtime)))


def _problem(home: Home, check: LiveCheck, cause: str) -> Problem:
    if check.agent:
        return home.agents[check.agent].agent_file.problems_at([(check.place, cause)])[0]
    return Problem(TOML, toml_line(home.path, check.place), cause)
