"""Commands that show the current state: `status`, `agents`, `why`, `next`, `wakes` and `cost`."""

from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Annotated

import typer

from ...state.common.formatting import money
from ..formatting import PRESUMED_EXPLAINED, format_projection, format_spend, pluralise, unpriced_warning
from .arguments import AgentArgument, AgentOption, LimitOption
from .common import CommandContext, HomeOption, JsonOption, fail, print_json, print_table, say, with_store
from .formatting import format_daily_spend, format_status, local_time
from .history import print_runs

if TYPE_CHECKING:
    from ..home.loader import Home
    from ..reports.types import AgentReport, EventWithRun, Overview, ScheduledRunReport, UndeliveredMessage, WhyReport

_NO_DAEMON = "no daemon is up, so nothing fires and queued runs wait; start one with `wakeful serve`"


def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show what needs you, what failed, today's spend and what is next."""
    from ..daemon.lock import daemon_is_up
    from ..reports import health
    from .run_printer import print_request

    async def report(context: CommandContext) -> None:
        found = await context.store.try_read(health.overview, await _load_like_a_daemon(context))
        has_daemon = daemon_is_up(context.path, context.store)
        if as_json:
            print_json({**found, "daemon": has_daemon})
            return
        zone = context.settings.zone
        say(f"{pluralise(found['agents'], 'agent')}; {_format_run_counts(found)}")
        say(f"Today: {format_daily_spend(found['today'])}")
        paused = [f"{name} is paused" for name in found["paused"]]
        _print_section("Problems", [*([] if has_daemon else [_NO_DAEMON]), *found["problems"], *paused])
        for run in found["needs_owner"]:
            say(f"\nRun {run['id']} of {run['agent']} needs you", bold=True, fg="yellow")
            if run["request"]:
                print_request(run["request"])
        if found["failed"]:
            say("\nFailed or stopped in the last day", bold=True)
            print_runs(found["failed"], zone)
        _print_section("Next", [f"{local_time(fire['time'], zone)}  {fire['agent']}" for fire in found["next"]])
        _print_undelivered_and_nodes(found, zone)

    with_store(home, report)


