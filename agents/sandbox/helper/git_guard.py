"""Recognizes the files through which a repository can make git run a program.

The owner's git, in `then`, an MCP server or a terminal, is outside the sandbox, so no agent may write these.
All paths are relative to the workspace.
"""

import contextlib
import errno
import glob
import os
import re

MAX_CONFIG_BYTES = 1 << 20

_REPOSITORY = r"(.*/)?(?i:\.git)/((modules|worktrees)/.+/)?"
_INSIDE_GIT = re.compile(r"(.*/)?\.git(/.*)?", re.DOTALL | re.IGNORECASE)
_CONFIG = re.compile(_REPOSITORY + r"config(\.worktree)?(\.checked)?", re.DOTALL)
# Besides hooks: a `.git` file or `commondir` points to a config elsewhere, and `HEAD` makes any folder a repository.
_CONTROL_FILE = re.compile(_REPOSITORY + r"(commondir|hooks/.*(?<!\.sample))|(.*/)?(?i:\.git)", re.DOTALL)
_SYMLINK_PROBE = re.compile(_REPOSITORY + r"t[A-Za-z0-9]{6}", re.DOTALL)
_HARMLESS_KEYS = {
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
    """Whether the path is a `.git` folder or lies within one."""
    return bool(_INSIDE_GIT.fullmatch(path))


def is_git_config(path: str) -> bool:
    return bool(_CONFIG.fullmatch(path))


def controls_git(path: str) -> bool:
    """Whether a file of this name could choose what git runs."""
    stray_head = os.path.basename(path) == "HEAD" and not in_repository(path)
    return stray_head or is_git_config(path) or bool(_CONTROL_FILE.fullmatch(path))


def is_symlink_probe(path: str, target: str) -> bool:
    """Whether this is the link that `git init` creates to find out if links work.

    No other link is allowed in `.git`, because the owner's git could write outside the workspace through it.
    """
    return target == "testing" and bool(_SYMLINK_PROBE.fullmatch(path))


def replace_git_config(draft: str, config: str) -> None:
    """Replace a git config with git's draft of the new one, if the change is harmless.

    Git asks for a rename. The text is checked and then copied instead, because the draft may still be open for writing.
    """
    new, old = _read(draft), _read(config) if os.path.lexists(config) else b""
    if not _is_harmless_change(old, new):
        raise OSError(errno.EACCES, "")
    copy = config + ".checked"  # No command may write to this name either.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(copy)
    with open(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, os.lstat(draft).st_mode & 0o666), "wb") as file:
        file.write(new)
    os.replace(copy, config)
    os.unlink(draft)


def _read(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(MAX_CONFIG_BYTES + 1) or b""


def _is_harmless_change(old: bytes, new: bytes) -> bool:
    """Whether each line of the new config was there before, or sets a key that names no program."""
    for header, line in _config_lines(new) - _config_lines(old):
        section = re.fullmatch(r'\[(\w+)( "[^"\\\n]*")?\]', header)
        key = re.fullmatch(r"([\w-]+) = (.*[^\\\n])?", line)
        keys = _HARMLESS_KEYS.get(section[1].lower(), "").split() if section else []
        if not (keys and (line == header or (key and key[1].lower() in keys))):
            return False
    return len(new) <= MAX_CONFIG_BYTES


def _config_lines(config: bytes) -> set[tuple[str, str]]:
    """Return each line of a git config, paired with its section's header. A continued line counts as one."""
    header, found = "", set[tuple[str, str]]()
    for line in re.split(r"(?<!\\)\n", config.decode("latin-1").replace("\r\n", "\n")):
        if line := line.lstrip(" \t"):
            header = line if line.startswith("[") else header
            found.add((header, line))
    return found


def hooks_in_workspace(workspace: str) -> list[str]:
    """Return the paths of the hooks that the owner keeps among the workspace's files, by links or `core.hooksPath`."""
    folder = os.path.join(workspace, ".git")
    paths = [hook for hook in glob.glob(glob.escape(folder) + "/hooks/*") if os.path.islink(hook)]
    paths += filter(os.path.islink, [folder + "/hooks"])
    with contextlib.suppress(OSError):
        config = os.fsdecode(_read(folder + "/config"))
        for value in re.findall(r"(?im)^(?:[ \t]*\[core\])?[ \t]*hookspath[ \t]*=(.*)", config):
            # A value ends at a comment, unless that is in quotes.
            pieces = re.findall(r'"[^"]*"|[#;].*|[^"#;]+', value)
            text = "".join(piece for piece in pieces if piece[0] not in "#;").strip().replace('"', "")
            paths.append(os.path.expanduser(text.replace("\\\\", "\\")))
    absolute = (os.path.join(workspace, path) for path in paths)
    return [path for path in absolute if os.path.realpath(path) != workspace]
