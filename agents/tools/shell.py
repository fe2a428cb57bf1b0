"""The `shell` tool."""

from ...state.common.formatting import spell_duration
from ...state.common.secrets import Secrets
from ..definition import Agent
from ..runtime import Runtime
from ..sandbox.policy import Confinement, sandbox_rules
from ..sandbox.process import CLEAN_UP_TIME, CommandResult, run_command
from .base import Tool, ToolError, UnknownOutcomeError
from .config import SandboxConfig
from .python.functions import as_tool


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    return [shell_tool(agent.confinement, runtime.secrets)]


def shell_tool(confinement: Confinement, secrets: Secrets) -> Tool:
    sandbox = confinement.sandbox
    timeout = (sandbox or SandboxConfig()).timeout
    contained = sandbox is not None and not sandbox.network

    async def shell(command: str) -> str:
        finished = await run_command(
            command, cwd=confinement.workspace, timeout=timeout, confinement=confinement, secrets=secrets
        )
        output = _output(finished)
        if finished.timed_out:
            cut_off = f"The command timed out after {spell_duration(timeout)} and was ended. Output so far:\n{output}"
            raise ToolError(cut_off) if contained else UnknownOutcomeError(cut_off)
        if finished.code:
            raise ToolError(f"Exit code {finished.code}.\n{output}")
        return output

    shell.__doc__ = _description(confinement, timeout)
    # The command's own timeout comes first, since it keeps the output.
    return as_tool(shell, effect="local" if contained else "unsafe", timeout=timeout + 2 * CLEAN_UP_TIME)


def _output(finished: CommandResult) -> str:
    return (
        "\n".join(filter(None, [finished.stdout, finished.stderr and f"[stderr]\n{finished.stderr}"])) or "[No output.]"
    )


def _description(confinement: Confinement, timeout: float) -> str:
    text = f"Run a shell command in the workspace, for up to {spell_duration(timeout)}. Background jobs end with it."
    return f"{text} {sandbox_rules(confinement)}".strip()
