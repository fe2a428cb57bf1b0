"""The `watch` trigger."""
