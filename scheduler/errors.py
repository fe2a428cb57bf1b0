"""Why a daemon cannot start. Each message is one line for the owner."""


class StartError(Exception):
    pass


class HomeBusyError(StartError):
    pass
