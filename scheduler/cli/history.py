"""Commands that show what has happened: `runs`, `events` and `show`."""

from datetime import tzinfo
from typing import Annotated

import typer

from .arguments import AgentOption, BeforeOption, LimitOption, RunArgument
from .common import HomeOption, JsonOption, Opened, print_json, print_table, say, with_store
from .wording import Report, local, money, status_of
from .wording import as_json as json_text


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

    async def report(opened: Opened) -> None:
        await _check(opened, agent)
        found = await opened.store.try_read(history.runs, agent=agent, status=status, before=before, limit=limit)
        if as_json:
            print_json(found)
        else:
            print_runs(found, opened.settings.zone)

    with_store(home, report)


def events(
    agent: AgentOption = None,
    limit: LimitOption = 50,
    before: BeforeOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List events with their fates, newest first."""
    from ..reports import history

    async def report(opened: Opened) -> None:
        await _check(opened, agent)
        found = await opened.store.try_read(history.events, agent=agent, before=before, limit=limit)
        if as_json:
            print_json(found)
            return
        zone = opened.settings.zone
        print_table(
            ("event", "time", "agent", "trigger", "fate", "run", "reason"),
            [
                (e["id"], local(e["time"], zone), e["agent"], e["trigger"], e["fate"], e["run_id"], e["reason"])
                for e in found
            ],
            empty="No events.",
        )

    with_store(home, report)


def show(
    run: RunArgument,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stay until it ends or waits; exits like `run`.")
    ] = False,
    prompt: Annotated[bool, typer.Option("--prompt", help="Show what the model saw: system, tools, prompt.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Leave nothing out of long arguments and results.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run step by step."""
    from ..reports import history, timeline
    from .story import Story, in_order

    async def tell(opened: Opened) -> None:
        shown = await opened.store.try_read(timeline.show, run)
        prompts = await opened.store.try_read(timeline.prompts, run) if prompt else []
        if as_json:
            print_json(shown | {"prompts": prompts} if prompt else shown)
            return
        story = Story(opened.settings.zone, full=full)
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
        story = None if as_json else Story(opened.settings.zone, full=full)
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
                money(run["usd"]),
                ("(dry run) " if run["dry_run"] else "") + (run["result"] or run["detail"] or ""),
            )
            for run in found
        ],
        empty="No runs.",
    )


def _print_prompt(seen: Report) -> None:
    tools = "\n".join(map(json_text, seen["tools"]))
    for title, text in (("System prompt", seen["system"]), ("Tools", tools), ("Prompt", seen["text"])):
        say(f"── {title} ──", bold=True)
        say(text)


async def _check(opened: Opened, agent: str | None) -> None:
    from ..reports.lookup import check_agent

    if agent is not None:
        await opened.store.try_read(check_agent, opened.path, agent)
