"""Child processes that serve embedded models. Each starts on demand, restarts after a crash and stops when idle."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from secrets import token_urlsafe

from ....state.common.secrets import Secrets
from ....state.types import FaultKind
from ..messages import ModelFaultError

IDLE_SECONDS = 600


def cache_folder(secrets: Secrets) -> Path:
    if chosen := secrets.find("WAKEFUL_MODEL_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(secrets.find("XDG_CACHE_HOME") or Path.home() / ".cache") / "wakeful" / "models"


class EmbeddedServer:
    def __init__(self, model: str, context: int, idle_seconds: float = IDLE_SECONDS) -> None:
        self.key = token_urlsafe(24)
        self.process: asyncio.subprocess.Process | None = None
        self._options = {"model": model, "context": context, "key": self.key}
        self._idle_seconds = idle_seconds
        self._starting: asyncio.Task[str] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._busy = asyncio.Lock()

    async def url(self, secrets: Secrets) -> str:
        if self._starting is None or (self._starting.done() and not self._is_running()):
            self._starting = asyncio.create_task(self._start(secrets))
            # Retrieve the exception, in case every caller that waited for it was cancelled.
            self._starting.add_done_callback(lambda task: task.cancelled() or task.exception())
        # One cancelled run does not end the download that others wait for.
        return await asyncio.shield(self._starting)

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Hold the server, which answers one call at a time. Waiting here is not part of a call's timeout."""
        async with self._busy:
            try:
                yield
            finally:
                self._restart_idle_timer()

    async def close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        if process := self._stop():
            await process.wait()

    def _is_running(self) -> bool:
        return self.process is not None and self.process.returncode is None

    async def _start(self, secrets: Secrets) -> str:
        self._stop()
        token = {"HF_TOKEN": value} if (value := secrets.find("HF_TOKEN")) else {}
        try:
            self.process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.child"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={**os.environ, **token, "HF_HUB_DISABLE_TELEMETRY": "1"},
                # Ctrl-C is for the daemon, which first lets calls in flight end.
                start_new_session=True,
            )
        except OSError as error:
            raise ModelFaultError(FaultKind.TRANSIENT, f"the embedded model did not start: {error}") from error
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(self._options | {"cache": str(cache_folder(secrets))}).encode() + b"\n")
        line = await process.stdout.readline()
        answer = json.loads(line) if line else {"error": f"its process ended with status {await process.wait()}"}
        if "error" in answer:
            await process.wait()
            message = secrets.scrub(f"the embedded model did not start: {answer['error']}")
            raise ModelFaultError(FaultKind.TRANSIENT if answer.get("transient") else FaultKind.REJECTED, message)
        self._restart_idle_timer()
        return answer["url"]

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(self._idle_seconds, self._stop_if_idle)

    def _stop_if_idle(self) -> None:
        if not self._busy.locked() and self._starting and self._starting.done():
            self._stop()

    def _stop(self) -> asyncio.subprocess.Process | None:
        process, self.process = self.process, None
        if process and process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
        return process
