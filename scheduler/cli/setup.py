"""Commands for getting started: `init`, `check` and `demo`."""

import shlex
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .common import USAGE, HomeOption, JsonOption, fail, log_warnings_only, print_json, say, silence_libraries

if TYPE_CHECKING:
    from ..home.loader import Home
    from ..live_checks.outcome import Outcome
    from ..reports.types import StrandedAgent


def init(
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as anthropic:claude-sonnet-5-6 or local:default.")
    ] = None,
    example: Annotated[
        str | None, typer.Option(metavar="NAME", help="digest, watchdog, triage, invoices, upgrade or research.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a small home to start from. No file is overwritten."""
    from ...state.common.config_types import did_you_mean
    from ..home.loader import inspect_home
    from ..home.scaffold import example_names, write_home
    from ..home.settings import find_home

    example, names = example and example.strip("/ ").lower(), example_names()
    if example is not None and example not in names:
        fail(f"there is no example {example!r} among {', '.join(names)}{did_you_mean(example, names)}")
    path = find_home(home)
    created, kept = write_home(path, model, example)
    problems = inspect_home(path).problems
    if as_json:
        print_json({"home": str(path), "created": created, "kept": kept, "problems": [p.report for p in problems]})
        return
    say(f"The home is {path}", bold=True)
    for name in sorted(created + kept):
        say(f"  created {name}" if name in created else f"  kept    {name}")
    if model and "wakeful.toml" in kept:
        say("\nwakeful.toml was kept, so --model changed nothing; its `model` key chooses the model.", fg="yellow")
    if problems:
        say("\nStill to do:", bold=True)
        for problem in problems:
            say(f"  {problem}")
    wakeful = f"wakeful --home {shlex.quote(str(path))}" if home else "wakeful"
    first = f"read {path / 'README.md'}" if example else f'{wakeful} run hello "Remember that I drink tea"'
    say(f"\nNext: {first}\nThen: {wakeful} serve")


def check(
    live: Annotated[
        bool, typer.Option("--live", help="Also make one tiny real request to each model and MCP server.")
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load everything, and name each problem by file and line. Exits with 2 if there is one."""
    from ..formatting import pluralise, unpriced_warning
    from ..home.loader import inspect_home
    from ..home.settings import find_home

    path = find_home(home)
    agents, problems, models, loaded = inspect_home(path)
    stranded = _stranded_agents(loaded) if loaded else []
    for agent in () if as_json else stranded:
        say(f"{agent['summary']}. {agent['advice']}.", fg="yellow")
    outcomes = _check_live(path, quiet=as_json) if live else []
    problems += [outcome.problem for outcome in outcomes if outcome.problem]
    if as_json:
        found = {"agents": agents, "problems": [problem.report for problem in problems], "unpriced": models}
        tried = {"live": [outcome.report for outcome in outcomes]} if live else {}
        print_json({"home": str(path), "ok": not problems, "stranded": stranded} | found | tried)
    elif problems:
        fail("\n".join([*map(str, problems), f"{pluralise(len(problems), 'problem')} in {path}"]))
    else:
        place = f"the files of {path}" if stranded else path
        say(f"{pluralise(len(agents), 'agent')} and no problem in {place}", fg="green")
        if models:
            say(unpriced_warning(models), fg="yellow")
    if problems:
        raise typer.Exit(USAGE)


def _check_live(path: Path, *, quiet: bool) -> "list[Outcome]":
    import asyncio

    from ..live_checks.runner import run_live_checks

    def show(outcome: "Outcome") -> None:
        if not quiet and not outcome.problem:
            say(f"ok  {outcome.kind} {outcome.name}: {outcome.detail}")

    log_warnings_only()
    silence_libraries()
    return asyncio.run(run_live_checks(path, show))


def _stranded_agents(home: "Home") -> list["StrandedAgent"]:
    """Ask the database, if one is there. It is not created or migrated, because an older daemon may be using it."""
    if not (home.settings.database or (home.path / "state" / "wakeful.db").exists()):
        return []
    from ...state.db.engine import Database, DatabaseError
    from ...state.db.transaction import Tx
    from ..reports.stranded import stranded_agents

    with suppress(DatabaseError, OSError), closing(Database(home.path / "state", home.settings.database)) as database:
        if database.is_current():
            with database.engine.connect() as connection:
                return stranded_agents(Tx(connection, time.time()), home)
    return []


def demo(as_json: JsonOption = False) -> None:
    """Watch three agents work in a temporary home, on the embedded model or on WAKEFUL_MODEL."""
    import asyncio

    from ..demo.scenario import run_demo

    log_warnings_only()
    raise typer.Exit(asyncio.run(run_demo(as_json=as_json)))
