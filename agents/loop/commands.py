"""What the owner's commands `when`, `verify` and `then` have in common."""

from ...state.common.formatting import spell_duration
from ...state.common.secrets import Secrets
from ..definition import Agent
from ..sandbox.process import CommandResult


def owner_environment(secrets: Secrets, agent: Agent, run_id: str) -> dict[str, str]:
    """Return the environment of `when` and `then`, which are the owner's own and so get the home's `.env`."""
    agent.workspace.mkdir(parents=True, exist_ok=True)
    own = {"WAKEFUL_RUN": run_id, "WAKEFUL_AGENT": agent.name, "WAKEFUL_WORKSPACE": str(agent.workspace)}
    return secrets.variables() | own


def describe_exit(finished: CommandResult, timeout: float) -> str:
    how = f"It timed out after {spell_duration(timeout)}." if finished.timed_out else f"Exit code {finished.code}."
    return "\n".join(filter(None, [how, finished.stdout.strip(), finished.stderr.strip()]))
