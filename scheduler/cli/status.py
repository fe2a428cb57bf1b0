"""Commands that show how things stand: `status`, `agents`, `why`, `next`, `wakes` and `cost`."""

from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Annotated

import typer

from ...state.common.formatting import money
from ..formatting import Report, cost_of, counted, projected, unpriced
from .arguments import AgentArgument, AgentOption, LimitOption
from .common import HomeOption, JsonOption, Opened, fail, print_json, print_table, say, with_store
from .formatting import against_limits, local, status_of
from .history import print_runs

if TYPE_CHECKING:
    from ..home.loader import Home

_NO_DAEMON = "no daemon is up, so nothing fires and queued runs wait; start one with `wakeful serve`"


def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show what needs you, what failed, today's spend and what is next."""
    from ..daemon.lock import daemon_is_up
    from ..reports import health
    from .run_printer import tell_request

    async def report(opened: Opened) -> None:
        found = await opened.store.try_read(health.overview, await _as_armed(opened))
        found["daemon"] = daemon_is_up(opened.path, opened.store)
        if as_json:
            print_json(found)
            return
        zone = opened.settings.zone
        say(f"{counted(found['agents'], 'agent')}; {_open_runs(found)}")
        say(f"Today: {against_limits(found['today'])}")
        paused = [f"{name} is paused" for name in found["paused"]]
        _section("Problems", [*([] if found["daemon"] else [_NO_DAEMON]), *found["problems"], *paused])
        for run in found["needs_owner"]:
            say(f"\nRun {run['id']} of {run['agent']} needs you", bold=True, fg="yellow")
            tell_request(run["request"])
        if found["failed"]:
            say("\nFailed or stopped in the last day", bold=True)
            print_runs(found["failed"], zone)
        _section("Next", [f"{local(fire['time'], zone)}  {fire['agent']}" for fire in found["next"]])
        _delivery_and_nodes(found, zone)

    with_store(home, report)


