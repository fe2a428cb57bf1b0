"""Read-only queries for reports and metrics."""
