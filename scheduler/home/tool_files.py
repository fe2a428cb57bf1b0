"""The home's Python tools, imported again only when a file has changed."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...agents.tools.base import Tool
from ...agents.tools.python.functions import load_tools
from .fingerprints import Stamps, stamps
from .problems import Problem


@dataclass(frozen=True, slots=True)
class ToolFiles:
    stamps: Stamps
    tools: dict[str, Tool]
    problems: list[Problem]


def read_tool_files(home: Path, previous: ToolFiles | None) -> ToolFiles:
    """While any file is broken or empty, as it is in the middle of being saved, no earlier tool is dropped."""
    now = {path: stamp for path, stamp in stamps(home / "tools").items() if path.endswith(".py")}
    if previous and previous.stamps == now:
        return previous
    tools, failures = load_tools(home / "tools") if now else ({}, [])
    if previous and (failures or any(not stamp.size and "__init__" not in path for path, stamp in now.items())):
        tools = previous.tools | tools
    return ToolFiles(now, tools, [Problem(os.path.relpath(path, home), line, cause) for path, line, cause in failures])
