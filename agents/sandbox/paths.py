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
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store")
# Of /proc only info about the machine: nothing of any process.
_MACHINE_FACTS = (
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems")),
    *("/proc/sys/vm", "/sys/devices/system/cpu", "/sys/kernel/mm", "/etc/resolv.conf"),
)
_SCRIPTS = (".sh", ".py", ".js", ".rb", ".pl", ".php")
INTERPRETER = re.compile(r"(ba|da|z)?sh|python[\d.]*|node|ruby|perl|php")
_RUNS_NEXT_WORD = re.compile(rf"{INTERPRETER.pattern}|source|\.|env|exec|uv|run")


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def path_folders() -> list[Path]:
    """The daemon's PATH, then its own Python's folder, so that `python` is always found."""
    folders = [*os.get_exec_path(), os.path.dirname(sys.executable)]
    return [Path(folder) for folder in dict.fromkeys(folders) if os.path.isabs(folder)]


def workspace_problem(home: Path, workspace: Path) -> str | None:
    """Why an agent must not write there: it could read secrets, or change what runs outside its sandbox."""
    place = real(workspace)
    if place.exists() and not place.is_dir():
        return f"the workspace {workspace} is not a folder"
    # Neither inside nor around these.
    apart = [(home / part, f"the home's {part}") for part in _HOME_PARTS]
    for part in ("agents", "tools", "skills"):  # A listing knows each entry's type, which saves a call for each.
        links = [entry.path for entry in _entries(str(home / part)) if entry.is_symlink()]
        apart += [(Path(link), f"what {link} links to") for link in links]
    package = Path(__file__).parents[2]
    apart += [(package / part, "Wakeful's own code") for part in ("agents", "scheduler", "state", "triggers")]
    if not place.is_relative_to(real(home)):  # The home itself may be under /etc.
        apart += [(Path(folder), "the system's files") for folder in ("/bin", "/sbin", "/lib", "/etc", "/proc", "/sys")]
    apart += [(Path(prefix, "lib"), "the daemon's Python") for prefix in (sys.prefix, sys.base_prefix)]
    for path, what in apart:
        if real(path).is_relative_to(place) or place.is_relative_to(real(path)):
            return f"the workspace {workspace} overlaps {what}, which no agent may change; choose a folder of its own"
    # Not around these.
    imported = filter(os.path.isabs, sys.path)
    outside = [(home, "the home"), (Path(os.path.expanduser("~")), "the user's start-up files and keys")]
    outside += [(folder, f"{folder}, which is on the daemon's PATH") for folder in path_folders()]
    outside += [(Path(folder), f"{folder}, from which the daemon imports") for folder in imported]
    for path, what in outside:
        if real(path).is_relative_to(place):
            return f"the workspace {workspace} holds {what}, which no agent may change; choose a folder of its own"
    return None


def shell_words(command: str) -> Iterator[str]:
    """Words and operators. Raises `ValueError` on reaching a quote that is not closed."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return lexer


def command_problem(command: str, home: Path, workspaces: Iterable[Path]) -> str | None:
    """Why a `when`, `then` or MCP command, which is not sandboxed, must not run: it names a program in a workspace."""
    command = re.sub(r"\$\{?WAKEFUL_WORKSPACE\b\}?", "/WORKSPACE", command.replace("\\\n", " "))
    try:
        words = list(shell_words(command.replace("\n", "\n; ")))
    except ValueError:
        return None  # The shell will name the fault.
    writable = [Path("/WORKSPACE"), real(home / "work"), *map(real, workspaces)]
    folder, is_program, before = home, True, ""
    for word in words:
        path = folder / os.path.expanduser(word)
        if before == "cd":
            folder = path
        elif word in (";", "&&", "||", "|", "&", "("):
            is_program = True
        elif is_program and not (word.startswith("-") or "=" in word):
            is_program = bool(_RUNS_NEXT_WORD.fullmatch(path.name))
            names_file = "/" in word or path.suffix in _SCRIPTS or path.is_file()
            if names_file and any(real(path).is_relative_to(place) for place in writable):
                word = word.replace("/WORKSPACE", "$WAKEFUL_WORKSPACE")
                return f"{word} is in a workspace, where an agent could rewrite it; keep it elsewhere in the home"
        before = word
    return None


def readable_paths(home: Path, asked: Iterable[Path], hidden: Iterable[Path]) -> list[str]:
    """What holds the system's programs and the `asked` real paths, without anything private beneath them."""
    private = [real(path) for path in (*(home / part for part in _PRIVATE_PARTS), *hidden)]
    private += map(Path, _closed_to_others(SYSTEM_SETTINGS))
    user, home = real(os.path.expanduser("~")), real(home)
    granted = [part for path in asked for part in _without(path, private)]
    for path in dict.fromkeys(map(real, [*_PROGRAMS, *_MACHINE_FACTS, *_toolchains()])):
        too_wide = user.is_relative_to(path) and str(path) not in _PROGRAMS
        if not (too_wide or path == home or any(path.is_relative_to(secret) for secret in private)):
            granted += _without(path, [*private, home])
    return granted


def _toolchains() -> Iterator[Path]:
    """What the programs on PATH need: their virtual environment, version manager or library folders."""
    folders = [*path_folders(), Path(sys.base_prefix, "bin")]
    for folder in folders:
        yield folder
        prefix = folder.parent
        if folder.name == "shims":
            yield prefix
        elif folder.name == "bin":
            yield from (prefix / name for name in ("lib", "lib64", "libexec", "include", "pyvenv.cfg"))
        if os.path.exists(prefix / "pyvenv.cfg") and (base := real(folder / "python").parent) not in folders:
            folders.append(base)


def _without(path: Path, secrets: list[Path]) -> list[str]:
    """Landlock grants whole trees, so a tree with a secret in it is granted as its other branches."""
    return list(_branches(str(path), [str(secret) for secret in secrets]))


def _branches(path: str, secrets: list[str]) -> Iterator[str]:
    inside = [secret for secret in secrets if secret.startswith(path.rstrip("/") + "/")]
    if path in ("/proc", "/dev"):
        return
    if not inside:
        yield path
        return
    for entry in _entries(path):
        if entry.path not in inside and not entry.is_symlink():
            yield from _branches(entry.path, inside)


def _closed_to_others(folder: str) -> Iterator[str]:
    """Keys and password files, which the daemon's user, and above all root, might otherwise read."""
    for entry in _entries(folder):
        try:
            mode = entry.stat(follow_symlinks=False).st_mode
        except OSError:
            mode = 0
        if not mode & stat.S_IROTH:
            yield entry.path
        elif stat.S_ISDIR(mode):
            yield from _closed_to_others(entry.path)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
