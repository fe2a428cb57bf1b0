"""Loads and checks a whole home. An agent whose file is broken keeps its last good definition."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ...agents.definition import Agent
from ...agents.memory.config import embeddings_problem
from ...agents.models.catalog import Catalog
from ...agents.validation import Checks, Finding, missing_secret
from ...state.common.secrets import Secrets
from ...state.outbox.config import NotifyConfig
from ...triggers.base import AgentTriggers
from ...triggers.registry import trigger_problems
from .agent_file import AgentFile, find_agent_files, parse_agent_file
from .problems import ConfigurationError, Problem
from .redaction import declared_in_agent
from .scripts import script_problems
from .settings import Settings, read_settings, setting_problem
from .text_files import read_text
from .tool_files import ToolFiles, read_tool_files


@dataclass(frozen=True, slots=True, eq=False)
class Definition:
    """One loaded agent: what runs, what triggers it, and the file that both came from."""

    agent: Agent
    triggers: AgentTriggers
    agent_file: AgentFile

    @property
    def notify(self) -> list[NotifyConfig]:
        return self.agent_file.notify

    @property
    def source(self) -> str:
        return self.agent_file.source


@dataclass(eq=False)
class Home:
    """Everything that was loaded from a home's folder. A reload makes a new one."""

    path: Path
    settings: Settings
    secrets: Secrets
    catalog: Catalog
    tools: ToolFiles
    problems: list[Problem] = field(default_factory=list)
    agents: dict[str, Definition] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """The first problem of each broken agent. Such an agent is also in `agents` if it has a last good definition."""

    def enabled_triggers(self) -> dict[str, AgentTriggers]:
        return {
            name: definition.triggers for name, definition in self.agents.items() if definition.agent.config.enabled
        }

    def unpriced_models(self) -> list[str]:
        """The models that enabled agents use and that have no known price."""
        configs = (definition.agent.config for definition in self.agents.values())
        used = {name for config in configs if config.enabled for name in config.model}
        used.update(filter(None, [self.settings.memory.paid_model]))
        return sorted(name for name in used if not self.catalog.info(name).priced)


def load_home(
    path: Path, *, previous: Home | None = None, last_good: Mapping[str, str] = {}, only: str | None = None
) -> Home:
    """Load a home. Unusable settings raise `ConfigurationError`; all other problems are listed in the result.

    `previous` is the home that this one replaces on a reload. `last_good` holds the text of each agent's file as it
    last loaded before a restart. With `only`, just that agent and the agents that it calls are loaded.
    """
    path = path.absolute()
    settings, secrets = read_settings(path, previous.secrets if previous else None)
    if previous and previous.settings == settings:
        settings, catalog = previous.settings, previous.catalog
    else:
        catalog = Catalog(settings.providers, settings.models, secrets, path)
    home = Home(path, settings, secrets, catalog, read_tool_files(path, previous.tools if previous else None))
    _HomeLoader(home, previous, last_good).load(only)
    return home


class Inspection(NamedTuple):
    agents: list[str]
    problems: list[Problem]
    unpriced: list[str]
    home: Home | None = None


def inspect_home(path: Path) -> Inspection:
    """Load a home to report its problems, including scripts that cannot start and model calls that cannot be made.

    `load_home` refuses no agent for those. Fixing a script would not cause a reload, and a run that is stopped keeps
    its event and can be resumed.
    """
    from ...agents.affordability import first_call_problems

    try:
        home = load_home(path)
    except ConfigurationError as error:
        return Inspection([], error.problems, [])
    found = list(home.problems)
    for definition in home.agents.values():
        if definition.agent.config.enabled:
            causes = list(first_call_problems(definition.agent, home.catalog, home.settings.budget))
            found += script_problems(home.path, definition.agent_file)
            found += definition.agent_file.problems_at(causes) if causes else []
    problems = sorted(found, key=lambda problem: (problem.file, problem.line or 0))
    return Inspection(list(home.agents), problems, home.unpriced_models(), home)


