"""The `after` trigger, which fires when a run of another agent is done."""
