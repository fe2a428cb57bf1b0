"""Frees what has not been used for a while."""

import contextlib
import threading
import time
from collections.abc import Callable


class IdleTimer:
    """Calls a function once `seconds` have passed since the last `touch`. It holds a thread only until then."""

    def __init__(self, seconds: float, on_idle: Callable[[], None]) -> None:
        self._seconds, self._on_idle = seconds, on_idle
        self._lock = threading.Lock()
        self._due: float | None = None

    def touch(self) -> None:
        with self._lock:
            if self._due is None:
                threading.Thread(target=self._wait, name="documents-idle", daemon=True).start()
            self._due = time.monotonic() + self._seconds

    def _wait(self) -> None:
        while True:
            with self._lock:
                left = (self._due or 0) - time.monotonic()
                if left <= 0:
                    self._due = None
                    break
            time.sleep(left)
        self._on_idle()


def return_freed_memory() -> None:
    """Give the system the memory that large files have passed through, which glibc would keep."""
    import ctypes

    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
