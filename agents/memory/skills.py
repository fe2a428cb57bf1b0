"""Skills in the Agent Skills format: a folder with a SKILL.md, whose front matter says when to use the skill."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...state.common.secrets import Secrets
from ...state.memory.collections import Chunk
from ..definition import Agent
from ..documents.encodings import as_text
from ..sandbox.paths import real_path
from ..tools.base import ToolError
from ..tools.files.access import open_file
from .knowledge import file_fingerprint
from .scopes import skills_collection
from .skill_format import parse_skill

MAX_SKILL = 2**20


class Skill(NamedTuple):
    name: str
    description: str
    folder: Path
    """Neither this path nor `file` contains a symbolic link."""
    file: Path
    fingerprint: str


class SkillProblem(NamedTuple):
    file: Path
    cause: str


def skill_problem(home: Path, name: str) -> SkillProblem | None:
    """Return why the home's skill of this name cannot be used, or None if it can."""
    file = skill_file(home / "skills" / name)
    if "/" in name or name.startswith("."):
        return SkillProblem(file, f"{name!r} is not the name of a folder in skills/")
    try:
        read_skill(real_path(file))
    except FileNotFoundError:
        return SkillProblem(file, f"there is no skill {name!r}: skills/{name}/SKILL.md is missing")
    except (OSError, ToolError) as error:
        return SkillProblem(file, str(error))
    return None


def skill_file(folder: Path) -> Path:
    usual = folder / "SKILL.md"
    return usual if os.path.exists(usual) else next(folder.glob("[sS][kK][iI][lL][lL].[mM][dD]"), usual)


def read_skill(path: Path) -> tuple[str, str]:
    """Return the description and the body of a SKILL.md."""
    with open_file(path) as file:
        stream = as_text(file)
        text = stream.read(MAX_SKILL + 1) if stream else ""
    if len(text) > MAX_SKILL:
        raise ToolError("SKILL.md is larger than 1 MB")
    description, body = parse_skill(text)
    if not description:
        raise ToolError("SKILL.md needs a `description` or instructions, as text")
    return description, body


def has_library(agent: Agent) -> bool:
    """Whether the agent can save skills of its own, which go into `skills/` of its workspace."""
    return "save_skill" in agent.config.tools


def has_skills(agent: Agent) -> bool:
    return bool(agent.config.skills) or has_library(agent)


class Skills:
    """An agent's skills as they are on disk now. It is also the `DocumentSource` that makes them searchable."""

    def __init__(self, agent: Agent, secrets: Secrets) -> None:
        self.collection = skills_collection(agent)
        self._agent = agent
        self._secrets = secrets

    def all(self) -> dict[str, Skill]:
        """Return the owner's skills and then the agent's own, by name. Broken skills are left out."""
        own = _entries(self._library) if has_library(self._agent) else []
        return {name: skill for name in (*self._agent.config.skills, *own) if (skill := self.find(name))}

    def find(self, name: str) -> Skill | None:
        if name in self._agent.config.skills:
            folder = real_path(self._agent.home / "skills" / name)
            file = real_path(skill_file(folder))
        elif has_library(self._agent) and re.fullmatch(r"\w[\w.-]{0,63}", name):
            # The path is not resolved, so that opening it fails if the agent has put a link there.
            folder = self._library / name
            file = skill_file(folder)
        else:
            return None
        try:
            fingerprint = file_fingerprint(file.lstat())
            return Skill(name, self._secrets.scrub(_description(file, fingerprint)), folder, file, fingerprint)
        except (OSError, ToolError):
            return None

    def scan(self) -> dict[str, str]:
        return {name: skill.fingerprint for name, skill in self.all().items()}

    def read(self, key: str) -> list[Chunk]:
        skill = self.find(key)
        return [Chunk.of(key, skill.description)] if skill else []

    @property
    def _library(self) -> Path:
        return real_path(self._agent.workspace) / "skills"


@lru_cache(maxsize=4096)
def _description(file: Path, fingerprint: str) -> str:
    """Read the description. `fingerprint` is only part of the cache key, so that a changed file is read again."""
    return read_skill(file)[0]


def _entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
