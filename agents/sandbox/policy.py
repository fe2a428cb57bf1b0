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
from .paths import path_folders, readable_paths, real_path, workspace_problem

_INHERITED_ENV = ("LANG", "LC_ALL", "TZ", "USER", "LOGNAME", "VIRTUAL_ENV", "PYENV_VERSION", "JAVA_HOME", "RUSTUP_HOME")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
LANDLOCK_FOR_SIGNALS = 6
LANDLOCK_FOR_UNIX_SOCKETS = 9
LIMITS = {"tasks": 1024, "spare_bytes": 1 << 30, "spare_share": 0.1}
"""The most processes and threads at once, and the disk space to keep free: the smaller of a size and a share."""


@dataclass(frozen=True)
class Confinement:
    """The folders and settings that confine one agent."""

    home: Path
    workspace: Path
    protect: tuple[str, ...]
    sandbox: SandboxConfig | None
    """The sandbox's settings, or None for `sandbox: none`."""
    readable: tuple[Path, ...] = ()
    """Further folders that the agent may read, such as skills."""
    hidden: tuple[Path, ...] = ()
    """Other agents' workspaces outside the home's `work/`."""

    def resolve(self, paths: Iterable[Path]) -> list[Path]:
        """Return the real paths of those that the owner named, dropping any that a link leads out of a workspace."""
        workspaces = [real_path(path) for path in (self.workspace, *self.hidden, *self.home.glob("work/*"))]
        return [
            resolved
            for path in paths
            for resolved in [real_path(path)]
            if all(resolved.is_relative_to(parent) for parent in map(real_path, path.parents) if parent in workspaces)
        ]


