"""Running code that may block or hang away from the daemon's event loop.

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

IDLE_THREAD_LIFE = 10.0
STALLED_AFTER = 0.1

_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_idle_threads = threading.Semaphore(0)


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    variables = contextvars.copy_context()

    def job() -> None:
        result = failure = None
        try:
            result = variables.run(function, *args, **kwargs)
        except BaseException as error:
            failure = error
        _idle_threads.release()
        _deliver(answer, result, failure)

    if not _idle_threads.acquire(blocking=False):
        threading.Thread(target=_work, name="wakeful-tool", daemon=True).start()
    _jobs.put(job)
    return await answer


def _work() -> None:
    while True:
        try:
            _jobs.get(timeout=IDLE_THREAD_LIFE)()
        except queue.Empty:
            if _idle_threads.acquire(blocking=False):
                return


def _deliver(answer: asyncio.Future[Any], result: Any, failure: BaseException | None) -> None:
    def settle() -> None:
        if answer.done():
            return
        if failure is None:
            answer.set_result(result)
        elif isinstance(failure, Exception) and not isinstance(failure, StopIteration):
            answer.set_exception(failure)
        else:  # SystemExit and its like would end the daemon.
            answer.set_exception(RuntimeError(f"the tool raised {failure!r}"))

    with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
        answer.get_loop().call_soon_threadsafe(settle)


class SideLoops:
    """Event loops for coroutines that may block by mistake.

    Calls share the first loop, so that a module's clients and locks keep working. Only while that one is stuck do
    new calls go to a spare.
    """

    def __init__(self) -> None:
        self._loops: list[asyncio.AbstractEventLoop] = []
        self._stalled: set[asyncio.AbstractEventLoop] = set()

    async def run(self, start: Callable[[], Awaitable[T]]) -> T:
        caller = asyncio.get_running_loop()
        answer: asyncio.Future[T] = caller.create_future()
        claim = threading.Lock()  # Taken by the one loop that starts the call, or by a caller who gave up.
        tasks: list[asyncio.Task[None]] = []

        async def call() -> None:
            if not claim.acquire(blocking=False):
                return
            try:
                _deliver(answer, await start(), None)
            except BaseException as error:
                _deliver(answer, None, error)

        def begin(loop: asyncio.AbstractEventLoop) -> None:
            tasks.append(loop.create_task(call()))

        def offer(passed_over: asyncio.AbstractEventLoop | None = None) -> None:
            nonlocal patience
            if claim.locked():
                return
            if passed_over:
                self._stalled.add(passed_over)
                passed_over.call_soon_threadsafe(self._stalled.discard, passed_over)
            loop = self._free_loop()
            loop.call_soon_threadsafe(begin, loop)
            patience = caller.call_later(STALLED_AFTER, offer, loop)

        patience: asyncio.TimerHandle | None = None
        offer()
        try:
            return await answer
        except asyncio.CancelledError:
            claim.acquire(blocking=False)
            for task in tasks:
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
        finally:
            if patience:
                patience.cancel()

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
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # From a task that a tool started.
            loop.run_forever()
