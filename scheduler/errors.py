"""The errors that keep a daemon from starting."""


class StartError(Exception):
    """The daemon cannot start. The message is one line for the owner."""


class HomeBusyError(StartError):
    """Another process holds the home's lock."""
