"""A whole home, read and checked. What breaks keeps its last good definition."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...agents.definition import Agent
from ...agents.memory.config import embeddings_problem
from ...agents.models.catalog import Catalog
from ...agents.validation import Checks, Finding, missing_secret
from ...state.common.secrets import Secrets
from ...triggers.after.config import AfterTrigger
from ...triggers.base import AgentTriggers
from ...triggers.registry import trigger_problems
from ..notify.config import NotifyConfig
from .agent_file import AgentFile, find_agent_files, parse_agent_file
from .problems import ConfigurationError, Problem
from .reading import read_text
from .scripts import script_problems
from .settings import Settings, read_settings, setting_problem
from .tool_files import ToolFiles, read_tool_files


@dataclass(frozen=True, slots=True, eq=False)
class Definition:
    agent: Agent
    triggers: AgentTriggers
    written: AgentFile

    @property
    def notify(self) -> list[NotifyConfig]:
        return self.written.notify

    @property
    def source(self) -> str:
        return self.written.source


@dataclass(eq=False)
class Home:
    path: Path
    settings: Settings
    secrets: Secrets
    catalog: Catalog
    tools: ToolFiles
    problems: list[Problem] = field(default_factory=list)
    agents: dict[str, Definition] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """Each agent whose file has a problem, with the first. It is in `agents` too if an earlier definition stands."""

    def unpriced_models(self) -> list[str]:
        configs = (definition.agent.config for definition in self.agents.values())
        used = {name for config in configs if config.enabled for name in config.model}
        return sorted(name for name in used if not self.catalog.info(name).priced)


def load_home(
    path: Path, *, previous: Home | None = None, last_good: Mapping[str, str] = {}, only: str | None = None
) -> Home:
    """Raises `ConfigurationError` when the settings are unusable; other problems are listed in the result.

    `last_good` has agents' sources from before a restart. `only` loads one agent and those that it calls.
    """
    path = path.absolute()
    settings, secrets = read_settings(path, previous.secrets if previous else None)
    if previous and previous.settings == settings:
        settings, catalog = previous.settings, previous.catalog
    else:
        catalog = Catalog(settings.providers, settings.models, secrets, path)
    home = Home(path, settings, secrets, catalog, read_tool_files(path, previous.tools if previous else None))
    _Loading(home, previous, last_good).run(only)
    return home


class Inspection(NamedTuple):
    agents: list[str]
    problems: list[Problem]
    unpriced: list[str]


def inspect_home(path: Path) -> Inspection:
    """Also names faulty scripts. These bar no agent from loading, as nothing would reload it once they are mended."""
    try:
        home = load_home(path)
    except ConfigurationError as error:
        return Inspection([], error.problems, [])
    enabled = (one.written for one in home.agents.values() if one.agent.config.enabled)
    scripts = [problem for written in enabled for problem in script_problems(home.path, written)]
    problems = sorted(home.problems + scripts, key=lambda problem: (problem.file, problem.line or 0))
    return Inspection(list(home.agents), problems, home.unpriced_models())


class _Loading:
    def __init__(self, home: Home, previous: Home | None, last_good: Mapping[str, str]) -> None:
        self._home, self._last_good = home, last_good
        self._before = previous.agents if previous else {}
        self._same_ground = previous is not None and previous.catalog is home.catalog and previous.tools is home.tools
        self._files, self._misnamed = find_agent_files(home.path)
        self._read = cache(self._read_file)
        self._in_settings = cache(lambda place, cause: setting_problem(home.path, place, cause))

    def run(self, only: str | None) -> None:
        home, settings = self._home, self._home.settings
        self._workspaces = self._find_workspaces(lazily=only is not None)
        self._checks = Checks(home.path, home.catalog, settings.budget, settings.mcp, self._files, self._workspaces)
        home.problems += [self._in_settings(found.place, found.cause) for found in self._notices(settings.notify)]
        if settings.memory.embeddings and (cause := embeddings_problem(settings.memory.embeddings, home.catalog)):
            home.problems.append(self._in_settings(("memory", "embeddings"), cause))
        home.problems += home.tools.problems + (self._misnamed if only is None else [])
        waiting = list(self._files) if only is None else [only]
        for name in waiting:
            if name in self._files and name not in home.agents and name not in home.broken:
                self._load(name)
                if only is not None and name in home.agents:
                    waiting += home.agents[name].agent.config.called_agents
        home.problems = list(dict.fromkeys(home.problems))
        self._read.cache_clear()

    def _load(self, name: str) -> None:
        home, written = self._home, self._read(name)
        if isinstance(written, AgentFile):
            definition = self._define(name, written)
            problems = self._locate(written, list(self._findings(definition)))
            if not problems:
                home.agents[name] = definition
                return
        else:
            problems = written
        home.problems += problems
        home.broken[name] = str(problems[0])
        if earlier := self._earlier(name):
            definition = self._define(name, earlier)
            if not any(found.fatal for found in self._findings(definition)):
                home.agents[name] = definition

    def _read_file(self, name: str) -> AgentFile | list[Problem]:
        file, model = self._files[name], self._home.settings.model
        before = self._before[name].written if name in self._before else None
        try:
            source = read_text(self._home.path, file)
            if before and (before.source, before.file, before.default_model) == (source, file, model):
                return before
            return parse_agent_file(source, file, model)
        except ConfigurationError as error:
            return error.problems

    def _earlier(self, name: str) -> AgentFile | None:
        model, before = self._home.settings.model, self._before.get(name)
        if before and (model in (before.written.default_model, []) or any(map(self._home.catalog.problem, model))):
            return before.written
        if source := before.source if before else self._last_good.get(name):
            with contextlib.suppress(ConfigurationError):
                return parse_agent_file(source, self._files[name], model)
        return None

    def _find_workspaces(self, *, lazily: bool) -> tuple[Path, ...]:
        """Those outside `work/`, which must be hidden from other agents even when these are not loaded."""
        found: set[Path] = set()
        for name, file in self._files.items():
            with contextlib.suppress(ConfigurationError):
                if lazily and "workspace" not in read_text(self._home.path, file):
                    continue
            written = self._read(name)
            written = written if isinstance(written, AgentFile) else self._earlier(name)
            if written and written.config.workspace:
                found.add(Agent(name, written.config, "", self._home.path).workspace)
        work = self._home.path / "work"
        return tuple(sorted(path for path in found if not Path(os.path.normpath(path)).is_relative_to(work)))

    def _define(self, name: str, written: AgentFile) -> Definition:
        home, before = self._home, self._before.get(name)
        unchanged = self._same_ground and before and before.agent.other_workspaces == self._workspaces
        if before and unchanged and before.written is written:
            return before
        agent = Agent(name, written.config, written.instructions, home.path, home.tools.tools, self._workspaces)
        keeps_history = written.config.history == "keep"
        zone = home.settings.zone
        triggers = AgentTriggers(
            name, written.triggers, written.thread, written.own_threads, agent.workspace, zone, keeps_history
        )
        return Definition(agent, triggers, written)

    def _findings(self, definition: Definition) -> Iterator[Finding]:
        if not definition.agent.config.enabled:
            return
        yield from self._checks.agent(definition.agent)
        triggers = definition.triggers.triggers
        for place, cause in trigger_problems(triggers, self._home.secrets):
            yield Finding(("triggers", *place), cause)
        for index, trigger in enumerate(triggers):
            yield from self._checks.command(("triggers", index, "when"), trigger.when)
            if isinstance(trigger, AfterTrigger):
                yield from self._checks.reference(("triggers", index, "after"), trigger.after)
        yield from self._notices(definition.notify)

    def _notices(self, notify: list[NotifyConfig]) -> Iterator[Finding]:
        for index, entry in enumerate(notify):
            for key in ("url_env", "secret_env"):
                yield from missing_secret(self._home.secrets, ("notify", index, key), getattr(entry, key))

    def _locate(self, written: AgentFile, findings: list[Finding]) -> list[Problem]:
        own = [(found.place, found.cause) for found in findings if not found.in_settings]
        shared = [self._in_settings(found.place, found.cause) for found in findings if found.in_settings]
        return (written.problems(own) if own else []) + shared
