"""What an agent's commands and file tools may touch, and whether this machine can enforce it."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any

from ...state.common.secrets import Secrets
from ..tools.base import ToolError
from ..tools.config import SandboxConfig
from .helper.launch import POLICY_VARIABLE, under_helper
from .paths import path_folders, readable_paths, real, workspace_problem

_PASSED_ON = ("LANG", "LC_ALL", "TZ", "USER", "LOGNAME", "VIRTUAL_ENV", "PYENV_VERSION", "JAVA_HOME", "RUSTUP_HOME")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
LANDLOCK_FOR_SIGNALS = 6
LANDLOCK_FOR_UNIX_SOCKETS = 9
LIMITS = {"tasks": 1024, "spare_bytes": 1 << 30, "spare_share": 0.1}
"""Processes and threads at once; and what must stay free on a disk, the smaller of a size and a share."""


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

    def resolve(self, paths: Iterable[Path]) -> list[Path]:
        """Where the owner's paths really are, without those that a link in some workspace leads out of it."""
        workspaces = [real(path) for path in (self.workspace, *self.hidden, *self.home.glob("work/*"))]
        return [
            place
            for path in paths
            for place in [real(path)]
            if all(place.is_relative_to(step) for step in map(real, path.parents) if step in workspaces)
        ]


@dataclass
class Launch:
    """All that is needed to start one command. Call `start` or `abandon`."""

    env: dict[str, str]
    policy: dict[str, Any] | None = None
    """For the warden's `Jail`."""

    def start(self, program: list[str], cwd: Path, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        # Not the event loop's subprocesses: uvloop's copy the whole daemon, and their output cannot be opened
        # as /dev/stdout.
        popen = functools.partial(subprocess.Popen, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True)
        env = {**self.env, **env}
        if self.policy is None:
            return popen(under_helper(program), cwd=cwd, env=env)
        # The warden is outside the sandbox, so it must not start in the command's folder or with its variables.
        own = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        own[POLICY_VARIABLE] = json.dumps(self.policy | {"cwd": str(real(cwd)), "env": env})
        try:
            warden = popen(under_helper(program), cwd="/", env=own, pass_fds=[self.policy["ruleset"]])
        except BaseException:
            self.abandon()
            raise
        os.close(self.policy["ruleset"])
        return warden

    def abandon(self) -> None:
        if self.policy:
            os.close(self.policy["ruleset"])
            os.rmdir(self.policy["scratch"])


def sandbox_problem(confinement: Confinement) -> str | None:
    if confinement.sandbox is None or has_namespaces() or not (cause := _trial(namespaces=False)):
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
    asked = [*(confinement.home / os.path.expanduser(path) for path in sandbox.read), *confinement.readable]
    readable = readable_paths(confinement.home, confinement.resolve(asked), confinement.hidden)
    try:
        return _confine(env, confinement, readable, namespaces=has_namespaces())
    except OSError as error:
        raise ToolError(f"The command was not run, as its sandbox could not be set up: {error}") from error


def has_namespaces() -> bool:
    """Whether a command can have its own /tmp and loopback network. Containers and hardened services forbid it."""
    return _trial(namespaces=True) is None


def sandbox_rules(confinement: Confinement) -> str:
    """What a model must know to work within them."""
    if confinement.sandbox is None:
        return ""
    own = has_namespaces()
    rules = "A command writes only in the workspace and, for one call, in "
    rules += "/tmp and $TMPDIR." if own else "$TMPDIR; /tmp cannot be used."
    if not confinement.sandbox.network:
        only_own = "localhost reaches only servers started in the same call."
        none = "a test cannot start a server unless the owner sets `sandbox: {network: true}`."
        rules += f" There is no network; {only_own if own else none}"
    return rules + (f" Read-only: {', '.join(confinement.protect)}." if confinement.protect else "")


def _confine(env: dict[str, str], confinement: Confinement, readable: list[str], *, namespaces: bool) -> Launch:
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope, abi_version

    from .helper.syscalls import pinned

    workspace = real(confinement.workspace)
    read_file = AccessFS.READ_FILE | AccessFS.EXECUTE
    read = read_file | AccessFS.READ_DIR
    write = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX)
    vet_signals, own_sockets = abi_version() < LANDLOCK_FOR_SIGNALS, abi_version() >= LANDLOCK_FOR_UNIX_SOCKETS
    scoped = Scope.NONE if vet_signals else Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    # The network is left to the system call filter, which covers every protocol on every kernel.
    with Ruleset(handled_net=AccessNet.NONE, scoped=scoped) as rules:
        grants = [(path, read if os.path.isdir(path) else read_file) for path in readable]
        grants += [(device, AccessFS.READ_FILE | AccessFS.WRITE_FILE) for device in _DEVICES]
        if not workspace.is_relative_to("/etc"):  # Its keys are left out, so it is not granted as a whole.
            grants.append(("/etc", AccessFS.READ_DIR))
        for path, access in grants:
            with contextlib.suppress(FileNotFoundError, PermissionError), pinned(path) as unchanged:
                rules.allow_path(unchanged, access)
        # Landlock cannot take a part out of a writable folder. So it allows no writes here, and the warden makes them.
        rules.allow_path(workspace, read)
        scratch = str(real(tempfile.mkdtemp(prefix="wakeful-")))
        rules.allow_path(scratch, write)
        ruleset = os.dup(rules.fileno())
    policy = {
        "ruleset": ruleset,
        "workspace": str(confinement.workspace.absolute()),
        "protect": confinement.protect,
        "scratch": scratch,
        "shared": [path for path in readable if Path(path).is_relative_to("/tmp")],
        "network": bool(confinement.sandbox and confinement.sandbox.network),
        "namespaces": namespaces,
        "vet_signals": vet_signals,
        "own_sockets": own_sockets,
        "limits": LIMITS,
    }
    # As root, tar would try to give files away, which the sandbox does not let it.
    own = {"HOME": scratch, "TMPDIR": scratch, "TAR_OPTIONS": "--no-same-owner"}
    return Launch(own | env, policy)


@functools.cache
def _trial(*, namespaces: bool) -> str | None:
    """Why a command cannot be confined that way on this machine."""
    if sys.platform != "linux":
        return "the sandbox needs Linux"
    from landlockpy import abi_version

    try:
        abi_version()
    except OSError:
        return "Landlock, part of Linux since 5.13, is switched off or filtered out"
    try:
        with tempfile.TemporaryDirectory() as folder:
            trial = Confinement(Path(folder, "home"), Path(folder), ("kept",), SandboxConfig())
            launch = _confine({}, trial, readable_paths(trial.home, [], ()), namespaces=namespaces)
            warden = launch.start(["/bin/sh", "-c", "echo > free && ! (echo > kept) 2> /dev/null"], trial.workspace, {})
            complaint = warden.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
    except OSError as error:
        return str(error)
    return (complaint or f"a trial ended with code {warden.returncode}") if warden.returncode else None
