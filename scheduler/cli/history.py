"""Commands that show what has happened: `runs`, `events` and `show`."""

from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any

import typer

from ..formatting import Report, cost_of
from .arguments import AgentOption, BeforeOption, FullOption, LimitOption, RunArgument
from .common import HomeOption, JsonOption, Opened, print_json, print_table, say, with_store
from .formatting import as_json as json_text
from .formatting import local, status_of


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

    _list(home, history.runs, None if as_json else print_runs, agent, status=status, before=before, limit=limit)


def events(
    agent: AgentOption = None,
    limit: LimitOption = 50,
    before: BeforeOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List events with their fates, newest first."""
    from ..reports import history

    _list(home, history.events, None if as_json else _print_events, agent, before=before, limit=limit)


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
    from ..reports import history, timeline
    from .run_printer import RunPrinter, in_order

    async def tell(opened: Opened) -> None:
        shown = await opened.store.try_read(timeline.show, run)
        prompts = await opened.store.try_read(timeline.prompts, run) if prompt else []
        if as_json:
            print_json(shown | {"prompts": prompts} if prompt else shown)
            return
        story = RunPrinter(opened.settings.zone, full=full)
        story.heading(shown)
        say(f"Thread {shown['thread']}" + (f", for run {shown['parent']}" if shown["parent"] else ""), dim=True)
        story.events(shown["events"])
        by_position = {seen["position"]: seen for seen in prompts}
        for entry in in_order(shown["timeline"]):
            if entry["position"] in by_position:
                _print_prompt(by_position[entry["position"]])
            story.entry(entry)
        if shown["children"]:
            say("\nSub-agents", bold=True)
            print_runs(shown["children"], opened.settings.zone)
        story.ending(shown, shown["request"], shown["held_by"])

    async def attach(opened: Opened) -> int:
        from .follower import Follower

        found = await opened.store.try_read(history.run, run)
        story = None if as_json else RunPrinter(opened.settings.zone, full=full)
        if story:
            story.heading(found)
        follower = Follower(opened, found["id"], story)
        if not await follower.beside_daemon() and found["ended_at"] is None:
            say("No daemon is up to work on it.", err=True)
        return await follower.conclude()

    raise typer.Exit(with_store(home, attach if follow else tell) or 0)


def print_runs(found: list[Report], zone: tzinfo) -> None:
    print_table(
        ("run", "created", "agent", "status", ">steps", ">tokens", ">cost", "result"),
        [
            (
                run["id"],
                local(run["created_at"], zone),
                run["agent"],
                status_of(run),
                run["steps"],
                f"{run['tokens']:,}",
                cost_of(run),
                ("(dry run) " if run["dry_run"] else "") + (run["result"] or run["detail"] or ""),
            )
            for run in found
        ],
        empty="No runs.",
    )


def _print_prompt(seen: Report) -> None:
    if seen["follows"]:
        say(f"── Before this came the kept conversation: wakeful show {seen['follows']} --prompt ──", bold=True)
    tools = "\n".join(map(json_text, seen["tools"]))
    for title, text in (("System prompt", seen["system"]), ("Tools", tools), ("Prompt", seen["text"])):
        say(f"── {title} ──", bold=True)
        say(text)


def _print_events(found: list[Report], zone: tzinfo) -> None:
    print_table(
        ("event", "time", "agent", "trigger", "fate", "run", "reason"),
        [
            (e["id"], local(e["time"], zone), e["agent"], e["trigger"], e["fate"], e["run_id"], e["reason"])
            for e in found
        ],
        empty="No events.",
    )


def _list(
    home: Path | None,
    query: Callable[..., list[Report]],
    table: Callable[[list[Report], tzinfo], None] | None,
    agent: str | None,
    **choice: Any,
) -> None:
    """With no `table`, as JSON."""
    from ..reports.lookup import check_agent

    async def report(opened: Opened) -> None:
        if agent is not None:
            await opened.store.try_read(check_agent, opened.path, agent)
        found = await opened.store.try_read(query, agent=agent, **choice)
        table(found, opened.settings.zone) if table else print_json(found)

    with_store(home, report)
