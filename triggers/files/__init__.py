"""The `watch` trigger, which fires for new and changed files."""
