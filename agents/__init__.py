"""Agents at work: the loop, budgets, tools, memory and models."""

from .tools.base import Context, ToolError
from .tools.decorator import tool

__all__ = ["Context", "ToolError", "tool"]
