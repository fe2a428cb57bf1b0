"""Checks that the scripts named in an agent's `when` and `then` commands can be started."""

import os
import re
import shlex
import shutil
from pathlib import Path

from ...agents.sandbox.paths import INTERPRETER, shell_words
from ...state.common.config_types import Place
from .agent_file import AgentFile
from .problems import Problem

_LITERAL_PATH = re.compile(r"(?!-)[\w ./+@-]+")
_MAX_SHEBANG_LENGTH = 256


def script_problems(home: Path, agent_file: AgentFile) -> list[Problem]:
    prechecks = [(("triggers", index, "when"), trigger.when) for index, trigger in enumerate(agent_file.triggers)]
    commands: list[tuple[Place, str | None]] = [*prechecks, (("then",), agent_file.config.then)]
    causes = [(place, cause) for place, command in commands if command and (cause := _command_problem(home, command))]
    return agent_file.problems_at(causes) if causes else []


def _command_problem(home: Path, command: str) -> str | None:
    """Why the command cannot start, if that is certain.

    Only its first program is checked, and only if the name holds nothing that the shell would expand.
    """
    words = shell_words(command.strip().partition("\n")[0])
    try:
        program, argument = next(words, ""), next(words, "")
    except ValueError:
        return None
    if not _LITERAL_PATH.fullmatch(program):
        return None
    if "/" in program and (cause := _missing_file_problem(home, program) or _executable_problem(home, program)):
        return cause
    if INTERPRETER.fullmatch(Path(program).name):
        return _missing_file_problem(home, argument) if _LITERAL_PATH.fullmatch(argument) else None
    if "/" not in program and os.path.isfile(home / program) and not shutil.which(program):
        return f"the shell does not look for programs in the home; write ./{program}"
    return None


def _missing_file_problem(home: Path, name: str) -> str | None:
    return None if os.path.exists(home / name) else f"{name} does not exist; the command runs in {home}"


def _executable_problem(home: Path, name: str) -> str | None:
    path = home / name
    if not path.is_file():
        return f"{name} is not a file"
    if not os.access(path, os.X_OK):
        return f"{name} is not executable; run: chmod +x {shlex.quote(str(path))}"
    if os.access(path, os.R_OK):
        with path.open("rb") as file:
            first_line = file.readline(_MAX_SHEBANG_LENGTH)
        if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
            return f"{name} has Windows line ends, which break its #! line"
    return None
