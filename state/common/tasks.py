"""Background tasks: keeping them alive, and ending them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

PAUSE_AFTER_ERROR = 5.0
log = structlog.get_logger()


def keep_going(name: str, loop: Callable[[], Awaitable[None]], pause: float = PAUSE_AFTER_ERROR) -> asyncio.Task[None]:
    """Start an endless loop. Nobody awaits it, so when it raises, that is logged and it starts again."""

    async def run_forever() -> None:
        while True:
            try:
                await loop()
            except Exception:
                log.exception("a background task failed and starts again", part=name)
            await asyncio.sleep(pause)

    return asyncio.create_task(run_forever())


async def stop(*tasks: asyncio.Future[Any] | None) -> None:
    """Cancel the tasks, and wait until they have ended. None stands for a task that was never started."""
    started = [task for task in tasks if task]
    for task in started:
        task.cancel()
    await asyncio.gather(*started, return_exceptions=True)
