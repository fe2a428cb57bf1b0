"""Agents at work: the loop, budgets, tools, memory and models. The names here are for the authors of tools."""

from .tools.base import Context, ToolError, UnknownOutcomeError
from .tools.decorator import tool

__all__ = ["Context", "ToolError", "UnknownOutcomeError", "tool"]
