"""Arguments and options that several commands take, with their shell completion."""

from typing import Annotated

import typer


def _agent_names(context: typer.Context, incomplete: str) -> list[str]:
    from ..home.settings import find_home
    from ..reports.lookup import agent_files

    return [name for name in agent_files(find_home(context.params.get("home"))) if name.startswith(incomplete)]


def _recent_runs(context: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    from ..reports import history
    from .common import exit_code, with_store

    try:
        runs = with_store(context.params.get("home"), lambda home: home.store.try_read(history.runs))
    except Exception as error:
        if exit_code(error) is None:
            raise
        return []
    return [(run["id"], f"{run['agent']}, {run['status']}") for run in runs if run["id"].startswith(incomplete)]


_RUN_HELP = "A run's id, or the start of it."

AgentArgument = Annotated[str, typer.Argument(metavar="AGENT", help="An agent's name.", autocompletion=_agent_names)]
AgentOption = Annotated[
    str | None, typer.Option("--agent", metavar="AGENT", help="Only this agent's.", autocompletion=_agent_names)
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=_RUN_HELP, autocompletion=_recent_runs)]
OptionalRunArgument = Annotated[str | None, typer.Argument(metavar="RUN", help=_RUN_HELP, autocompletion=_recent_runs)]
LimitOption = Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, max=1_000_000, help="How many.")]
BeforeOption = Annotated[
    int | None,
    typer.Option(metavar="NUMBER", min=0, max=2**62, help="The next page: give the last `number` of the JSON."),
]
FullOption = Annotated[bool, typer.Option("--full", help="Leave nothing out of long arguments and results.")]
