"""The helper: a small process between the daemon and each command, which confines it and ends its process tree.

It starts once per command and without site-packages, so it imports only the standard library, its own modules and
`state.common.globs`.
"""
