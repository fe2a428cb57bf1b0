"""Agent tests: the cases in a home's `tests/`, run through the real loop with no effect."""
