"""The tools `use_skill` and `save_skill`. The model reads their docstrings as the tools' descriptions."""

import hashlib
import itertools
import re
import stat
from collections.abc import Awaitable, Callable
from dataclasses import replace

import yaml

from ...state.common.blocking import in_thread
from ...state.rows import RunRow
from ..definition import Agent
from ..documents.types import DocumentError, Options
from ..sandbox.paths import real_path
from ..tools.base import Context, Tool, ToolError
from ..tools.files.access import Workspace, open_file, walk
from ..tools.files.read import View, read_page
from ..tools.files.replaced import replace_and_keep
from ..tools.python.functions import as_tool
from .skill_format import MAX_DESCRIPTION
from .skills import MAX_SKILL, Skill, Skills, read_skill

MAX_FILES_LISTED = 40


def use_skill_tool(skills: Skills, search_skills: Callable[[RunRow, str], Awaitable[str]]) -> Tool:
    async def use_skill(ctx: Context, name: str, file: str = "", offset: int = 1) -> str:
        """Read a skill's instructions, or one of its files."""
        skill = await in_thread(skills.find, name.strip()) or await in_thread(skills.find, _skill_name(name))
        if not skill:
            closest = await search_skills(ctx.harness.run, ctx.harness.scrub(name))
            hint = f"The closest:\n{closest}" if closest else "See the list."
            raise ToolError(f"There is no skill {name!r}. {hint}")
        try:
            if file:
                return await in_thread(_file_page, ctx, skill, file, max(offset, 1))
            return await in_thread(_instructions, skill)
        except OSError as error:
            raise ToolError(f"{file or name} cannot be read: {error.strerror}.") from None

    return as_tool(use_skill, effect="read", group="skills")


def save_skill_tool(agent: Agent) -> Tool:
    async def save_skill(ctx: Context, name: str, description: str, instructions: str) -> str:
        """Save a reusable procedure for later runs. description: when to use it."""
        name, description = _skill_name(ctx.harness.scrub(name)), " ".join(ctx.harness.scrub(description).split())
        if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name) or len(name) > 64:
            raise ToolError("A skill's name has up to 64 lower-case letters, digits and hyphens, like `weekly-report`.")
        if name in agent.config.skills:
            raise ToolError(f"{name} is one of the owner's skills. Choose another name.")
        if not 0 < len(description) <= MAX_DESCRIPTION:
            raise ToolError(f"A description has 1 to {MAX_DESCRIPTION:,} characters.")
        keys = yaml.safe_dump({"name": name, "description": description}, sort_keys=False, allow_unicode=True)
        content = f"---\n{keys}---\n{ctx.harness.scrub(instructions).strip()}\n".encode()
        if len(content) > MAX_SKILL:
            raise ToolError("A skill has at most 1 MB.")
        workspace = Workspace(replace(agent.confinement, protect=tuple(agent.config.protect)))
        path = f"skills/{name}/SKILL.md"
        resolved = await in_thread(workspace.to_write, path)
        if resolved != workspace.root / path:
            raise ToolError(f"{path} leads through a link. Remove the link first.")
        await ctx.harness.announce_write(workspace.as_configured(resolved), hashlib.sha256(content).hexdigest())
        try:
            _, notice = await replace_and_keep(ctx, agent.home, resolved, content, None)
        except OSError as error:
            raise ToolError(f"{path} cannot be written: {error.strerror}.") from None
        return f"Skill saved as {path}.{notice}"

    return as_tool(save_skill, effect="idempotent", approve=True)


def _skill_name(words: str) -> str:
    return re.sub(r"[\s_]+", "-", words.strip().lower())


def _instructions(skill: Skill) -> str:
    _, body = read_skill(skill.file)
    entries = walk(skill.folder, frozenset({".git", "node_modules", "__pycache__"}))
    others = (path for path, status in entries if stat.S_ISREG(status.st_mode) and path != skill.file)
    files = ", ".join(str(path.relative_to(skill.folder)) for path in itertools.islice(others, MAX_FILES_LISTED))
    return f"{body}\n\n[Its files, in {skill.folder}: {files}]" if files else body


def _file_page(ctx: Context, skill: Skill, file: str, offset: int) -> str:
    if "\0" in file or not (resolved := real_path(skill.folder / file)).is_relative_to(skill.folder):
        raise ToolError(f"{file!r} is not a file of the skill {skill.name}.")
    try:
        with open_file(resolved) as opened:
            # A skill's HTML is a template or an example, so it is given as it stands.
            return read_page(opened, file, View(offset, 0, 0, Options(), None), ctx.harness, is_code=True).text
    except DocumentError as error:
        raise ToolError(f"{file} cannot be read. {error}") from None