@dataclass
class Launch:
    """What is needed to start one command. Call either `start` or `abandon`, to release it."""

    env: dict[str, str]
    policy: dict[str, Any] | None = None
    """The settings for the helper's `Jail`, or None if the command is not confined."""

    def start(self, program: list[str], cwd: Path, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        # The event loop's subprocesses will not do: uvloop forks the whole daemon for them, and their output
        # cannot be opened as /dev/stdout.
        popen = functools.partial(subprocess.Popen, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True)
        env = {**self.env, **env}
        if self.policy is None:
            return popen(under_helper(program), cwd=cwd, env=env)
        # The helper is outside the sandbox, so it must not start in the command's folder or with its variables.
        helper_env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        helper_env[POLICY_VARIABLE] = json.dumps(self.policy | {"cwd": str(real_path(cwd)), "env": env})
        try:
            helper = popen(under_helper(program), cwd="/", env=helper_env, pass_fds=[self.policy["ruleset"]])
        except BaseException:
            self.abandon()
            raise
        os.close(self.policy["ruleset"])
        return helper

    def abandon(self) -> None:
        if self.policy:
            os.close(self.policy["ruleset"])
            os.rmdir(self.policy["scratch"])


def sandbox_problem(confinement: Confinement) -> str | None:
    if confinement.sandbox is None or has_namespaces() or not (cause := _probe(namespaces=False)):
        return None
    return f"this machine cannot sandbox commands ({cause}); to run them unconfined, write `sandbox: none`"


def prepare_launch(confinement: Confinement, secrets: Secrets | None) -> Launch:
    # This is checked at each use, as links may have changed since the agent was loaded.
    if problem := workspace_problem(confinement.home, confinement.workspace):
        raise ToolError(f"The command was not run: {problem}.")
    confinement.workspace.mkdir(parents=True, exist_ok=True)
    env = {"LANG": "C.UTF-8", "TERM": "dumb"}
    env |= {name: os.environ[name] for name in _INHERITED_ENV if name in os.environ}
    env["PATH"] = os.pathsep.join(map(str, path_folders()))
    sandbox = confinement.sandbox
    if sandbox is None:
        return Launch(env | {"HOME": os.path.expanduser("~")})
    for name in sandbox.env:
        if value := secrets.find(name) if secrets else os.environ.get(name):
            env[name] = value
    requested = [*(confinement.home / os.path.expanduser(path) for path in sandbox.read), *confinement.readable]
    readable = readable_paths(confinement.home, confinement.resolve(requested), confinement.hidden)
    try:
        return _confine(env, confinement, readable, namespaces=has_namespaces())
    except OSError as error:
        raise ToolError(f"The command was not run, as its sandbox could not be set up: {error}") from error


def has_namespaces() -> bool:
    """Whether a command can have its own /tmp and loopback network. Containers and hardened services forbid it."""
    return _probe(namespaces=True) is None


def sandbox_rules(confinement: Confinement) -> str:
    """Describe the sandbox's rules for the model."""
    if confinement.sandbox is None:
        return ""
    isolated = has_namespaces()
    rules = "A command writes only in the workspace and, for one call, in "
    rules += "/tmp and $TMPDIR." if isolated else "$TMPDIR; /tmp cannot be used."
    if not confinement.sandbox.network:
        loopback_only = "localhost reaches only servers started in the same call."
        no_servers = "a test cannot start a server unless the owner sets `sandbox: {network: true}`."
        rules += f" There is no network; {loopback_only if isolated else no_servers}"
    return rules + (f" Read-only: {', '.join(confinement.protect)}." if confinement.protect else "")


def _confine(env: dict[str, str], confinement: Confinement, readable: list[str], *, namespaces: bool) -> Launch:
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope, abi_version

    from .helper.syscalls import open_verified

    workspace = real_path(confinement.workspace)
    read_file = AccessFS.READ_FILE | AccessFS.EXECUTE
    read = read_file | AccessFS.READ_DIR
    write = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX)
    broker_signals, unix_sockets = abi_version() < LANDLOCK_FOR_SIGNALS, abi_version() >= LANDLOCK_FOR_UNIX_SOCKETS
    scoped = Scope.NONE if broker_signals else Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    # The network is left to the system call filter, which covers every protocol on every kernel.
    with Ruleset(handled_net=AccessNet.NONE, scoped=scoped) as rules:
        grants = [(path, read if os.path.isdir(path) else read_file) for path in readable]
        grants += [(device, AccessFS.READ_FILE | AccessFS.WRITE_FILE) for device in _DEVICES]
        if not workspace.is_relative_to("/etc"):  # /etc holds keys, so only listing is granted for all of it.
            grants.append(("/etc", AccessFS.READ_DIR))
        for path, access in grants:
            with contextlib.suppress(FileNotFoundError, PermissionError), open_verified(path) as verified:
                rules.allow_path(verified, access)
        # Landlock cannot exclude a part of a writable folder. So it allows no writes here, and the broker makes them.
        rules.allow_path(workspace, read)
        scratch = str(real_path(tempfile.mkdtemp(prefix="wakeful-")))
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
        "broker_signals": broker_signals,
        "unix_sockets": unix_sockets,
        "limits": LIMITS,
    }
    # As root, tar would try to change the owners of files, which the sandbox refuses.
    defaults = {"HOME": scratch, "TMPDIR": scratch, "TAR_OPTIONS": "--no-same-owner"}
    return Launch(defaults | env, policy)


@functools.cache
def _probe(*, namespaces: bool) -> str | None:
    """Run a trial command in the sandbox. Return why that fails on this machine, or None if it works."""
    if sys.platform != "linux":
        return "the sandbox needs Linux"
    from landlockpy import abi_version

    try:
        abi_version()
    except OSError:
        return "Landlock, part of Linux since 5.13, is switched off or filtered out"
    try:
        with tempfile.TemporaryDirectory() as folder:
            confinement = Confinement(Path(folder, "home"), Path(folder), ("protected",), SandboxConfig())
            launch = _confine({}, confinement, readable_paths(confinement.home, [], ()), namespaces=namespaces)
            script = "echo > writable && ! (echo > protected) 2> /dev/null"
            helper = launch.start(["/bin/sh", "-c", script], confinement.workspace, {})
            last_error = helper.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
    except OSError as error:
        return str(error)
    return (last_error or f"a trial ended with code {helper.returncode}") if helper.returncode else None
