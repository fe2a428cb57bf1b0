"""Keeps a runaway command from bringing down the machine, and with it the daemon."""

import contextlib
import os
import resource

from .processes import descendants

CHECK_INTERVAL = 0.1
_NICENESS = 10
_SMALL_WRITE = 8 << 20


def lower_priority() -> None:
    """Give the daemon the processor first, and make the kernel kill the command first when memory runs out."""
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


class Limits:
    def __init__(self, folders: list[str], tasks: int, spare_bytes: int, spare_share: float) -> None:
        self._max_tasks, self._tasks_before = tasks, _machine_tasks()
        self._min_free_bytes: dict[str, float] = {}
        for folder in folders:
            disk = os.statvfs(folder)
            spare = min(spare_bytes, disk.f_blocks * disk.f_frsize * spare_share)
            # On a disk that is nearly full already, a command can still do small things, such as removing files.
            self._min_free_bytes[folder] = min(spare, _free_bytes(folder) - _SMALL_WRITE)

    def violation(self) -> str | None:
        """Describe the limit that the command has passed, or return None."""
        # Listing the command's processes is slow, so it waits until the machine's own count has grown.
        worth_counting = _machine_tasks() - self._tasks_before > self._max_tasks / 2
        if worth_counting and sum(process.threads for process in descendants(os.getpid())) > self._max_tasks:
            return f"it had over {self._max_tasks:,} processes and threads"
        with contextlib.suppress(OSError):
            if any(_free_bytes(folder) < minimum for folder, minimum in self._min_free_bytes.items()):
                return "the disk is nearly full. Remove large files first"
        return None


def _free_bytes(folder: str) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def _machine_tasks() -> int:
    """Return the number of processes and threads on the whole machine."""
    with open("/proc/loadavg") as load:
        return int(load.read().split()[3].partition("/")[2])
