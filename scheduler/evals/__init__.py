"""Evals: the cases in a home's `tests/`, which go through the real agent loop with no side effects."""
