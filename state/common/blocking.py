"""Runs code that may block or hang away from the daemon's event loop.

All threads are daemon threads and there is no cap on them, so a call that never returns holds up neither other
calls nor the end of the process.
"""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_THREAD_TIMEOUT = 10.0
STALLED_AFTER = 0.1

_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_idle_threads = threading.Semaphore(0)


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()

    def job() -> None:
        result = failure = None
        try:
            result = context.run(function, *args, **kwargs)
        except BaseException as error:
            failure = error
        _idle_threads.release()
        _deliver(future, result, failure)

    if not _idle_threads.acquire(blocking=False):
        threading.Thread(target=_work, name="wakeful-tool", daemon=True).start()
    _jobs.put(job)
    return await future


def _work() -> None:
    while True:
        try:
            _jobs.get(timeout=IDLE_THREAD_TIMEOUT)()
        except queue.Empty:
            if _idle_threads.acquire(blocking=False):
                return


def _deliver(future: asyncio.Future[Any], result: Any, failure: BaseException | None) -> None:
    """Set the future's result or exception, from any thread."""

    def settle() -> None:
        if future.done():
            return
        if failure is None:
            future.set_result(result)
        elif isinstance(failure, Exception) and not isinstance(failure, StopIteration):
            future.set_exception(failure)
        else:  # SystemExit and similar exceptions would end the daemon.
            future.set_exception(RuntimeError(f"the tool raised {failure!r}"))

    with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
        future.get_loop().call_soon_threadsafe(settle)


class SideLoops:
    """Event loops for coroutines that may block by mistake.

    Calls share the first loop, so that a module's clients and locks keep working. New calls go to a spare loop
    only while the first is blocked.
    """

    def __init__(self) -> None:
        self._loops: list[asyncio.AbstractEventLoop] = []
        self._stalled: set[asyncio.AbstractEventLoop] = set()

    async def run(self, start: Callable[[], Awaitable[T]]) -> T:
        caller = asyncio.get_running_loop()
        future: asyncio.Future[T] = caller.create_future()
        start_lock = threading.Lock()  # Taken by the one loop that starts the call, or by a caller who gave up.
        tasks: list[asyncio.Task[None]] = []

        async def call() -> None:
            if not start_lock.acquire(blocking=False):
                return
            try:
                _deliver(future, await start(), None)
            except BaseException as error:
                _deliver(future, None, error)

        def begin(loop: asyncio.AbstractEventLoop) -> None:
            tasks.append(loop.create_task(call()))

        def submit(stalled_loop: asyncio.AbstractEventLoop | None = None) -> None:
            nonlocal stall_timer
            if start_lock.locked():
                return
            if stalled_loop:
                self._stalled.add(stalled_loop)
                stalled_loop.call_soon_threadsafe(self._stalled.discard, stalled_loop)
            loop = self._free_loop()
            loop.call_soon_threadsafe(begin, loop)
            stall_timer = caller.call_later(STALLED_AFTER, submit, loop)

        stall_timer: asyncio.TimerHandle | None = None
        submit()
        try:
            return await future
        except asyncio.CancelledError:
            start_lock.acquire(blocking=False)
            for task in tasks:
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
        finally:
            if stall_timer:
                stall_timer.cancel()

    def _free_loop(self) -> asyncio.AbstractEventLoop:
        for loop in self._loops:
            if loop not in self._stalled:
                return loop
        loop = asyncio.new_event_loop()
        threading.Thread(target=_keep_running, args=(loop,), name="wakeful-tool-loop", daemon=True).start()
        self._loops.append(loop)
        return loop


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # A task that a tool started may raise these.
            loop.run_forever()
