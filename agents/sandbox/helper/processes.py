"""Reads the process tree from `/proc`. Outside Linux it appears empty, so only a process group can be ended."""

import os
from collections import namedtuple

Process = namedtuple("Process", "pid parent group threads")  # Importing `typing` would slow every command.


def descendants(root: int) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit() and (process := _process(int(name))):
            children.setdefault(process.parent, []).append(process)
    found = children.pop(root, [])
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return found


def descends_from(root: int, pid: int) -> bool:
    while process := _process(pid):
        pid = process.parent
        if pid == root:
            return True
    return False


def _process(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return Process(pid, int(fields[1]), int(fields[2]), int(fields[17]))
    except (OSError, IndexError):
        return None