def agents(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """List agents with their triggers, last runs and today's spend."""
    from ..reports import agents as reports

    async def report(opened: Opened) -> None:
        found = await opened.store.try_read(reports.agents, await _as_armed(opened))
        if as_json:
            print_json(found)
            return
        print_table(
            ("agent", "status", "last run", ">today", "next fire", "wakes"),
            [
                (
                    agent["name"],
                    agent["status"],
                    agent["last_run"] and status_of(agent["last_run"]),
                    cost_of(agent["today"]),
                    local(agent["next_fire"], opened.settings.zone),
                    _wakes_on(agent),
                )
                for agent in found
            ],
            empty=f"No agents. Write one in {opened.path / 'agents'}, or start with `wakeful init`.",
        )
        _section("Problems", [agent["problem"] for agent in found if agent["problem"]])

    with_store(home, report)


def why(agent: AgentArgument, limit: LimitOption = 10, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Explain why an agent ran, or did not."""
    from ..daemon.lock import daemon_is_up
    from ..reports import health

    async def report(opened: Opened) -> None:
        found = await opened.store.try_read(health.why, await _as_armed(opened, agent), agent, limit=limit)
        if not daemon_is_up(opened.path, opened.store):
            found["holds"].insert(0, _NO_DAEMON)
        if as_json:
            print_json(found)
            return
        zone = opened.settings.zone
        say(f"{agent} is {found['status']}; {_open_runs(found)}", bold=True)
        say(f"Wakes: {_wakes_on(found)}")
        if found["next_fire"]:
            say(f"Next fire: {local(found['next_fire'], zone)}")
        say(f"Today: {against_limits(found['today'])}")
        _section("What holds it up", found["holds"])
        say("\nRecent events", bold=True)
        print_table(
            ("time", "trigger", "fate", "what came of it"),
            [(local(e["time"], zone), e["trigger"], e["fate"], _outcome(e)) for e in found["events"]],
            empty="None has arrived.",
        )
        if found["wakes"]:
            say("\nWakes that it set itself", bold=True)
            _print_wakes(found["wakes"], zone)
        _delivery_and_nodes(found, zone)

    with_store(home, report)


def next_(
    agent: AgentArgument,
    after: Annotated[
        str | None, typer.Option(metavar="TIME", help="An ISO time; with no offset, in the home's zone. Default: now.")
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", metavar="N", min=1, max=100_000, help="How many.")] = 5,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show an agent's coming fires, soonest first."""
    from ..home.loader import load_home
    from ..reports import agents as reports

    async def report(opened: Opened) -> None:
        zone = opened.settings.zone
        start = None if after is None else _moment(after, zone)
        loaded = load_home(opened.path, only=agent)
        fires = await opened.store.try_read(reports.coming, loaded, agent, after=start, count=count)
        if as_json:
            print_json([fire["time"] for fire in fires])
            return
        for line in reports.schedule(loaded.agents[agent]):
            say(line)
        rows = [(f"{datetime.fromisoformat(fire['time']):%a %Y-%m-%d %H:%M:%S %z}", fire["trigger"]) for fire in fires]
        print_table(("time", "trigger"), rows, empty="No fire is coming.")

    with_store(home, report)


def wakes(
    agent: AgentArgument,
    cancel: Annotated[str | None, typer.Option(metavar="KEY", help="Withdraw the wake with this key.")] = None,
    thread: Annotated[str | None, typer.Option(metavar="KEY", help="Only in this thread.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List or cancel the wakes that an agent has set itself."""
    from ..admin import actions
    from ..reports import agents as reports
    from ..reports.lookup import check_agent

    async def report(opened: Opened) -> None:
        await opened.store.try_read(check_agent, opened.path, agent)
        if cancel is not None:
            cancelled = await opened.store.try_write(actions.cancel_wake, agent, cancel, thread)
            print_json(cancelled) if as_json else say(f"Cancelled {counted(cancelled['cancelled'], 'wake')}.")
            return
        found = [wake for wake in await opened.store.try_read(reports.wakes, agent) if thread in (None, wake["thread"])]
        print_json(found) if as_json else _print_wakes(found, opened.settings.zone)

    with_store(home, report)


def cost(
    agent: AgentOption = None,
    days: Annotated[int, typer.Option(metavar="N", min=1, max=3660, help="How many days to list.")] = 30,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show spend by agent and day, and project the month."""
    from ..reports import spending
    from ..reports.lookup import check_agent

    async def report(opened: Opened) -> None:
        if agent is not None:
            await opened.store.try_read(check_agent, opened.path, agent)
        found = await opened.store.try_read(spending.cost, await _as_armed(opened, agent), agent=agent, days=days)
        if as_json:
            print_json(found)
            return
        print_table(
            ("day", "agent", ">tokens", ">cost"),
            [(row["day"], row["agent"], f"{row['tokens']:,}", cost_of(row)) for row in found["days"]],
            empty=f"Nothing was spent in the last {counted(days, 'day')}.",
        )
        say(f"\nToday, all agents: {against_limits(found['today'])}\n")
        print_table(
            (found["month"]["month"], ">tokens", ">so far", ">projected", ">budgets allow"),
            [
                (row["agent"], f"{row['tokens']:,}", cost_of(row), projected(row), money(row["most_usd"]))
                for row in [*found["agents"], found["month"] | {"agent": "(together)"}]
            ],
        )
        if found["unpriced"]:
            say(f"\n{unpriced(found['unpriced'])}", fg="yellow")

    with_store(home, report)


async def _as_armed(opened: Opened, only: str | None = None) -> "Home":
    """The home as a daemon has it: an agent whose file is broken keeps its last good definition."""
    from ..daemon.bootstrap import read_home

    return await read_home(opened.path, opened.store, only)


def _moment(text: str, zone: tzinfo) -> float:
    from ...state.common.config_types import parse_moment

    try:
        return parse_moment(text, zone).timestamp()
    except ValueError as error:
        fail(f"--after: {error}")


def _wakes_on(agent: Report) -> str:
    untriggered = "not until its file is mended" if agent["problem"] else "only by hand or as a sub-agent"
    return "; ".join(agent["schedule"]) or untriggered


def _open_runs(report: Report) -> str:
    return "runs: " + ", ".join(f"{number:,} {status}" for status, number in report["open"].items())


def _outcome(event: Report) -> str:
    run = event["run"]
    told = run and f"run {run['id']} {status_of(run)}" + (f": {run['detail']}" if run["detail"] else "")
    return "; ".join(filter(None, [event["reason"], told]))


def _section(title: str, lines: list[str]) -> None:
    if lines:
        say(f"\n{title}", bold=True)
    for line in lines:
        say("  " + line.replace("\n", "\n    "))


def _print_wakes(found: list[Report], zone: tzinfo) -> None:
    rows = [(local(wake["time"], zone), wake["key"], wake["thread"], wake["prompt"]) for wake in found]
    print_table(("time", "key", "thread", "prompt"), rows, empty="It has set no wakes.")


def _delivery_and_nodes(report: Report, zone: tzinfo) -> None:
    _section(
        "Notifications that have not gone out",
        [
            f"{local(message['time'], zone)}  {message['agent']} {message['kind']}: {message['error']} "
            + (f"(next try {local(message['retry_at'], zone)})" if message["retry_at"] else "(given up)")
            for message in report["undelivered"]
        ],
    )
    _section(
        "Nodes",
        [
            f"{node['id']}, "
            + (f"up since {local(node['started_at'], zone)}" if node["started_at"] else "with no lease")
            + f", holds {', '.join(run['id'] for run in node['runs']) or 'no run'}"
            for node in report["nodes"]
        ],
    )
