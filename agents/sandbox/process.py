"""The one way to run a command: `shell` and `verify` in the sandbox, the owner's `when` and `then` outside it."""

import asyncio
import contextlib
import io
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO

from ...state.common.blocking import in_thread
from ...state.common.secrets import Secrets
from ..tools.base import ToolError
from .policy import Confinement, Launch, prepare_launch, sandbox_rules

KEPT_BYTES = 512 * 1024
"""How much is kept of the start of each output stream, and again of its end."""
MAX_COMMAND = 120_000
"""The longest command in bytes. Linux takes no longer argument."""
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
CLEAN_UP_TIME = 5.0
MAX_OUTPUT = 1 << 30
"""The most bytes that a command may write to one stream before it is taken to be in a loop, and ended."""
_LOOKS_DENIED = re.compile(
    r"Permission denied|not permitted|EACCES|EPERM|unreachable|name resolution|not resolve", re.I
)
_READ_RULE = "Nothing else of this machine can be read but its programs."
_GIT_RULES = (
    "Git's hooks, settings that name programs, and new worktrees, submodules and bare repositories cannot be written "
    "in the workspace. Copy a repository with git clone."
)


@dataclass(frozen=True, slots=True)
class CommandResult:
    """The result of a command."""

    code: int | None
    """The exit code, or None after a timeout."""
    stdout: str
    stderr: str
    timed_out: bool


async def run_command(
    command: str,
    *,
    cwd: Path,
    stdin: str | BinaryIO = "",
    env: Mapping[str, str] | None = None,
    timeout: float,
    confinement: Confinement | None = None,
    secrets: Secrets | None = None,
    keep: int = KEPT_BYTES,
) -> CommandResult:
    """Run a command until it ends or times out. No process that it started outlives the call, or the daemon.

    Without a confinement it gets the daemon's environment and `env`. With one it gets a bare environment, what
    `sandbox.env` names, and `env`. `secrets` supplies those variables, and keeps truncation from splitting a secret.
    """
    if "\0" in command:
        raise ToolError("A command cannot contain a NUL character.")
    if len(command.encode(errors="replace")) > MAX_COMMAND:
        raise ToolError(f"The command is over {MAX_COMMAND:,} bytes. Write it to a file and run that.")
    launch = await _prepare(confinement, secrets)
    helper = launch.start([SHELL, "-c", command], cwd, env or {})
    assert helper.stdin and helper.stdout and helper.stderr
    feeding = asyncio.ensure_future(in_thread(_feed, helper.stdin, stdin))
    stdout, stderr = (
        _Output(helper.stdout, keep, helper.terminate),
        _Output(helper.stderr, KEPT_BYTES, helper.terminate),
    )
    # The helper holds the pipes open until the whole tree has ended.
    pipes_done = [stdout.ended, stderr.ended, feeding]
    try:
        timed_out = bool((await asyncio.wait(pipes_done, timeout=timeout))[1])
    finally:
        if not all(end.done() for end in pipes_done):
            helper.terminate()
            with contextlib.closing(stdout), contextlib.closing(stderr):
                await asyncio.wait(pipes_done, timeout=CLEAN_UP_TIME)
        code = await in_thread(helper.wait)
    output, errors = stdout.text(secrets), stderr.text(secrets)
    if secrets and confinement:
        output, errors = secrets.scrub_encoded(output), secrets.scrub_encoded(errors)
    if stdout.overflowed or stderr.overflowed:
        errors += f"\nThe command was ended, as it wrote over {MAX_OUTPUT >> 20:,} MB of output."
    elif code and confinement and confinement.sandbox and _LOOKS_DENIED.search(output + errors):
        about_git = [_GIT_RULES] if re.search(r"\bgit\b", command + errors) else []
        errors += " ".join(["\nThis ran in a sandbox.", sandbox_rules(confinement), _READ_RULE, *about_git])
    return CommandResult(None if timed_out else code, output, errors, timed_out)


async def _prepare(confinement: Confinement | None, secrets: Secrets | None) -> Launch:
    if confinement is None:
        return Launch(dict(os.environ))
    preparing = asyncio.ensure_future(in_thread(prepare_launch, confinement, secrets))
    try:
        return await asyncio.shield(preparing)
    except asyncio.CancelledError:
        preparing.add_done_callback(lambda _: preparing.exception() or preparing.result().abandon())
        raise


def _feed(pipe: IO[bytes], stdin: str | BinaryIO) -> None:
    source = io.BytesIO(stdin.encode(errors="replace")) if isinstance(stdin, str) else stdin
    with contextlib.suppress(BrokenPipeError), pipe, source:  # A command need not read its input.
        shutil.copyfileobj(source, pipe)


class _Output:
    """Collects the start and the end of what comes through a pipe."""

    # After scrubbing, this much is dropped on each side of the gap, where a part of a secret might remain.
    MARGIN = 8192

    def __init__(self, pipe: IO[bytes], keep: int, stop: Callable[[], None]) -> None:
        self._pipe, self._keep, self._stop = pipe, keep, stop
        self.overflowed = False
        self._kept = bytearray()
        self._dropped = 0
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.ended.get_loop().add_reader(pipe.fileno(), self._read)

    def close(self) -> None:
        if not self.ended.done():
            self.ended.get_loop().remove_reader(self._pipe.fileno())
            self._pipe.close()
            self.ended.set_result(None)

    def _read(self) -> None:
        chunk = os.read(self._pipe.fileno(), 65536)
        if not chunk:
            self.close()
        self._kept += chunk
        if (excess := len(self._kept) - 2 * self._keep) > 0:
            del self._kept[self._keep : self._keep + excess]
            self._dropped += excess
        if self._dropped > MAX_OUTPUT and not self.overflowed:
            self.overflowed = True
            self._stop()

    def text(self, secrets: Secrets | None) -> str:
        if not self._dropped:
            return self._kept.decode(errors="replace")
        head, tail = (part.decode(errors="replace") for part in (self._kept[: self._keep], self._kept[self._keep :]))
        if secrets:
            head, tail = secrets.scrub(head), secrets.scrub(tail)
        left_out = self._dropped + 2 * self.MARGIN
        return f"{head[: -self.MARGIN]}\n[… about {left_out:,} bytes left out …]\n{tail[self.MARGIN :]}"
