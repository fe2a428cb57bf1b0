"""Commands that execute agents: `serve` and `run`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from .arguments import AgentArgument, FullOption
from .common import CommandContext, HomeOption, JsonOption, fail, say, with_store

MAX_EVENT_BYTES = 25 * 2**20


def serve(home: HomeOption = None) -> None:
    """Run the daemon: triggers, agents, the API and the page."""
    import uvloop

    from ..daemon import main
    from ..home.settings import find_home

    uvloop.run(main.serve(find_home(home)))


def run(
    agent: AgentArgument,
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="What to tell it.")] = None,
    event: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Wake it with this JSON event; - reads standard input.")
    ] = None,
    trigger: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this trigger's `when` and `prompt`; its name or kind.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Execute only reads, and show the rest.")] = False,
    full: FullOption = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a run and follow it, with or without the daemon.

    With no TEXT or event, an agent that has one schedule runs as that would have it, with its `when` and `prompt`.
    Exits with 0 when it is done or skipped, 1 when it ended otherwise, and 3 when it waits.
    """
    from ..admin import actions
    from ..home.loader import load_home
    from .follower import Follower
    from .run_printer import RunPrinter

    data = _read_event(event) if event else None

    async def start_and_follow(context: CommandContext) -> int:
        loaded = load_home(context.path, only=agent)
        started = await context.store.try_write(
            actions.start, loaded, agent, text=text, event=data, trigger=trigger, dry_run=dry_run, follow=not as_json
        )
        printer = None if as_json else RunPrinter(context.settings.zone, full=full)
        if printer:
            printer.heading(started)
        follower = Follower(context, started["id"], printer, exclusive=loaded.agents[agent].agent.capacity.exclusive)
        try:
            await follower.follow_or_execute()
        except BaseException:
            say(f"\nRun {started['id']} is kept; to end it: wakeful cancel {started['id']}", err=True)
            raise
        return await follower.print_outcome()

    raise typer.Exit(with_store(home, start_and_follow))


def _read_event(path: Path) -> Any:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            content = file.read(MAX_EVENT_BYTES + 1)
        if len(content) > MAX_EVENT_BYTES:
            fail(f"{path}: an event may have at most {MAX_EVENT_BYTES >> 20} MB")
        return json.loads(content)
    except OSError as error:
        fail(f"{path}: {error.strerror}")
    except json.JSONDecodeError as error:
        fail(f"{path}:{error.lineno}: the event is not JSON: {error.msg}")
    except (ValueError, RecursionError) as error:
        fail(f"{path}: the event cannot be read as JSON: {error}")
