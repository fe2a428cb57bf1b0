"""The `files` tools, which read and write a workspace."""
