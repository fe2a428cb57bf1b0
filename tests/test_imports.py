"""Imports go one way. Those inside functions and under `TYPE_CHECKING` count too."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "state": ["state"],
    "state.common": ["state.common"],
    "triggers": ["state", "triggers"],
    "agents": ["state", "agents"],
    "agents.documents": ["state.common", "agents.documents"],
    "agents.models": ["state", "agents.models"],
    "agents.sandbox.helper": ["agents.sandbox.helper", "state.common.globs"],
    "scheduler": ["state", "triggers", "agents", "scheduler"],
}
MAY_NOT_IMPORT = {
    "agents.memory": ["agents.loop"],
    "agents.prompt": ["agents.loop"],
    "agents.tools": ["agents.loop"],
    "scheduler.admin": ["scheduler.cli", "scheduler.web"],
    "scheduler.reports": ["scheduler.cli", "scheduler.web"],
}


def imports_of(part):
    """Yield each file of a part with the full name of each thing that it imports."""
    files = list(ROOT.joinpath(*part.split(".")).rglob("*.py"))
    assert files
    for file in files:
        package = ".".join(["wakeful", *file.parent.relative_to(ROOT).parts])
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((file, f"{module}.{alias.name}") for alias in node.names)


def is_within(name, parts):
    return any(f"{name}.".startswith(f"wakeful.{part}.") for part in parts)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_what_lies_below_it(part):
    own = [(file, name) for file, name in imports_of(part) if name.startswith("wakeful.")]
    assert [(file, name) for file, name in own if not is_within(name, MAY_IMPORT[part])] == []


@pytest.mark.parametrize("part", MAY_NOT_IMPORT)
def test_a_part_does_not_import_those_that_use_it(part):
    assert [(file, name) for file, name in imports_of(part) if is_within(name, MAY_NOT_IMPORT[part])] == []


def test_the_sandbox_helper_needs_no_installed_package():
    packages = {name.partition(".")[0] for _, name in imports_of("agents.sandbox.helper")}
    assert packages <= {"wakeful", *sys.stdlib_module_names}
