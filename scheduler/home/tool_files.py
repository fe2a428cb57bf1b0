"""Imports the Python tools in a home's `tools/` folder, and imports them again only when a file has changed."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...agents.tools.base import Tool
from ...agents.tools.python.functions import load_tools
from .fingerprints import Fingerprints, fingerprint_files
from .problems import Problem


@dataclass(frozen=True, slots=True)
class ToolFiles:
    fingerprints: Fingerprints
    tools: dict[str, Tool]
    problems: list[Problem]


def read_tool_files(home: Path, previous: ToolFiles | None) -> ToolFiles:
    """Load the home's tools. While any file is broken or empty, as it is during a save, the previous tools are kept."""
    files = {path: info for path, info in fingerprint_files(home / "tools").items() if path.endswith(".py")}
    if previous and previous.fingerprints == files:
        return previous
    tools, failures = load_tools(home / "tools") if files else ({}, [])
    has_empty_file = any(not info.size and "__init__" not in path for path, info in files.items())
    if previous and (failures or has_empty_file):
        tools = previous.tools | tools
    problems = [Problem(os.path.relpath(path, home), line, cause) for path, line, cause in failures]
    return ToolFiles(files, tools, problems)
