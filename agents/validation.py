"""What can be known to be wrong with an agent before it runs."""

import os
import shlex
import stat
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..state.common.config_types import Place, did_you_mean
from ..state.common.secrets import MissingSecretError, Secrets
from ..state.common.text import decode, encode
from .config import DailyBudget
from .definition import Agent
from .loop.approvals import rule_problem
from .models.catalog import Catalog
from .models.settings import settings_problem
from .sandbox.helper.protection import entry_problem
from .sandbox.paths import command_problem, workspace_problem
from .sandbox.policy import sandbox_problem
from .tools.built_in import BUILT_IN_NAMES
from .tools.config import McpServerConfig, split_spec
from .tools.schema import schema_problem

NO_MODEL = (
    'no model is chosen; in wakeful.toml write model = "anthropic:claude-sonnet-5-6" (with its key in .env), '
    '"ollama:NAME", or "local:default" for a small free one; or set WAKEFUL_MODEL'
)


class Finding(NamedTuple):
    place: Place
    cause: str
    in_settings: bool = False
    """Whether the place is in wakeful.toml rather than in the agent's file."""
    fatal: bool = False
    """Whether running the agent would be unsafe or impossible, so that its last good definition must go too."""


class Checks:
    """The checks for one reading of a home. What many agents have in common is looked at once."""

    def __init__(
        self,
        home: Path,
        catalog: Catalog,
        budget: DailyBudget,
        servers: Mapping[str, McpServerConfig],
        agents: Collection[str],
        workspaces: Collection[Path],
    ) -> None:
        self._home, self._catalog, self._budget, self._servers, self._agents = home, catalog, budget, servers, agents
        self._model_problem = cache(catalog.problem)
        self._folder_problem = cache(lambda folder: workspace_problem(home, folder))
        self._command_problem = cache(lambda command: command_problem(command, home, workspaces))
        self._schema_problem = cache(lambda schema: schema_problem(decode(schema)))
        self._skill_problem = cache(lambda name: _skill_problem(home, name))
        self._unknown_agent = cache(lambda name: f"there is no agent {name!r}{did_you_mean(name, agents)}")

    def agent(self, agent: Agent) -> Iterator[Finding]:
        for check in (
            self._models,
            self._tools,
            self._approvals,
            self._access,
            self._finishing,
            self._skills_and_knowledge,
        ):
            yield from check(agent)

    def command(self, place: Place, command: str | None) -> Iterator[Finding]:
        """Yield the problems of a command that runs outside the sandbox."""
        if command and (cause := self._command_problem(command)):
            yield Finding(place, cause, fatal=True)

    def reference(self, place: Place, name: str) -> Iterator[Finding]:
        if name not in self._agents:
            yield Finding(place, self._unknown_agent(name))

    def _models(self, agent: Agent) -> Iterator[Finding]:
        config = agent.config
        inherited = "model" not in config.model_fields_set
        if not config.model:
            yield Finding(("model",), NO_MODEL, in_settings=True, fatal=True)
        for index, name in enumerate(config.model):
            if cause := self._model_problem(name):
                yield Finding(("model", index), cause, inherited, fatal=True)
                continue
            if cause := self._catalog.missing_key(name):
                yield Finding(("model", index), cause, inherited)
            if config.model_settings and (cause := settings_problem(config.model_settings, self._catalog.info(name))):
                yield Finding(("model_settings",), cause, fatal=True)
            for budget in (config.budget, self._budget):
                for key in sorted(budget.model_fields_set & {"usd", "daily_usd"}):
                    if not self._catalog.info(name).priced:
                        cause = (
                            f"budget.{key} cannot be kept, as {name} has no known price; give input_usd and "
                            f'output_usd under [models."{name}"] in wakeful.toml, or limit tokens instead'
                        )
                        yield Finding(("budget", key), cause, budget is self._budget, fatal=True)

    def _tools(self, agent: Agent) -> Iterator[Finding]:
        for index, entry in enumerate(agent.config.tools):
            place = ("tools", index)
            if entry.startswith("agent:"):
                yield from self.reference(place, entry.removeprefix("agent:"))
            elif entry.startswith("mcp:"):
                yield from self._server(place, split_spec(entry)[0])
            elif entry not in BUILT_IN_NAMES and entry not in agent.python_tools:
                known = [*BUILT_IN_NAMES, *agent.python_tools, *(f"mcp:{name}" for name in self._servers)]
                near = f"; did you mean 'agent:{entry}'?" if entry in self._agents else did_you_mean(entry, known)
                yield Finding(place, f"unknown tool {entry!r}{near}")
            elif entry == "http" and not agent.config.network:
                yield Finding(place, "`http` can reach nothing without `network`; list the hosts, as in [example.org]")

    def _server(self, place: Place, name: str) -> Iterator[Finding]:
        if not (server := self._servers.get(name)):
            yield Finding(place, f"there is no [mcp.{name}] in wakeful.toml{did_you_mean(name, self._servers)}")
            return
        if cause := self._command_problem(shlex.join(server.command)):
            yield Finding(("mcp", name, "command"), cause, in_settings=True, fatal=True)
        for variable in (
            server.token_env,
            server.oauth.client_secret_env,
            *server.env.values(),
            *server.headers_env.values(),
        ):
            yield from missing_secret(self._catalog.secrets, ("mcp", name), variable, in_settings=True)

    def _approvals(self, agent: Agent) -> Iterator[Finding]:
        for index, entry in enumerate(agent.config.approve or ()):
            if cause := rule_problem(entry, agent.config):
                yield Finding(("approve", index), cause)

    def _access(self, agent: Agent) -> Iterator[Finding]:
        config, workspace = agent.config, agent.workspace
        # What holds for a folder holds for the plain folders in it, which spares a search of the home for each.
        plain = workspace.name != ".." and _is_folder_or_absent(workspace)
        if (not plain or self._folder_problem(workspace.parent)) and (cause := self._folder_problem(workspace)):
            yield Finding(("workspace",), cause, fatal=True)
        for index, entry in enumerate(config.protect):
            if cause := entry_problem(entry, str(workspace)):
                yield Finding(("protect", index), cause)
            elif not config.workspace and entry.removeprefix("./").startswith(f"work/{agent.name}/"):
                yield Finding(("protect", index), f"{entry!r}: leave out work/{agent.name}/, which is the workspace")
        if config.runs_commands and (cause := sandbox_problem(agent.confinement)):
            yield Finding(("tools",) if "shell" in config.tools else ("verify",), cause, fatal=True)
        secrets = self._catalog.secrets
        for index, rule in enumerate(config.network):
            yield from missing_secret(secrets, ("network", index, "token_env"), rule.token_env)
        for index, variable in enumerate([] if config.sandbox == "none" else config.sandbox.env):
            if not secrets.find(variable):
                yield Finding(("sandbox", "env", index), str(MissingSecretError(variable)))

    def _finishing(self, agent: Agent) -> Iterator[Finding]:
        config = agent.config
        if config.stretch and config.stretch.steps >= config.budget.steps:
            cause = (
                f"a stretch of {config.stretch.steps} steps never leads to a rest, as the whole run stops at "
                f"{config.budget.steps}; raise budget.steps"
            )
            yield Finding(("stretch", "steps"), cause)
        if config.output is not None and (cause := self._schema_problem(encode(config.output))):
            yield Finding(("output",), f"output: {cause}")
        if config.critic == agent.name:
            yield Finding(("verify",), "an agent cannot be its own critic")
        elif config.critic is not None:
            yield from self.reference(("verify",), config.critic)
        yield from self.command(("then",), config.then)

    def _skills_and_knowledge(self, agent: Agent) -> Iterator[Finding]:
        for index, name in enumerate(agent.config.skills):
            if cause := self._skill_problem(name):
                yield Finding(("skills", index), cause)
        for index, name in enumerate(agent.config.knowledge):
            path = self._home / os.path.expanduser(name)
            # In a workspace, an agent may yet create it.
            if not os.path.exists(path) and not any(map(path.is_relative_to, (agent.workspace, self._home / "work"))):
                cause = f"knowledge: {path} does not exist{did_you_mean(path.name, _folders_in(path.parent))}"
                yield Finding(("knowledge", index), cause)


def missing_secret(
    secrets: Secrets, place: Place, variable: str | None, *, in_settings: bool = False
) -> Iterator[Finding]:
    if variable and not secrets.find(variable):
        yield Finding(place, str(MissingSecretError(variable)), in_settings)


def _is_folder_or_absent(path: Path) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return True


def _skill_problem(home: Path, name: str) -> str | None:
    from .memory.skills import skill_problem

    if not (problem := skill_problem(home, name)):
        return None
    path, cause = problem
    if os.path.isfile(path):
        return f"{os.path.relpath(path, home)}:1: {cause}"
    return cause + did_you_mean(name, _folders_in(home / "skills") - {name})


def _folders_in(folder: Path) -> set[str]:
    return set(next(os.walk(folder), ("", [], []))[1])
