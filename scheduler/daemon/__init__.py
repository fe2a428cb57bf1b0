"""The process that claims runs and works on them. Start at `main`."""
