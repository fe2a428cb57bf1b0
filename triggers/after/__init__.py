"""The `after` trigger."""
