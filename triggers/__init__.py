"""Time, webhooks and files, turned into events."""
