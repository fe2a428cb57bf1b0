"""Runs `wakeful` in processes of their own, each forked from a parent that has only imported the libraries."""

import asyncio
import contextlib
import multiprocessing
import os
import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Self

import aiohttp

from support.postgres import free_port

from . import warm

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([warm.__name__])


async def type_command(home: Path, line: str) -> int:
    """Run a line such as `wakeful approve RUN`, and return its exit code. Its output goes to `commands.log`."""
    process = _FORKS.Process(target=warm.run_command, args=(home, shlex.split(line)[1:]))
    process.start()
    try:
        while process.exitcode is None:
            await asyncio.sleep(0.02)
        return process.exitcode
    finally:
        process.kill()


class Node:
    """A `wakeful serve` that can be killed and started again."""

    def __init__(self, home: Path, database: str | None = None, patch: Callable[[], None] | None = None) -> None:
        """`patch` runs in the new process, before the daemon starts."""
        self.home, self.database, self.patch = home, database, patch
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        self.process = _FORKS.Process(target=warm.run_daemon, args=(self.home, self.port, self.database, self.patch))
        self.process.start()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def send(self, number: signal.Signals) -> None:
        if self.process.pid and self.process.is_alive():
            os.kill(self.process.pid, number)

    def holds(self, node_name: str | None) -> bool:
        return f":{self.process.pid}:" in (node_name or "")

    async def readiness(self) -> int | None:
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{self.url}/readyz") as response:
                return response.status
        return None

    async def ready(self) -> None:
        async with asyncio.timeout(120):
            while await self.readiness() != 200:
                if not self.process.is_alive():
                    raise RuntimeError(f"the daemon ended by itself:\n{(self.home / 'serve.log').read_text()[-3000:]}")
                await asyncio.sleep(0.02)
