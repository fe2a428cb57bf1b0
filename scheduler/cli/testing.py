"""The command `wakeful test`, which runs the eval cases of a home or records a new one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..formatting import format_cost, one_line
from .common import REFUSED, CommandContext, HomeOption, JsonOption, fail, print_json, say, with_store
from .formatting import format_usage
from .output import colour_of

if TYPE_CHECKING:
    from ..reports.types import EvalResult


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

    The model is the real one, and is paid for within the daily limits.
    Exits with 0 when all pass, 1 when one fails, and 2 for a bad file.
    """
    if save is not None:
        _save(home, save, cases or [], as_json)
        return
    results = with_store(home, lambda context: _run_cases(context, cases or [], quiet=as_json, verbose=verbose))
    failed = sum(not result["passed"] for result in results)
    if as_json:
        print_json(results)
    else:
        runs = [result["run"] for result in results if result["run"]]
        spent = format_cost({"tokens": sum(run["tokens"] for run in runs), "usd": sum(run["usd"] for run in runs)})
        say(f"\n{len(results) - failed} passed, {failed} failed, {spent}", bold=True)
    raise typer.Exit(REFUSED if failed else 0)


async def _run_cases(context: CommandContext, wanted: list[str], *, quiet: bool, verbose: bool) -> list["EvalResult"]:
    from ..evals.case import read_cases
    from ..evals.runner import run_case
    from ..home.loader import load_home
    from ..reports import UsageError
    from ..reports.lookup import find_definition
    from .run_printer import RunPrinter

    home = load_home(context.path)
    cases = read_cases(home.path, wanted)
    for file, case in cases.items():
        try:
            find_definition(home, case.agent)
        except UsageError as error:
            fail(f"{file}: {error}")
    results = []
    for file, case in cases.items():
        result, entries = await run_case(home, context.store, file, case)
        results.append(result)
        if quiet:
            continue
        verdict = "passed" if result["passed"] else "failed"
        say(verdict, nl=False, bold=True, fg=colour_of(verdict))
        say(f"  {file}" + (f"  ({format_usage(result['run'])})" if result["run"] else ""))
        for failure in result["failures"]:
            say(f"        {one_line(failure, 1000)}")
        printer = RunPrinter(home.settings.zone)
        for entry in entries if verbose else ():
            printer.entry(entry)
    return results


def _save(home: Path | None, run: str, names: list[str], as_json: bool) -> None:
    from ..evals.record import save_case

    if len(names) > 1:
        fail("--save writes one case; give it at most one name")
    name = next(iter(names), None)
    path = with_store(home, lambda context: save_case(context.store, context.secrets, context.path, run, name))
    if as_json:
        print_json({"file": str(path)})
    else:
        say(f"Wrote {path}. Under `expect`, keep what must hold.")
