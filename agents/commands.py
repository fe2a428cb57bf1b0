"""The one way to run a command: `shell` and `verify` in the sandbox, the owner's `when` and `then` outside it."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..state.secrets import Secrets
from .sandbox import Confinement, Launch, prepare_launch
from .tools.base import ToolError
from .tools.threads import in_thread
from .warden.launch import under_warden

KEPT_BYTES = 512 * 1024
"""Of each stream's head, and again of its tail."""
LONGEST_COMMAND = 120_000
"""Linux takes no longer argument."""
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
CLEAN_UP_TIME = 5.0


@dataclass(frozen=True, slots=True)
class Finished:
    code: int | None
    """None after a timeout."""
    stdout: str
    stderr: str
    timed_out: bool


async def run_command(
    command: str,
    *,
    cwd: Path,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float,
    confinement: Confinement | None = None,
    secrets: Secrets | None = None,
) -> Finished:
    """Run it to its end or its timeout. No process that it started outlives the call, or the daemon.

    Without a confinement it gets the daemon's environment and `env`. With one it gets a bare environment, what
    `sandbox.env` names, and `env`. `secrets` supplies those variables, and keeps a cut from splitting a secret.
    """
    if "\0" in command:
        raise ToolError("A command cannot contain a NUL character.")
    if len(command.encode(errors="replace")) > LONGEST_COMMAND:
        raise ToolError(f"The command is over {LONGEST_COMMAND:,} bytes. Write it to a file and run that.")
    launch = await in_thread(prepare_launch, confinement, secrets) if confinement else Launch(dict(os.environ))
    with launch:
        transport, running = await asyncio.get_running_loop().subprocess_exec(
            _Running,
            # Bash reads ~/.bashrc when its input is a socket, which uvloop's pipes are.
            *under_warden([SHELL, *(["--norc"] if SHELL.endswith("bash") else []), "-c", command], launch.policy),
            cwd=cwd,
            env={**launch.env, **(env or {})},
            pass_fds=launch.descriptors,
            start_new_session=True,
        )
    try:
        feed = transport.get_pipe_transport(0)
        assert isinstance(feed, asyncio.WriteTransport)
        feed.write(stdin.encode(errors="replace"))
        feed.write_eof()
        await asyncio.wait([running.ended], timeout=timeout)
        timed_out = not running.ended.done()
    finally:
        with contextlib.closing(transport):
            if transport.get_returncode() is None:
                with contextlib.suppress(ProcessLookupError):
                    transport.terminate()
                await asyncio.wait([running.ended], timeout=CLEAN_UP_TIME)
    stdout, stderr = (running.streams[number].text(secrets) for number in (1, 2))
    return Finished(None if timed_out else transport.get_returncode(), stdout, stderr, timed_out)


class _HeadAndTail:
    # Dropped on both sides of a cut after scrubbing, so that no part of a secret is left there.
    MARGIN = 8192

    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - 2 * KEPT_BYTES) > 0:
            del self._kept[KEPT_BYTES : KEPT_BYTES + excess]
            self._dropped += excess

    def text(self, secrets: Secrets | None) -> str:
        if not self._dropped:
            return self._kept.decode(errors="replace")
        head, tail = (part.decode(errors="replace") for part in (self._kept[:KEPT_BYTES], self._kept[KEPT_BYTES:]))
        if secrets:
            head, tail = secrets.scrub(head), secrets.scrub(tail)
        left_out = self._dropped + 2 * self.MARGIN
        return f"{head[: -self.MARGIN]}\n[… about {left_out:,} bytes left out …]\n{tail[self.MARGIN :]}"


class _Running(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.streams = {1: _HeadAndTail(), 2: _HeadAndTail()}
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd].add(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set_result(None)
