"""The small process that stands between the daemon and each command: it confines the command and ends its tree.

It starts once per command, so it imports only the standard library and its own modules.
"""
