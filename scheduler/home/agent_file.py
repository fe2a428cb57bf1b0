"""Finds and parses agent files. Each is Markdown: YAML front matter, then the instructions."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, ValidationError

from ...agents.config import AgentConfig
from ...state.common.config_types import Many, Place
from ...state.common.text import front_matter
from ...state.outbox.config import NotifyConfig
from ...triggers.base import Expression
from ...triggers.registry import TriggerConfig
from .problems import ConfigurationError, Problem, error_at
from .validation import explain_errors
from .yaml_text import YamlDocument, parse_yaml

NAME = re.compile(r"\w[\w.-]{0,63}")
NAME_RULE = "an agent's name has up to 64 letters, digits, dots, hyphens and underscores"

_MAY_BE_BLANK = ("name", "description", "budget", "model_settings")
_FENCE = "-{3,}"
_PLAIN_DESCRIPTION = re.compile(r"^description: +([^\s\"'|>].*)", re.MULTILINE)
_MISTYPED_FENCE = re.compile(r"[-\u2013\u2014]+\s*|---.*|\+\+\+\s*|```ya?ml\s*")


class FrontMatter(AgentConfig):
    name: str = ""
    triggers: Many[TriggerConfig] = Field(default_factory=list)
    thread: Expression | None = None
    notify: Many[NotifyConfig] = Field(default_factory=list)


# Instructions may well begin with `name:`, so that key alone is no sign of front matter.
_KEY = rf"(?:name:.*\n)?(?:{'|'.join(key for key in FrontMatter.model_fields if key != 'name')}):"
# Finds front matter that has lost a `---` line. Its limits and approvals would otherwise be taken for instructions.
_STRAY_KEYS = re.compile(rf"\A{_KEY}|^---+[ \t]*\n(?:[ \t]*(?:#.*)?\n)*{_KEY}|^{_KEY}.*\n---+[ \t]*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class AgentFile:
    """A parsed agent file."""

    file: str
    """The file's path relative to the home."""
    source: str
    default_model: list[str]
    """The home's `model` setting when the file was parsed."""
    config: AgentConfig
    instructions: str
    triggers: list[TriggerConfig]
    thread: str | None
    own_threads: bool
    """Whether the file says `thread: null`, which gives each event a thread of its own."""
    notify: list[NotifyConfig]

    def problems_at(self, causes: list[tuple[Place, str]]) -> list[Problem]:
        """Turn places in the front matter, each with its cause, into problems with line numbers.

        The file is parsed again, because its table of lines would take more memory than the rest of the agent.
        """
        document, _ = _split_front_matter(self.source, self.file)
        return [Problem(self.file, document.line_of(place), cause) for place, cause in causes]


def find_agent_files(home: Path) -> tuple[dict[str, str], list[Problem]]:
    """Return each agent's file by name, and a problem for each misnamed file. Hidden and backup files are skipped."""
    try:
        entries = sorted(os.listdir(home / "agents"))
    except FileNotFoundError:
        return {}, []
    except OSError as error:
        raise error_at("agents", None, f"cannot be read: {error.strerror}") from None
    files: dict[str, str] = {}
    problems: list[Problem] = []
    for entry in entries:
        name, suffix = os.path.splitext(entry)
        file = f"agents/{entry}"
        if entry.startswith((".", "#", "~")) or entry.lower() == "readme.md":
            continue
        if entry.lower().endswith((".md.txt", ".markdown", ".yaml", ".yml")):
            problems.append(Problem(file, 1, "an agent's file is named NAME.md; rename it, or keep it elsewhere"))
        elif suffix.lower() != ".md":
            continue
        elif not NAME.fullmatch(name):
            problems.append(Problem(file, 1, f"{NAME_RULE}; rename the file"))
        elif name in files:
            problems.append(Problem(file, 1, f"{files[name]} already defines the agent {name!r}"))
        else:
            files[name] = file
    return files, problems


def parse_agent_file(source: str, file: str, default_model: list[str]) -> AgentFile:
    """Parse and validate the text of an agent file, or raise `ConfigurationError`."""
    document, instructions = _split_front_matter(source, file)
    data = {} if document.data is None else document.data
    if not isinstance(data, dict):
        raise error_at(file, document.line_of(()), "the front matter must be lines of `key: value`")
    data = {key: value for key, value in data.items() if value is not None or key not in _MAY_BE_BLANK}
    if (name := data.pop("name", None)) is not None and str(name) != Path(file).stem:
        cause = f"name: {name!r:.70} is not the file's name, {Path(file).stem!r}; change one, or leave the key out"
        raise error_at(file, document.line_of(("name",)), cause)
    try:
        front = FrontMatter.model_validate(data)
    except ValidationError as error:
        errors = explain_errors(error, FrontMatter, data)
        problems = [Problem(file, document.line_of(place), cause) for place, cause in errors]
        raise ConfigurationError(sorted(problems, key=lambda problem: problem.line or 0)) from None
    if not instructions and not any(trigger.prompt for trigger in front.triggers):
        last_line = source.rstrip().count("\n") + 1
        cause = "there are no instructions; write what the agent is to do, below any front matter"
        raise error_at(file, last_line, cause)
    values = {key: getattr(front, key) for key in AgentConfig.model_fields} | {"model": front.model or default_model}
    # `model` counts as set only where the file itself names one.
    fields_set = {key for key in data if key in values and (key != "model" or front.model)}
    config = AgentConfig.model_construct(fields_set, **values)
    own_threads = "thread" in data and front.thread is None
    return AgentFile(
        file, source, default_model, config, instructions, front.triggers, front.thread, own_threads, front.notify
    )


def _parse_keys(keys: str, file: str, first_line: int) -> YamlDocument:
    """Parse front matter. A description is prose, which published files seldom quote, even where YAML needs it."""
    try:
        return parse_yaml(keys, file, first_line)
    except ConfigurationError:
        quoted = _PLAIN_DESCRIPTION.sub(lambda found: "description: '{}'".format(found[1].replace("'", "''")), keys)
        return parse_yaml(quoted, file, first_line)


def _split_front_matter(source: str, file: str) -> tuple[YamlDocument, str]:
    if front := front_matter(source, _FENCE, _FENCE):
        return _parse_keys(front.keys, file, front.line), source[front.end :].strip()
    text = source.lstrip()
    line = source.count("\n", 0, len(source) - len(text)) + 1
    first_line = text.partition("\n")[0]
    if re.fullmatch(_FENCE, first_line.rstrip(" \t")):
        raise error_at(file, line, "the front matter that begins here is not closed by a line of just `---`")
    if _MISTYPED_FENCE.fullmatch(first_line):
        raise error_at(file, line, "the front matter must begin with a line of just `---`")
    if stray := _STRAY_KEYS.search(text):
        cause = "this looks like front matter, which must stand first in the file, between two lines of `---`"
        raise error_at(file, line + text.count("\n", 0, stray.start()), cause)
    return YamlDocument(), text.rstrip()
