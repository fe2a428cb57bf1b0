"""`wakeful test`."""

from pathlib import Path
from typing import Annotated

import typer

from ..formatting import Report, cost_of, one_line
from .common import REFUSED, HomeOption, JsonOption, fail, log_warnings_only, print_json, say, with_store
from .formatting import spent_by
from .output import colour_of


def test(
    cases: Annotated[
        list[str] | None, typer.Argument(metavar="CASE", help="Names of files in tests/. Default: all.")
    ] = None,
    save: Annotated[str | None, typer.Option(metavar="RUN", help="Write a case from this run instead.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show each run step by step.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try agents on the cases in tests/*.yaml; no effect is run.

    The model is the real one, and is paid for. Exits with 0 when all pass, 1 when one fails, and 2 for a bad file.
    """
    import asyncio

    if save is not None:
        _save(home, save, cases or [], as_json)
        return
    log_warnings_only()
    trials = asyncio.run(_try_all(home, cases or [], quiet=as_json, verbose=verbose))
    failed = sum(not trial["passed"] for trial in trials)
    if as_json:
        print_json(trials)
    else:
        spent = cost_of({unit: sum(one["run"][unit] for one in trials if one["run"]) for unit in ("tokens", "usd")})
        say(f"\n{len(trials) - failed} passed, {failed} failed, {spent}", bold=True)
    raise typer.Exit(REFUSED if failed else 0)


async def _try_all(option: Path | None, wanted: list[str], *, quiet: bool, verbose: bool) -> list[Report]:
    from ..evals.case import read_cases
    from ..evals.runner import try_case
    from ..home.loader import load_home
    from ..home.settings import find_home
    from ..reports import UsageError
    from ..reports.lookup import find_definition
    from .run_printer import RunPrinter, in_order

    home = load_home(find_home(option))
    cases = read_cases(home.path, wanted)
    for file, case in cases.items():
        try:
            find_definition(home, case.agent)
        except UsageError as error:
            fail(f"{file}: {error}")
    trials = []
    for file, case in cases.items():
        trial: Report = {"case": file} | await try_case(home, case)
        trials.append(trial)
        if quiet:
            continue
        verdict = "passed" if trial["passed"] else "failed"
        say(verdict, nl=False, bold=True, fg=colour_of(verdict))
        say(f"  {file}" + (f"  ({spent_by(trial['run'])})" if trial["run"] else ""))
        for failure in trial["failures"]:
            say(f"        {one_line(failure, 1000)}")
        story = RunPrinter(home.settings.zone)
        for entry in in_order(trial["run"]["timeline"]) if verbose and trial["run"] else ():
            story.entry(entry)
    return trials


def _save(home: Path | None, run: str, names: list[str], as_json: bool) -> None:
    from ..evals.record import save_case

    if len(names) > 1:
        fail("--save writes one case; give it at most one name")
    name = next(iter(names), None)
    path = with_store(home, lambda opened: save_case(opened.store, opened.secrets, opened.path, run, name))
    if as_json:
        print_json({"file": str(path)})
    else:
        say(f"Wrote {path}. Under `expect`, keep what must hold.")
