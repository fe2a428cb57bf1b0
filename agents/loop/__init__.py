"""What a run does while it is awake. Start at `main`."""
