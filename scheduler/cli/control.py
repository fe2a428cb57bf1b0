"""Commands that control runs and agents. They work on the database, and a running daemon notices at once."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from ..formatting import pluralise
from .arguments import AgentArgument, AgentOption, OptionalRunArgument, RunArgument
from .common import CommandContext, HomeOption, JsonOption, fail, print_json, say, with_store
from .formatting import format_request

if TYPE_CHECKING:
    from ..reports.types import RequestReport, RunReport


RestoredOption = Annotated[bool, typer.Option("--restored", help="All runs that are held after a restore.")]
CallOption = Annotated[
    str | None,
    typer.Option("--call", metavar="ID", help="Decide this request and no other. Printed commands have it."),
]


def approve(run: RunArgument, call: CallOption = None, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Let a run make the one call that it waits for."""
    from ..admin import actions

    _act_on_run(home, as_json, "Approved", lambda context: context.store.try_write(actions.approve, run, call=call))


def deny(
    run: RunArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Why, for the model.", show_default=False)] = "",
    call: CallOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refuse the call that a run waits for; the run goes on."""
    from ..admin import actions

    _act_on_run(
        home,
        as_json,
        "Denied",
        lambda context: context.store.try_write(actions.deny, context.secrets, run, text, call=call),
    )


def answer(
    run: RunArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Your answer.")],
    call: CallOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a run's question."""
    from ..admin import actions

    _act_on_run(
        home,
        as_json,
        "Answered",
        lambda context: context.store.try_write(actions.answer, context.secrets, run, text, call=call),
    )


def cancel(
    run: OptionalRunArgument = None,
    agent: AgentOption = None,
    status: Annotated[str | None, typer.Option(metavar="queued|running|waiting", help="All runs that are so.")] = None,
    restored: RestoredOption = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """End runs and their sub-agents, also in the middle of a call."""
    from ..admin import actions

    if _names_one_run(run, agent, status, restored):
        _act_on_run(home, as_json, "Cancelled", lambda context: context.store.try_write(actions.cancel, run or ""))
    else:
        _act_on_many(home, as_json, "Cancelled", agent, partial(actions.cancel_many, status=status, restored=restored))


def resume(
    run: OptionalRunArgument = None,
    agent: AgentOption = None,
    status: Annotated[str | None, typer.Option(metavar="stopped|failed", help="All runs that ended so.")] = None,
    restored: RestoredOption = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go on with stopped or failed runs, on a fresh budget, or with runs that are held after a restore."""
    from ..admin import actions

    if _names_one_run(run, agent, status, restored):
        _act_on_run(home, as_json, "Resumed", lambda context: context.store.try_write(actions.resume, run or ""))
    else:
        _act_on_many(home, as_json, "Resumed", agent, partial(actions.resume_many, status=status, restored=restored))


def _names_one_run(run: str | None, agent: str | None, status: str | None, restored: bool) -> bool:
    if (run is None) == (agent is None and status is None and not restored):
        fail("name one run, or choose many with --agent, --status or --restored")
    return run is not None


def _act_on_many(
    home: Path | None, as_json: bool, verb: str, agent: str | None, action: Callable[..., Awaitable[list["RunReport"]]]
) -> None:
    from ..reports.lookup import check_agent

    async def act(context: CommandContext) -> None:
        if agent is not None:
            await context.store.try_read(check_agent, context.path, agent)
        runs = await action(context.store, agent=agent)
        print_json(runs) if as_json else say(f"{verb} {pluralise(len(runs), 'run')}.")
        if any(run["ended_at"] is None for run in runs):
            _warn_without_daemon(context)

    with_store(home, act)


def rename(
    old: Annotated[str, typer.Argument(metavar="OLD", help="An agent that is removed or disabled.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="An agent that has a file.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Move an agent's runs, notes, state, cursors, spend and workspace to another agent."""
    from ..admin import renames
    from ..daemon.bootstrap import read_home
    from ..daemon.lock import daemon_is_up

    async def act(context: CommandContext) -> None:
        wait = renames.STEP_TIMEOUT if daemon_is_up(context.path, context.store) else 0
        moved = await renames.rename(context.store, await read_home(context.path, context.store), old, new, wait=wait)
        if as_json:
            print_json(moved)
            return
        say(f"Moved all that {old} had stored to {new}, with {pluralise(moved['runs'], 'unfinished run')}.")
        if moved["left_behind"]:
            say(f"Files remain in {moved['left_behind']}.", fg="yellow")

    with_store(home, act)


def pause(agent: AgentArgument, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Start none of an agent's runs; its webhooks and files queue."""
    _pause(home, as_json, agent, True)


def unpause(agent: AgentArgument, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Let a paused agent work again."""
    _pause(home, as_json, agent, False)


def _pause(home: Path | None, as_json: bool, agent: str, paused: bool) -> None:
    from ..admin import actions

    report = with_store(home, lambda context: context.store.try_write(actions.pause, context.path, agent, paused))
    if as_json:
        print_json(report)
    else:
        say(f"{'Paused' if paused else 'Unpaused'} {agent}, with {pluralise(report['queued'], 'run')} queued.")


def _act_on_run(
    home: Path | None, as_json: bool, verb: str, action: Callable[[CommandContext], Awaitable["RunReport"]]
) -> None:
    from ...state.types import RunStatus

    async def act(context: CommandContext) -> None:
        run = await action(context)
        if as_json:
            print_json(run)
        elif decided := cast("RequestReport | None", run.get("decided")):
            say(f"{verb} call {decided['call']} of run {run['id']} of {run['agent']}:")
            say(format_request(decided))
        else:
            say(f"{verb} run {run['id']} of {run['agent']}.")
        if run["status"] == RunStatus.QUEUED:
            _warn_without_daemon(context)

    with_store(home, act)


def _warn_without_daemon(context: CommandContext) -> None:
    from ..daemon.lock import daemon_is_up

    if not daemon_is_up(context.path, context.store):
        say("No daemon is up; the work goes on with `wakeful serve`.", err=True)
