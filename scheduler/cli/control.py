"""Commands that decide for runs and agents. They work on the database, and a running daemon notices at once."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

import typer

from ..formatting import Report, counted
from .arguments import AgentArgument, AgentOption, OptionalRunArgument, RunArgument
from .common import HomeOption, JsonOption, Opened, fail, print_json, say, with_store


def approve(run: RunArgument, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Let a run make the one call that it waits for."""
    from ..admin import actions

    _steer(home, as_json, "Approved", lambda opened: opened.store.try_write(actions.approve, run))


def deny(
    run: RunArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Why, for the model.", show_default=False)] = "",
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refuse the call that a run waits for; the run goes on."""
    from ..admin import actions

    _steer(home, as_json, "Denied", lambda opened: opened.store.try_write(actions.deny, opened.secrets, run, text))


def answer(
    run: RunArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Your answer.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a run's question."""
    from ..admin import actions

    _steer(home, as_json, "Answered", lambda opened: opened.store.try_write(actions.answer, opened.secrets, run, text))


def cancel(run: RunArgument, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """End a run and its sub-agents, also in the middle of a call."""
    from ..admin import actions

    _steer(home, as_json, "Cancelled", lambda opened: opened.store.try_write(actions.cancel, run))


def resume(
    run: OptionalRunArgument = None,
    agent: AgentOption = None,
    status: Annotated[str | None, typer.Option(metavar="stopped|failed", help="All runs that ended so.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go on with stopped or failed runs, on a fresh budget."""
    from ..admin import actions
    from ..reports.lookup import check_agent

    if (run is None) == (agent is None and status is None):
        fail("name one run, or choose many with --agent or --status")

    async def resume_many(opened: Opened) -> list[Report]:
        if agent is not None:
            await opened.store.try_read(check_agent, opened.path, agent)
        resumed = await actions.resume_many(opened.store, agent=agent, status=status)
        if resumed:
            _warn_without_daemon(opened)
        return resumed

    if run is not None:
        _steer(home, as_json, "Resumed", lambda opened: opened.store.try_write(actions.resume, run))
    elif as_json:
        print_json(with_store(home, resume_many))
    else:
        say(f"Resumed {counted(len(with_store(home, resume_many)), 'run')}.")


def pause(agent: AgentArgument, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Start none of an agent's runs; its webhooks and files queue."""
    _pause(home, as_json, agent, True)


def unpause(agent: AgentArgument, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Let a paused agent work again."""
    _pause(home, as_json, agent, False)


def _pause(home: Path | None, as_json: bool, agent: str, paused: bool) -> None:
    from ..admin import actions

    report = with_store(home, lambda opened: opened.store.try_write(actions.pause, opened.path, agent, paused))
    if as_json:
        print_json(report)
    else:
        say(f"{'Paused' if paused else 'Unpaused'} {agent}, with {counted(report['queued'], 'run')} queued.")


def _steer(home: Path | None, as_json: bool, done: str, action: Callable[[Opened], Awaitable[Report]]) -> None:
    async def act(opened: Opened) -> None:
        run = await action(opened)
        if as_json:
            print_json(run)
        else:
            say(f"{done} run {run['id']} of {run['agent']}.")
        if run["status"] == "queued":
            _warn_without_daemon(opened)

    with_store(home, act)


def _warn_without_daemon(opened: Opened) -> None:
    from ..daemon.lock import daemon_is_up

    if not daemon_is_up(opened.path, opened.store):
        say("No daemon is up; the work goes on with `wakeful serve`.", err=True)
