"""The home's Python tools, which were loaded with the agent's file."""

from ...definition import Agent
from ...runtime import Runtime
from ..base import Tool


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    return list(agent.python_tools.values())
