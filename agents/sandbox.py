"""What an agent's commands and file tools may touch, and whether this machine can enforce it."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..state.secrets import Secrets
from .sandbox_paths import path_folders, readable_paths, real, workspace_problem
from .tools.base import ToolError
from .tools.config import SandboxConfig
from .warden.launch import under_warden

__all__ = ["Confinement", "Launch", "prepare_launch", "sandbox_problem", "workspace_problem"]

_PASSED_ON = ("LANG", "LC_ALL", "TZ", "USER", "LOGNAME", "VIRTUAL_ENV", "PYENV_VERSION", "JAVA_HOME", "RUSTUP_HOME")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Before this version Landlock cannot allow a move between folders, nor forbid truncation.
LANDLOCK_FOR_WRITES = 3
LANDLOCK_FOR_SIGNALS = 6


@dataclass(frozen=True)
class Confinement:
    home: Path
    workspace: Path
    protect: tuple[str, ...]
    sandbox: SandboxConfig | None
    """None for `sandbox: none`."""
    readable: tuple[Path, ...] = ()
    """More folders to read, such as skills."""
    hidden: tuple[Path, ...] = ()
    """Other agents' workspaces outside the home's `work/`."""


@dataclass
class Launch:
    """What a warden is started with. Leave the block once it has started."""

    env: dict[str, str]
    policy: str = ""
    descriptors: tuple[int, ...] = ()
    scratch: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: Any) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
        if failure and self.scratch:  # Otherwise the warden removes it.
            os.rmdir(self.scratch)


def sandbox_problem(confinement: Confinement) -> str | None:
    if confinement.sandbox is None or not (cause := _machine_problem()):
        return None
    return f"this machine cannot sandbox commands ({cause}); to run them unconfined, write `sandbox: none`"


def prepare_launch(confinement: Confinement, secrets: Secrets | None) -> Launch:
    # Checked at each use, as links may have changed since the agent was loaded.
    if problem := workspace_problem(confinement.home, confinement.workspace):
        raise ToolError(f"The command was not run: {problem}.")
    confinement.workspace.mkdir(parents=True, exist_ok=True)
    env = {"LANG": "C.UTF-8", "TERM": "dumb"} | {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env["PATH"] = os.pathsep.join(map(str, path_folders()))
    sandbox = confinement.sandbox
    if sandbox is None:
        return Launch(env | {"HOME": os.path.expanduser("~")})
    for name in sandbox.env:
        if value := secrets.find(name) if secrets else os.environ.get(name):
            env[name] = value
    asked = [confinement.home / os.path.expanduser(path) for path in sandbox.read]
    readable = readable_paths(confinement.home, [*asked, *confinement.readable], confinement.hidden)
    try:
        return _confine(env, confinement.workspace, confinement.protect, readable, network=sandbox.network)
    except OSError as error:
        raise ToolError(f"The command was not run, as its sandbox could not be set up: {error}") from error


def _confine(
    env: dict[str, str], workspace: Path, protect: tuple[str, ...], readable: list[str], *, network: bool
) -> Launch:
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope, abi_version

    read_file = AccessFS.READ_FILE | AccessFS.EXECUTE
    read = read_file | AccessFS.READ_DIR
    write = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV)
    vet_signals = abi_version() < LANDLOCK_FOR_SIGNALS
    # The network is left to the system call filter, which covers every protocol on every kernel.
    with Ruleset(handled_net=AccessNet.NONE, scoped=Scope.NONE if vet_signals else Scope.SIGNAL) as rules:
        # Landlock cannot take a part out of a writable folder. Then it allows no writes, and the warden makes them.
        brokered = bool(protect) or rules.abi_version < LANDLOCK_FOR_WRITES
        grants = [(path, read if os.path.isdir(path) else read_file) for path in readable]
        grants += [(device, AccessFS.READ_FILE | AccessFS.WRITE_FILE) for device in _DEVICES]
        for path, access in [*grants, ("/etc", AccessFS.READ_DIR)]:
            try:
                rules.allow_path(path, access)
            except (FileNotFoundError, PermissionError):
                continue
        rules.allow_path(workspace, read if brokered else write)
        scratch = str(real(tempfile.mkdtemp(prefix="wakeful-")))
        rules.allow_path(scratch, write)
        ruleset = os.dup(rules.fileno())
    policy = {"ruleset": ruleset, "workspace": str(workspace), "scratch": scratch, "protect": protect}
    policy |= {"brokered": brokered, "vet_signals": vet_signals, "network": network}
    # As root, tar would try to give files away, which the sandbox does not let it.
    own = {"HOME": scratch, "TMPDIR": scratch, "TAR_OPTIONS": "--no-same-owner"}
    return Launch(own | env, json.dumps(policy), (ruleset,), scratch)


@functools.cache
def _machine_problem() -> str | None:
    if sys.platform != "linux":
        return "the sandbox needs Linux"
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder)
        try:
            launch = _confine({}, workspace, ("kept",), readable_paths(workspace / "home", [], ()), network=False)
        except OSError as error:
            return f"Landlock, part of Linux since 5.13, is switched off or filtered out: {error.strerror}"
        with launch:
            trial = under_warden(["/bin/sh", "-c", "echo > free && ! (echo > kept) 2> /dev/null"], launch.policy)
            ran = subprocess.run(
                trial, cwd=folder, env={}, pass_fds=launch.descriptors, stdin=subprocess.DEVNULL, capture_output=True
            )
    if ran.returncode == 0:
        return None
    return ran.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"a trial ended with {ran.returncode}"