class _HomeLoader:
    """Fills a `Home` with its agents and problems, and reuses whatever has not changed since the previous load."""

    def __init__(self, home: Home, previous: Home | None, last_good: Mapping[str, str]) -> None:
        self._home, self._last_good = home, last_good
        self._previous_agents = previous.agents if previous else {}
        self._same_settings_and_tools = (
            previous is not None and previous.catalog is home.catalog and previous.tools is home.tools
        )
        self._files, self._naming_problems = find_agent_files(home.path)
        self._read_cached = cache(self._read)
        self._setting_problem = cache(partial(setting_problem, home.path))

    def load(self, only: str | None) -> None:
        home, settings = self._home, self._home.settings
        self._workspaces = self._find_outside_workspaces(parse_all=only is None)
        self._checks = Checks(home.path, home.catalog, settings.budget, settings.mcp, self._files, self._workspaces)
        for finding in self._check_notify(settings.notify):
            home.problems.append(self._setting_problem(finding.place, finding.cause))
        if settings.memory.embeddings and (cause := embeddings_problem(settings.memory.embeddings, home.catalog)):
            home.problems.append(self._setting_problem(("memory", "embeddings"), cause))
        home.problems += home.tools.problems + (self._naming_problems if only is None else [])
        names = list(self._files) if only is None else [only]
        for name in names:
            if name in self._files and name not in home.agents and name not in home.broken:
                self._load_agent(name)
                if only is not None and name in home.agents:
                    names += home.agents[name].agent.config.called_agents
        home.problems = list(dict.fromkeys(home.problems))
        self._read_cached.cache_clear()

    def _load_agent(self, name: str) -> None:
        home, parsed = self._home, self._read_cached(name)
        if isinstance(parsed, AgentFile):
            definition = self._define(name, parsed)
            problems = self._locate(parsed, list(self._check(definition)))
            if not problems:
                home.agents[name] = definition
                return
        else:
            problems = parsed
        home.problems += problems
        home.broken[name] = str(problems[0])
        if last_good := self._last_good_file(name):
            for variable in declared_in_agent(last_good.source):
                home.secrets.declare(variable, home.secrets.find(variable) or "")
            definition = self._define(name, last_good)
            if not any(finding.fatal for finding in self._check(definition)):
                home.agents[name] = definition

    def _read(self, name: str) -> AgentFile | list[Problem]:
        file, model = self._files[name], self._home.settings.model
        previous = self._previous_agents[name].agent_file if name in self._previous_agents else None
        try:
            source = read_text(self._home.path, file)
            if previous and (previous.source, previous.file, previous.default_model) == (source, file, model):
                return previous
            return parse_agent_file(source, file, model)
        except ConfigurationError as error:
            return error.problems

    def _last_good_file(self, name: str) -> AgentFile | None:
        """The last version of the agent's file that loaded, in this process or before a restart.

        It is parsed again if the home's default model has changed, unless the new default is missing or unusable.
        """
        model, previous = self._home.settings.model, self._previous_agents.get(name)
        if previous and (
            model in (previous.agent_file.default_model, []) or any(map(self._home.catalog.problem, model))
        ):
            return previous.agent_file
        if source := previous.source if previous else self._last_good.get(name):
            with contextlib.suppress(ConfigurationError):
                return parse_agent_file(source, self._files[name], model)
        return None

    def _find_outside_workspaces(self, *, parse_all: bool) -> tuple[Path, ...]:
        """The workspaces outside `work/`. Each must be hidden from other agents, even if its own agent is not loaded.

        Without `parse_all`, files that do not mention `workspace` are skipped, which keeps loading one agent quick.
        """
        workspaces: set[Path] = set()
        for name, file in self._files.items():
            with contextlib.suppress(ConfigurationError):
                if not parse_all and "workspace" not in read_text(self._home.path, file):
                    continue
            parsed = self._read_cached(name)
            agent_file = parsed if isinstance(parsed, AgentFile) else self._last_good_file(name)
            if agent_file and agent_file.config.workspace:
                workspaces.add(Agent(name, agent_file.config, "", self._home.path).workspace)
        work = self._home.path / "work"
        return tuple(sorted(path for path in workspaces if not Path(os.path.normpath(path)).is_relative_to(work)))

    def _define(self, name: str, agent_file: AgentFile) -> Definition:
        """Build the agent's definition, or return the previous one if nothing that it depends on has changed."""
        home, previous = self._home, self._previous_agents.get(name)
        if (
            previous
            and previous.agent_file is agent_file
            and previous.agent.other_workspaces == self._workspaces
            and self._same_settings_and_tools
        ):
            return previous
        agent = Agent(name, agent_file.config, agent_file.instructions, home.path, home.tools.tools, self._workspaces)
        keeps_history = agent_file.config.history == "keep"
        zone = home.settings.zone
        triggers = AgentTriggers(
            name, agent_file.triggers, agent_file.thread, agent_file.own_threads, agent.workspace, zone, keeps_history
        )
        return Definition(agent, triggers, agent_file)

    def _check(self, definition: Definition) -> Iterator[Finding]:
        if not definition.agent.config.enabled:
            return
        yield from self._checks.agent(definition.agent)
        triggers = definition.triggers.triggers
        for place, cause in trigger_problems(triggers, self._home.secrets):
            yield Finding(("triggers", *place), cause)
        for index, trigger in enumerate(triggers):
            yield from self._checks.command(("triggers", index, "when"), trigger.when)
            yield from self._check_notify(trigger.notify or [], "triggers", index)
            for place, name in trigger.referenced_agents():
                yield from self._checks.reference(("triggers", index, *place), name)
        yield from self._check_notify(definition.notify)

    def _check_notify(self, notify: list[NotifyConfig], *within: str | int) -> Iterator[Finding]:
        for index, entry in enumerate(notify):
            for key in ("url_env", "secret_env"):
                yield from missing_secret(self._home.secrets, (*within, "notify", index, key), getattr(entry, key))

    def _locate(self, agent_file: AgentFile, findings: list[Finding]) -> list[Problem]:
        """Give each finding its file and line, either in the agent's file or in the settings."""
        in_file = [(finding.place, finding.cause) for finding in findings if not finding.in_settings]
        in_settings = [
            self._setting_problem(finding.place, finding.cause) for finding in findings if finding.in_settings
        ]
        return (agent_file.problems_at(in_file) if in_file else []) + in_settings
