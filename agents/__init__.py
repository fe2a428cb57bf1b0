"""Agents at work: the loop, budgets, tools, memory and models."""
