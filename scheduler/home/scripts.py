"""Whether the scripts that `when` and `then` name can be started."""

import os
import re
import shlex
import shutil
from pathlib import Path

from ...agents.sandbox.paths import INTERPRETER, shell_words
from ...state.common.config_types import Place
from .agent_file import AgentFile
from .problems import Problem

_PLAIN_PATH = re.compile(r"(?!-)[\w ./+@-]+")
_MAX_SHEBANG = 256


def script_problems(home: Path, written: AgentFile) -> list[Problem]:
    checks = [(("triggers", index, "when"), trigger.when) for index, trigger in enumerate(written.triggers)]
    commands: list[tuple[Place, str | None]] = [*checks, (("then",), written.config.then)]
    causes = [(place, cause) for place, command in commands if command and (cause := _cause(home, command))]
    return written.problems(causes) if causes else []


def _cause(home: Path, command: str) -> str | None:
    """Only the first program is judged, and only if the shell takes its name as it stands."""
    words = shell_words(command.strip().partition("\n")[0])
    try:
        program, argument = next(words, ""), next(words, "")
    except ValueError:
        return None
    if not _PLAIN_PATH.fullmatch(program):
        return None
    if "/" in program and (cause := _absent(home, program) or _cannot_start(home, program)):
        return cause
    if INTERPRETER.fullmatch(Path(program).name):
        return _absent(home, argument) if _PLAIN_PATH.fullmatch(argument) else None
    if "/" not in program and os.path.isfile(home / program) and not shutil.which(program):
        return f"the shell does not look for programs in the home; write ./{program}"
    return None


def _absent(home: Path, name: str) -> str | None:
    return None if os.path.exists(home / name) else f"{name} does not exist; the command runs in {home}"


def _cannot_start(home: Path, name: str) -> str | None:
    path = home / name
    if not path.is_file():
        return f"{name} is not a file"
    if not os.access(path, os.X_OK):
        return f"{name} is not executable; run: chmod +x {shlex.quote(str(path))}"
    if os.access(path, os.R_OK):
        with path.open("rb") as file:
            first = file.readline(_MAX_SHEBANG)
        if first.startswith(b"#!") and first.endswith(b"\r\n"):
            return f"{name} has Windows line ends, which break its #! line"
    return None