def agents(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """List agents with their triggers, last runs and today's spend."""
    from ..reports import agents as reports

    async def report(context: CommandContext) -> None:
        found = await context.store.try_read(reports.agents, await _load_like_a_daemon(context))
        if as_json:
            print_json(found)
            return
        print_table(
            ("agent", "status", "last run", ">today", "next fire", "wakes"),
            [
                (
                    agent["name"],
                    agent["status"],
                    agent["last_run"] and format_status(agent["last_run"]),
                    format_spend(agent["today"]),
                    local_time(agent["next_fire"], context.settings.zone),
                    _format_triggers(agent),
                )
                for agent in found
            ],
            empty=f"No agents. Write one in {context.path / 'agents'}, or start with `wakeful init`.",
        )
        _print_section("Problems", [agent["problem"] for agent in found if agent["problem"]])

    with_store(home, report)


def why(agent: AgentArgument, limit: LimitOption = 10, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Explain why an agent ran, or did not."""
    from ..daemon.lock import daemon_is_up
    from ..reports import health
    from .run_printer import print_request

    async def report(context: CommandContext) -> None:
        found = await context.store.try_read(health.why, await _load_like_a_daemon(context, agent), agent, limit=limit)
        if not daemon_is_up(context.path, context.store):
            found["holds"].insert(0, _NO_DAEMON)
        if as_json:
            print_json(found)
            return
        zone = context.settings.zone
        say(f"{agent} is {found['status']}; {_format_run_counts(found)}", bold=True)
        say(f"Wakes: {_format_triggers(found)}")
        if found["next_fire"]:
            say(f"Next fire: {local_time(found['next_fire'], zone)}")
        say(f"Today: {format_daily_spend(found['today'])}")
        _print_section("What holds it up", found["holds"])
        for request in found["requests"]:
            say(f"\nRun {request['run_id']} needs you", bold=True, fg="yellow")
            print_request(request)
        say("\nRecent events", bold=True)
        print_table(
            ("time", "trigger", "fate", "what came of it"),
            [(local_time(e["time"], zone), e["trigger"], e["fate"], _format_outcome(e)) for e in found["events"]],
            empty="None has arrived.",
        )
        if found["wakes"]:
            say("\nWakes that it set itself", bold=True)
            _print_scheduled_runs(found["wakes"], zone)
        _print_undelivered_and_nodes(found, zone)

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

    async def report(context: CommandContext) -> None:
        zone = context.settings.zone
        start = None if after is None else _parse_after(after, zone)
        loaded = load_home(context.path, only=agent)
        fires = await context.store.try_read(reports.upcoming_fires, loaded, agent, after=start, count=count)
        if as_json:
            print_json([fire["time"] for fire in fires])
            return
        for line in reports.describe_triggers(loaded.agents[agent]):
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

    async def report(context: CommandContext) -> None:
        await context.store.try_read(check_agent, context.path, agent)
        if cancel is not None:
            cancelled = await context.store.try_write(actions.cancel_self_scheduled, agent, cancel, thread)
            print_json(cancelled) if as_json else say(f"Cancelled {pluralise(cancelled['cancelled'], 'wake')}.")
            return
        found = [
            wake
            for wake in await context.store.try_read(reports.self_scheduled_runs, agent)
            if thread in (None, wake["thread"])
        ]
        print_json(found) if as_json else _print_scheduled_runs(found, context.settings.zone)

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

    async def report(context: CommandContext) -> None:
        if agent is not None:
            await context.store.try_read(check_agent, context.path, agent)
        found = await context.store.try_read(
            spending.cost, await _load_like_a_daemon(context, agent), agent=agent, days=days
        )
        if as_json:
            print_json(found)
            return
        print_table(
            ("day", "agent", ">tokens", ">cost"),
            [(row["day"], row["agent"], f"{row['tokens']:,}", format_spend(row)) for row in found["days"]],
            empty=f"Nothing was spent in the last {pluralise(days, 'day')}.",
        )
        say(f"\nToday, all agents: {format_daily_spend(found['today'])}\n")
        print_table(
            (found["month"]["month"], ">tokens", ">so far", ">projected", ">budgets allow"),
            [
                (name, f"{row['tokens']:,}", format_spend(row), format_projection(row), money(row["most_usd"]))
                for name, row in [*((row["agent"], row) for row in found["agents"]), ("(together)", found["month"])]
            ],
        )
        if any(row["presumed_tokens"] for row in (*found["days"], found["month"])):
            say(f"\n{PRESUMED_EXPLAINED}")
        if found["unpriced"]:
            say(f"\n{unpriced_warning(found['unpriced'])}", fg="yellow")

    with_store(home, report)


async def _load_like_a_daemon(context: CommandContext, only: str | None = None) -> "Home":
    """Load the home as a daemon would: an agent whose file is broken keeps its last good definition."""
    from ..daemon.bootstrap import read_home

    return await read_home(context.path, context.store, only)


def _parse_after(text: str, zone: tzinfo) -> float:
    from ...state.common.config_types import parse_moment

    try:
        return parse_moment(text, zone).timestamp()
    except ValueError as error:
        fail(f"--after: {error}")


def _format_triggers(agent: "AgentReport") -> str:
    if agent["status"] == "removed":
        return "not here, as it has no file"
    untriggered = "not until its file is mended" if agent["problem"] else "only by hand or as a sub-agent"
    return "; ".join(agent["schedule"]) or untriggered


def _format_run_counts(report: "Overview | WhyReport") -> str:
    return "runs: " + ", ".join(f"{number:,} {status}" for status, number in report["open"].items())


def _format_outcome(event: "EventWithRun") -> str:
    run = event["run"]
    run_state = run and f"run {run['id']} {format_status(run)}" + (f": {run['detail']}" if run["detail"] else "")
    return "; ".join(filter(None, [event["reason"], run_state]))


def _print_section(title: str, lines: list[str]) -> None:
    if lines:
        say(f"\n{title}", bold=True)
    for line in lines:
        say("  " + line.replace("\n", "\n    "))


def _print_scheduled_runs(found: list["ScheduledRunReport"], zone: tzinfo) -> None:
    rows = [(local_time(wake["time"], zone), wake["key"], wake["thread"], wake["prompt"]) for wake in found]
    print_table(("time", "key", "thread", "prompt"), rows, empty="It has set no wakes.")


def _no_retry(message: "UndeliveredMessage") -> str:
    return "(held)" if message["held"] else "(given up)"


def _print_undelivered_and_nodes(report: "Overview | WhyReport", zone: tzinfo) -> None:
    _print_section(
        "Notifications that have not gone out",
        [
            f"{local_time(message['time'], zone)}  {message['agent']} {message['kind']}: {message['error']} "
            + (f"(next try {local_time(message['retry_at'], zone)})" if message["retry_at"] else _no_retry(message))
            for message in report["undelivered"]
        ],
    )
    _print_section(
        "Nodes",
        [
            f"{node['id']}, "
            + (f"up since {local_time(node['started_at'], zone)}" if node["started_at"] else "with no lease")
            + f", holds {', '.join(run['id'] for run in node['runs']) or 'no run'}"
            for node in report["nodes"]
        ],
    )
