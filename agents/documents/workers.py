"""The daemon's side of the worker processes: it starts them on need, limits their time and ends them when idle."""

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from .cache import Converted
from .idle import IdleTimer, return_freed_memory
from .limits import MB, PROCESSOR_SECONDS, WALL_SECONDS, WORKER_MEMORY
from .messages import Reply, Request, receive, send
from .types import DocumentError

# Empty modules stand in for the outer packages, whose `__init__.py` files would import much of the daemon.
_BOOT = """\
import sys
for name in ("", ".agents"):
    package = sys.modules["wakeful" + name] = type(sys)("wakeful" + name)
    package.__path__ = [sys.argv[1] + name.replace(".", "/")]
sys.path.append(sys.argv[2])
from wakeful.agents.documents.worker import main
main(int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5]))"""
# Each further thread or arena reserves address space, which is what the cap on memory counts.
_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1", "TOKIO_WORKER_THREADS": "1", "RAYON_NUM_THREADS": "2", "LC_ALL": "C.UTF-8"}
_BUSY = "Reading this file took too long, or too many large files are being read. Try again later."


class _Worker:
    """One process, which converts one file at a time."""

    def __init__(self, memory: int, processor_seconds: float) -> None:
        libraries = find_spec("anydoc")
        folders = [
            Path(__file__).parents[2],
            Path(libraries.origin).parents[1] if libraries and libraries.origin else "/",
        ]
        self.connection, theirs = socket.socketpair()
        self._lifeline, their_lifeline = socket.socketpair()
        arguments = [*folders, their_lifeline.fileno(), memory, processor_seconds]
        with theirs, their_lifeline:
            # -I keeps the working folder and the environment, which an agent may control, from supplying modules.
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-c", _BOOT, *map(str, arguments)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[their_lifeline.fileno()],
                cwd="/",
                env=_ENVIRONMENT | {key: os.environ[key] for key in ["LD_LIBRARY_PATH"] if key in os.environ},
                process_group=0,  # A session of its own would get a full share of the processor, however nice it is.
            )

    def end(self) -> int:
        """End the process, and return its exit status."""
        self.process.kill()
        status = self.process.wait()
        self.connection.close()
        self._lifeline.close()
        return status


class Workers:
    """Converts files in two lanes, so that slow files cannot hold up quick ones.

    Every conversion begins in the quick lane. After `quick_seconds` it moves to the slow lane, or, if that is full, is
    ended and begins again when there is room.
    """

    def __init__(
        self,
        *,
        quick: int = 3,
        slow: int = 2,
        quick_seconds: float = 2.0,
        wall_seconds: float = WALL_SECONDS,
        processor_seconds: float = PROCESSOR_SECONDS,
        memory: int = WORKER_MEMORY,
        idle_seconds: float = 10.0,
    ) -> None:
        self._quick, self._slow = threading.Semaphore(quick), threading.Semaphore(slow)
        self._quick_seconds, self._wall_seconds = quick_seconds, wall_seconds
        self._processor_seconds, self._memory = processor_seconds, memory
        self._lock = threading.Lock()
        self._resting: list[_Worker] = []
        self._idle = IdleTimer(idle_seconds, self._rest)

    def convert(self, request: Request, load: Callable[[], memoryview]) -> Converted:
        """Convert what `load` returns. An error that would recur is in the reply; one that may pass is raised."""
        deadline = time.monotonic() + self._wall_seconds
        with contextlib.ExitStack() as lane:
            lane.enter_context(_place(self._quick, deadline))

            def move_to_slow_lane() -> bool:
                lane.close()
                if moved := self._slow.acquire(blocking=False):
                    lane.callback(self._slow.release)
                return moved

            if converted := self._attempt(request, load, deadline, move_to_slow_lane):
                return converted
        with _place(self._slow, deadline):
            converted = self._attempt(request, load, deadline, lambda: True)
            assert converted
            return converted

    def end_resting(self) -> None:
        with self._lock:
            resting, self._resting = self._resting, []
        for worker in resting:
            worker.end()

    def _rest(self) -> None:
        self.end_resting()
        return_freed_memory()

    def _attempt(
        self, request: Request, load: Callable[[], memoryview], deadline: float, may_go_on: Callable[[], bool]
    ) -> Converted | None:
        """Convert in one worker. Return None if the conversion proves slow and may not go on."""
        data, worker = load(), self._take()
        last: Converted | None = None
        slow_from: float | None = time.monotonic() + self._quick_seconds
        try:
            worker.connection.settimeout(max(deadline - time.monotonic(), 0.001))
            send(worker.connection, request, [data])
            del data
            while last is None or last[0].provisional:
                if slow_from and not _answers_by(worker.connection, min(slow_from, deadline)):
                    slow_from = None
                    if not may_go_on():
                        return None
                worker.connection.settimeout(max(deadline - time.monotonic(), 0.001))
                fields, contents = receive(worker.connection)
                last = Reply(*fields), contents
        except TimeoutError:
            if last is None:
                raise DocumentError(_BUSY) from None
        except (EOFError, OSError):
            return last or self._cause_of_death(worker)
        finally:
            self._put_back(worker, reusable=last is not None and not (last[0].provisional or last[0].spent))
        return last

    def _cause_of_death(self, worker: _Worker) -> Converted:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(1)
        status = worker.end()
        if status == -signal.SIGPROF:
            error = f"This file is too complex: {self._processor_seconds:g} seconds were not enough to read it."
        elif status in (-signal.SIGABRT, -signal.SIGSEGV, -signal.SIGTRAP, -signal.SIGILL, -signal.SIGBUS):
            error = f"This file is damaged, or needs more than {self._memory // MB:,} MB of memory to read."
        else:
            raise DocumentError(f"The process that read this file ended with status {status}. Try again later.")
        return Reply(error=error), []

    def _take(self) -> _Worker:
        with self._lock:
            while self._resting:
                if (worker := self._resting.pop()).process.poll() is None:
                    return worker
                worker.end()
        try:
            return _Worker(self._memory, self._processor_seconds)
        except OSError as error:
            raise DocumentError(f"No process could be started to read this file: {error}.") from None

    def _put_back(self, worker: _Worker, *, reusable: bool) -> None:
        if reusable:
            with self._lock:
                self._resting.append(worker)
        else:
            worker.end()
        self._idle.touch()


@contextlib.contextmanager
def _place(lane: threading.Semaphore, deadline: float) -> Iterator[None]:
    if not lane.acquire(timeout=max(deadline - time.monotonic(), 0)):
        raise DocumentError(_BUSY)
    try:
        yield
    finally:
        lane.release()


def _answers_by(connection: socket.socket, moment: float) -> bool:
    connection.settimeout(max(moment - time.monotonic(), 0.001))
    try:
        connection.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        return False
    return True


WORKERS = Workers()
atexit.register(WORKERS.end_resting)
