"""Where a workspace may be, and what a sandboxed command may read outside it."""

import os
import re
import shlex
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

SYSTEM_SETTINGS = "/etc"
_HOME_PARTS = ("agents", "tools", "skills", "tests", "state", ".env", "wakeful.toml")
_PRIVATE_PARTS = ("state", "work", ".env", "wakeful.toml")
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store")
# From /proc, only information about the machine is readable, and none about any process.
_MACHINE_INFO = (
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems")),
    *("/proc/sys/vm", "/sys/devices/system/cpu", "/sys/kernel/mm", "/etc/resolv.conf"),
)
_SCRIPT_SUFFIXES = (".sh", ".py", ".js", ".rb", ".pl", ".php")
INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|ruby|perl|php")
_RUNS_NEXT_WORD = re.compile(rf"{INTERPRETER.pattern}|source|\.|env|exec|uv|run")


def real_path(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def path_folders() -> list[Path]:
    """Return the folders on the daemon's PATH, then that of its own Python, so that `python` is always found."""
    folders = [*os.get_exec_path(), os.path.dirname(sys.executable)]
    return [Path(folder) for folder in dict.fromkeys(folders) if os.path.isabs(folder)]


def workspace_problem(home: Path, workspace: Path) -> str | None:
    """Return why the folder cannot be a workspace, or None if it can.

    From a workspace, an agent must not be able to read secrets or to change what runs outside its sandbox.
    """
    resolved = real_path(workspace)
    if resolved.exists() and not resolved.is_dir():
        return f"the workspace {workspace} is not a folder"
    must_not_overlap = [(home / part, f"the home's {part}") for part in _HOME_PARTS]
    for part in ("agents", "tools", "skills"):  # A listing gives each entry's type, which saves a system call.
        links = [entry.path for entry in _list_folder(str(home / part)) if entry.is_symlink()]
        must_not_overlap += [(Path(link), f"what {link} links to") for link in links]
    package = Path(__file__).parents[2]
    must_not_overlap += [
        (package / part, "Wakeful's own code") for part in ("agents", "scheduler", "state", "triggers")
    ]
    if not resolved.is_relative_to(real_path(home)):  # The home itself may be under /etc.
        must_not_overlap += [
            (Path(folder), "the system's files") for folder in ("/bin", "/sbin", "/lib", "/etc", "/proc", "/sys")
        ]
    must_not_overlap += [(Path(prefix, "lib"), "the daemon's Python") for prefix in (sys.prefix, sys.base_prefix)]
    for path, what in must_not_overlap:
        if real_path(path).is_relative_to(resolved) or resolved.is_relative_to(real_path(path)):
            return f"the workspace {workspace} overlaps {what}, which no agent may change; choose a folder of its own"
    imported = filter(os.path.isabs, sys.path)
    must_not_contain = [(home, "the home"), (Path(os.path.expanduser("~")), "the user's start-up files and keys")]
    must_not_contain += [(folder, f"{folder}, which is on the daemon's PATH") for folder in path_folders()]
    must_not_contain += [(Path(folder), f"{folder}, from which the daemon imports") for folder in imported]
    for path, what in must_not_contain:
        if real_path(path).is_relative_to(resolved):
            return f"the workspace {workspace} holds {what}, which no agent may change; choose a folder of its own"
    return None


def shell_words(command: str) -> Iterator[str]:
    """Yield the command's words and operators. Raises `ValueError` on reaching a quote that is not closed."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return lexer


def command_problem(command: str, home: Path, workspaces: Iterable[Path]) -> str | None:
    """Return why a `when`, `then` or MCP command must not run, or None if it may.

    These commands are not sandboxed, so they must not name a program in a workspace.
    """
    command = re.sub(r"\$\{?WAKEFUL_WORKSPACE\b\}?", "/WORKSPACE", command.replace("\\\n", " "))
    try:
        words = list(shell_words(command.replace("\n", "\n; ")))
    except ValueError:
        return None  # The shell will report the syntax error.
    writable = [Path("/WORKSPACE"), real_path(home / "work"), *map(real_path, workspaces)]
    folder, is_program, previous = home, True, ""
    for word in words:
        path = folder / os.path.expanduser(word)
        if previous == "cd":
            folder = path
        elif word in (";", "&&", "||", "|", "&", "("):
            is_program = True
        elif is_program and not (word.startswith("-") or "=" in word):
            is_program = bool(_RUNS_NEXT_WORD.fullmatch(path.name))
            names_file = "/" in word or path.suffix in _SCRIPT_SUFFIXES or path.is_file()
            if names_file and any(real_path(path).is_relative_to(resolved) for resolved in writable):
                word = word.replace("/WORKSPACE", "$WAKEFUL_WORKSPACE")
                return f"{word} is in a workspace, where an agent could rewrite it; keep it elsewhere in the home"
        previous = word
    return None


def readable_paths(home: Path, requested: Iterable[Path], hidden: Iterable[Path]) -> list[str]:
    """Return what a command may read: the system's programs and the `requested` real paths, less anything private."""
    private = [real_path(path) for path in (*(home / part for part in _PRIVATE_PARTS), *hidden)]
    private += map(Path, _not_world_readable(SYSTEM_SETTINGS))
    user_home, home = real_path(os.path.expanduser("~")), real_path(home)
    granted = [part for path in requested for part in _excluding(path, private)]
    for path in dict.fromkeys(map(real_path, [*_SYSTEM_FOLDERS, *_MACHINE_INFO, *_toolchains()])):
        too_wide = user_home.is_relative_to(path) and str(path) not in _SYSTEM_FOLDERS
        if not (too_wide or path == home or any(path.is_relative_to(secret) for secret in private)):
            granted += _excluding(path, [*private, home])
    return granted


def _toolchains() -> Iterator[Path]:
    """Yield what the programs on PATH need: their virtual environment, version manager or library folders."""
    folders = [*path_folders(), Path(sys.base_prefix, "bin")]
    for folder in folders:
        yield folder
        prefix = folder.parent
        if folder.name == "shims":
            yield prefix
        elif folder.name == "bin":
            yield from (prefix / name for name in ("lib", "lib64", "libexec", "include", "pyvenv.cfg"))
        if os.path.exists(prefix / "pyvenv.cfg") and (base := real_path(folder / "python").parent) not in folders:
            folders.append(base)


def _excluding(path: Path, secrets: list[Path]) -> list[str]:
    """Return paths that cover the tree except for the secrets in it, since Landlock grants only whole trees."""
    return list(_branches(str(path), [str(secret) for secret in secrets]))


def _branches(path: str, secrets: list[str]) -> Iterator[str]:
    inside = [secret for secret in secrets if secret.startswith(path.rstrip("/") + "/")]
    if path in ("/proc", "/dev"):
        return
    if not inside:
        yield path
        return
    for entry in _list_folder(path):
        if entry.path not in inside and not entry.is_symlink():
            yield from _branches(entry.path, inside)


def _not_world_readable(folder: str) -> Iterator[str]:
    """Yield what not everyone may read, such as keys and password files. The daemon's user, or root, might."""
    for entry in _list_folder(folder):
        try:
            mode = entry.stat(follow_symlinks=False).st_mode
        except OSError:
            mode = 0
        if not mode & stat.S_IROTH:
            yield entry.path
        elif stat.S_ISDIR(mode):
            yield from _not_world_readable(entry.path)


def _list_folder(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
