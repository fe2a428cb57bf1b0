"""Keeps a runaway command from taking the machine, and so the daemon, with it."""

import contextlib
import os
import resource

from .processes import descendants

CHECK_EVERY = 0.1
_NICENESS = 10
_SMALL_WRITE = 8 << 20


def give_way() -> None:
    """The daemon gets the processor first, and when memory runs out the kernel ends the command first."""
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


class Limits:
    def __init__(self, folders: list[str], tasks: int, spare_bytes: int, spare_share: float) -> None:
        self._most_tasks, self._tasks_before = tasks, _machine_tasks()
        self._floors: dict[str, float] = {}
        for folder in folders:
            disk = os.statvfs(folder)
            spare = min(spare_bytes, disk.f_blocks * disk.f_frsize * spare_share)
            # On a disk that is nearly full already, a command can still do small things, such as making room.
            self._floors[folder] = min(spare, _free(folder) - _SMALL_WRITE)

    def broken(self) -> str | None:
        # Listing the command's processes is slow, so the machine's count says when it is worth it.
        suspect = _machine_tasks() - self._tasks_before > self._most_tasks / 2
        if suspect and sum(process.threads for process in descendants(os.getpid())) > self._most_tasks:
            return f"it had over {self._most_tasks:,} processes and threads"
        with contextlib.suppress(OSError):
            if any(_free(folder) < floor for folder, floor in self._floors.items()):
                return "the disk is nearly full. Remove large files first"
        return None


def _free(folder: str) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def _machine_tasks() -> int:
    with open("/proc/loadavg") as load:
        return int(load.read().split()[3].partition("/")[2])
