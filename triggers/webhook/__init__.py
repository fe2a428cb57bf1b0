"""The `webhook` trigger."""
