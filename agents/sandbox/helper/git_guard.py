"""The files through which a repository makes git run a program.

The owner's git, in `then`, an MCP server or a terminal, is outside the sandbox, so no agent may write these.
Names are judged relative to the workspace.
"""

import contextlib
import errno
import glob
import os
import re

MAX_SETTINGS = 1 << 20

_REPOSITORY = r"(.*/)?(?i:\.git)/((modules|worktrees)/.+/)?"
_INSIDE = re.compile(r"(.*/)?\.git(/.*)?", re.DOTALL | re.IGNORECASE)
_SETTINGS = re.compile(_REPOSITORY + r"config(\.worktree)?(\.checked)?", re.DOTALL)
# Besides hooks: a `.git` file or `commondir` leads to settings elsewhere, and `HEAD` makes any folder a repository.
_STEERING = re.compile(_REPOSITORY + r"(commondir|hooks/.*(?<!\.sample))|(.*/)?(?i:\.git)", re.DOTALL)
_LINK_TRIAL = re.compile(_REPOSITORY + r"t[A-Za-z0-9]{6}", re.DOTALL)
_HARMLESS = {
    "core": "repositoryformatversion filemode bare logallrefupdates symlinks ignorecase autocrlf eol safecrlf "
    "quotepath sparsecheckout sparsecheckoutcone",
    "user": "name email",
    "branch": "remote merge rebase description",
    "remote": "url fetch tagopt promisor partialclonefilter gh-resolved",
    "extensions": "objectformat refstorage worktreeconfig",
    "init": "defaultbranch",
    "pull": "rebase ff",
    "push": "default autosetupremote",
    "commit": "gpgsign",
    "gc": "auto",
}


def in_repository(path: str) -> bool:
    return bool(_INSIDE.fullmatch(path))


def is_settings(path: str) -> bool:
    return bool(_SETTINGS.fullmatch(path))


def steers_git(path: str) -> bool:
    """Whether a file of this name could choose what git runs."""
    stray_head = os.path.basename(path) == "HEAD" and not in_repository(path)
    return stray_head or is_settings(path) or bool(_STEERING.fullmatch(path))


def is_link_trial(path: str, target: str) -> bool:
    """How `git init` learns that links work. Through any other link in `.git`, the owner's git would write outside."""
    return target == "testing" and bool(_LINK_TRIAL.fullmatch(path))


def replace_settings(draft: str, settings: str) -> None:
    """In place of git's renaming of its draft. The text is checked and then copied, as the draft may still be open."""
    new, old = _read(draft), _read(settings) if os.path.lexists(settings) else b""
    if not _harmless_change(old, new):
        raise OSError(errno.EACCES, "")
    copy = settings + ".checked"  # A name that no command can open for writing either.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(copy)
    with open(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, os.lstat(draft).st_mode & 0o666), "wb") as file:
        file.write(new)
    os.replace(copy, settings)
    os.unlink(draft)


def _read(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(MAX_SETTINGS + 1) or b""


def _harmless_change(old: bytes, new: bytes) -> bool:
    """Whether each line of the new settings was there before, or sets something that names no program."""
    for header, line in _lines(new) - _lines(old):
        section = re.fullmatch(r'\[(\w+)( "[^"\\\n]*")?\]', header)
        key = re.fullmatch(r"([\w-]+) = (.*[^\\\n])?", line)
        keys = _HARMLESS.get(section[1].lower(), "").split() if section else []
        if not (keys and (line == header or (key and key[1].lower() in keys))):
            return False
    return len(new) <= MAX_SETTINGS


def _lines(settings: bytes) -> set[tuple[str, str]]:
    """Each with its section's header. A continued line counts as one."""
    header, found = "", set[tuple[str, str]]()
    for line in re.split(r"(?<!\\)\n", settings.decode("latin-1").replace("\r\n", "\n")):
        if line := line.lstrip(" \t"):
            header = line if line.startswith("[") else header
            found.add((header, line))
    return found


def hooks_elsewhere(workspace: str) -> list[str]:
    """Globs for the hooks that the owner keeps among the workspace's files, through links or `core.hooksPath`."""
    folder = os.path.join(workspace, ".git")
    places = [hook for hook in glob.glob(glob.escape(folder) + "/hooks/*") if os.path.islink(hook)]
    places += filter(os.path.islink, [folder + "/hooks"])
    with contextlib.suppress(OSError):
        places += re.findall(r'(?im)^[ \t]*hookspath *= *"?([^"\n]*[^"\s])', os.fsdecode(_read(folder + "/config")))
    inside = (os.path.relpath(os.path.join(workspace, place), workspace) for place in places)
    return [glob.escape(place) for place in inside if place.split("/")[0] not in (".", "..")]
