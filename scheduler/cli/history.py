"""Commands that show what has happened: `runs`, `events` and `show`."""

from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from ..formatting import format_spend
from .arguments import AgentOption, BeforeOption, FullOption, LimitOption, RunArgument
from .common import CommandContext, HomeOption, JsonOption, print_json, print_table, say, with_store
from .formatting import format_status, json_text, local_time
from .output import print_json_pieces

if TYPE_CHECKING:
    from ..reports.types import EventReport, PromptReport, RunReport

T = TypeVar("T")


def runs(
    agent: AgentOption = None,
    status: Annotated[
        str | None,
        typer.Option(
            "--status", metavar="STATUS", help="queued, running, waiting, done, skipped, stopped, failed or cancelled."
        ),
    ] = None,
    limit: LimitOption = 50,
    before: BeforeOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first."""
    from ..reports import history

    _print_list(home, history.runs, None if as_json else print_runs, agent, status=status, before=before, limit=limit)


def events(
    agent: AgentOption = None,
    limit: LimitOption = 50,
    before: BeforeOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List events with their fates, newest first."""
    from ..reports import history

    _print_list(home, history.events, None if as_json else _print_events, agent, before=before, limit=limit)


def show(
    run: RunArgument,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stay until it ends or waits; exits like `run`.")
    ] = False,
    prompt: Annotated[bool, typer.Option("--prompt", help="Show what the model saw: system, tools, prompt.")] = False,
    full: FullOption = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run step by step."""
    from ..reports import batches, history, timeline
    from .run_printer import RunPrinter

    async def print_history(context: CommandContext) -> None:
        detail, entries = await context.store.try_read(timeline.show_with_journal, run)
        prompts = await context.store.try_read(timeline.prompts, run) if prompt else []
        if as_json:
            print_json_pieces(batches.whole_json(context.store, {**detail, "prompts": prompts} if prompt else detail))
            return
        printer = RunPrinter(context.settings.zone, full=full)
        printer.heading(detail)
        say(f"Thread {detail['thread']}" + (f", for run {detail['parent']}" if detail["parent"] else ""), dim=True)
        for event in detail["events"]:
            printer.events([batches.whole_event(context.store, event) if full else event])
        by_position = {each["position"]: each for each in prompts}
        for entry in entries:
            if entry.position in by_position:
                _print_prompt(by_position[entry.position])
            printer.entry(entry)
        if detail["children"]:
            say("\nSub-agents", bold=True)
            print_runs(detail["children"], context.settings.zone)
        printer.outcome(detail, detail["request"], detail["held_by"])

    async def follow_live(context: CommandContext) -> int:
        from .follower import Follower

        found = await context.store.try_read(history.run, run)
        printer = None if as_json else RunPrinter(context.settings.zone, full=full)
        if printer:
            printer.heading(found)
        follower = Follower(context, found["id"], printer)
        if not await follower.follow_while_daemon_is_up() and found["ended_at"] is None:
            say("No daemon is up to work on it.", err=True)
        return await follower.print_outcome()

    raise typer.Exit(with_store(home, follow_live if follow else print_history) or 0)


def print_runs(found: list["RunReport"], zone: tzinfo) -> None:
    print_table(
        ("run", "created", "agent", "status", ">steps", ">tokens", ">cost", "result"),
        [
            (
                run["id"],
                local_time(run["created_at"], zone),
                run["agent"],
                format_status(run),
                run["steps"],
                f"{run['tokens']:,}",
                format_spend(run),
                ("(dry run) " if run["dry_run"] else "") + (run["result"] or run["detail"] or ""),
            )
            for run in found
        ],
        empty="No runs.",
    )


def _print_prompt(prompt: "PromptReport") -> None:
    if prompt["follows"]:
        say(f"── Before this came the kept conversation: wakeful show {prompt['follows']} --prompt ──", bold=True)
    tools = "\n".join(map(json_text, prompt["tools"]))
    for title, text in (("System prompt", prompt["system"]), ("Tools", tools), ("Prompt", prompt["text"])):
        say(f"── {title} ──", bold=True)
        say(text)


def _print_events(found: list["EventReport"], zone: tzinfo) -> None:
    print_table(
        ("event", "time", "agent", "trigger", "fate", "run", "reason"),
        [
            (e["id"], local_time(e["time"], zone), e["agent"], e["trigger"], e["fate"], e["run_id"], e["reason"])
            for e in found
        ],
        empty="No events.",
    )


def _print_list(
    home: Path | None,
    query: Callable[..., list[T]],
    table: Callable[[list[T], tzinfo], None] | None,
    agent: str | None,
    **filters: Any,
) -> None:
    """Run the query and print its rows with `table`, or as JSON if that is None."""
    from ..reports.lookup import check_agent

    async def report(context: CommandContext) -> None:
        if agent is not None:
            await context.store.try_read(check_agent, context.path, agent)
        found = await context.store.try_read(query, agent=agent, **filters)
        table(found, context.settings.zone) if table else print_json(found)

    with_store(home, report)
