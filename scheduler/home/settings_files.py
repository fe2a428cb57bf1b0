"""wakeful.toml and .env as plain data, with the line of each key."""

import contextlib
import io
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from ...state.common.config_types import Place
from .problems import ConfigurationError, Problem, refusal
from .reading import plain_layout, read_text

TOML = "wakeful.toml"
DOTENV = ".env"

_KEY = r"""(?:[\w.\- \t]|"[^"]*"|'[^']*')+"""
_STATEMENT = re.compile(rf"\s*(?:(\[\[?)({_KEY})\]|({_KEY})=)")
_TOML_ADVICE = {
    "Invalid value": 'text needs plain quotes, as in key = "value"',
    "Expected newline or end of document after a statement": 'text needs plain quotes, as in retention = "90d"',
    "Invalid statement": "expected key = value, or a [table]",
    "Cannot overwrite a value": "this key is given twice",
}


def _text(home: Path, file: str) -> str:
    return plain_layout(read_text(home, file)) if os.path.lexists(home / file) else ""


def read_toml(home: Path) -> dict[str, Any]:
    text = _text(home, TOML)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise refusal(TOML, 1, "values are nested too deeply") from None
    except ValueError as error:
        cause, _, position = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", position)
        cause = f"invalid TOML: {_TOML_ADVICE.get(cause, cause)}"
        raise refusal(TOML, int(line[1]) if line else text.rstrip().count("\n") + 1, cause) from None


def toml_line(home: Path, place: Place) -> int:
    """The first line that shares the longest start with the place. The standard parser keeps no positions."""
    best, longest = 1, 0
    table: Place = ()
    counts: dict[Place, int] = {}
    for number, row in enumerate(_text(home, TOML).split("\n"), 1):
        if not (found := _STATEMENT.match(row)):
            continue
        keys = _dotted(found[2] or found[3])
        if found[1] == "[[":
            counts[keys] = counts.get(keys, -1) + 1
            here = table = (*keys, counts[keys])
        elif found[1]:
            here = table = keys
        else:
            here = (*table, *keys)
        shared = next((n for n, pair in enumerate(zip(here, place, strict=False)) if pair[0] != pair[1]), None)
        shared = min(len(here), len(place)) if shared is None else shared
        if shared > longest:
            best, longest = number, shared
    return best


def _dotted(key: str) -> Place:
    parts: list[str] = []
    with contextlib.suppress(ValueError, RecursionError):
        data = tomllib.loads(f"{key} = 0")
        while data:
            part, data = data.popitem()
            parts.append(part)
    return tuple(parts)


def read_dotenv(home: Path) -> dict[str, tuple[str, int]]:
    """Each variable's value and line. Nothing is expanded, so a `$` in a secret stays."""
    variables: dict[str, tuple[str, int]] = {}
    problems: list[Problem] = []
    for binding in parse_stream(io.StringIO(_text(home, DOTENV))):
        written = binding.original.string
        line = binding.original.line + written.count("\n", 0, len(written) - len(written.lstrip()))
        if binding.key and binding.value is not None:
            variables[binding.key] = binding.value, line
        elif binding.key or binding.error:  # The line is not quoted, since it may hold a secret.
            problems.append(Problem(DOTENV, line, "expected NAME=value, with any quotes closed"))
    if problems:
        raise ConfigurationError(problems)
    return variables
