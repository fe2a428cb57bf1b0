"""`save_skill` and `use_skill`. `agents/memory/skill_tools.py` implements them."""

from ..definition import Agent
from ..runtime import Runtime
from .base import Tool


def make_tools(agent: Agent, runtime: Runtime) -> list[Tool]:
    return runtime.memory.skill_tools(agent)
