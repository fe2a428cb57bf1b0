"""Reads wakeful.toml and .env, and finds the line on which a key is set."""

import contextlib
import io
import os
import re
import tomllib
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import parse_stream

from ...state.common.config_types import Place
from .problems import ConfigurationError, Problem
from .text_files import read_text, replace_no_break_spaces

TOML = "wakeful.toml"
DOTENV = ".env"

_KEY = r"""(?:[\w.\- \t]|"[^"]*"|'[^']*')+"""
_STATEMENT = re.compile(rf"\s*(?:(?P<bracket>\[\[?)(?P<table>{_KEY})\]|(?P<key>{_KEY})=)")


class DotenvEntry(NamedTuple):
    value: str
    line: int


def read_settings_file(home: Path, file: str) -> str:
    """The text of wakeful.toml or .env. A file that does not exist counts as empty."""
    return replace_no_break_spaces(read_text(home, file)) if os.path.lexists(home / file) else ""


def read_dotenv(home: Path) -> dict[str, DotenvEntry]:
    """The variables in .env, by name. Nothing is expanded, so a `$` in a secret is kept."""
    variables: dict[str, DotenvEntry] = {}
    problems: list[Problem] = []
    for binding in parse_stream(io.StringIO(read_settings_file(home, DOTENV))):
        # The parser counts the blank lines before a variable as part of it.
        text = binding.original.string
        line = binding.original.line + text.count("\n", 0, len(text) - len(text.lstrip()))
        if binding.key and binding.value is not None:
            variables[binding.key] = DotenvEntry(binding.value, line)
        elif binding.key or binding.error:  # The message does not quote the line, since it may hold a secret.
            problems.append(Problem(DOTENV, line, "expected NAME=value, with any quotes closed"))
    if problems:
        raise ConfigurationError(problems)
    return variables


def toml_line(home: Path, place: Place) -> int:
    """The line of wakeful.toml that sets `place`, or else the first whose keys share the longest prefix with it.

    `tomllib` keeps no positions, so the text is scanned for table headers and keys.
    """
    best_line, longest_prefix = 1, 0
    table: Place = ()
    array_indexes: dict[Place, int] = {}
    for number, line in enumerate(read_settings_file(home, TOML).split("\n"), 1):
        if not (statement := _STATEMENT.match(line)):
            continue
        keys = _split_dotted_key(statement["table"] or statement["key"])
        if statement["bracket"] == "[[":
            array_indexes[keys] = array_indexes.get(keys, -1) + 1
            line_place = table = (*keys, array_indexes[keys])
        elif statement["bracket"]:
            line_place = table = keys
        else:
            line_place = (*table, *keys)
        if (prefix := _common_prefix_length(line_place, place)) > longest_prefix:
            best_line, longest_prefix = number, prefix
    return best_line


def _common_prefix_length(first: Place, second: Place) -> int:
    shorter = min(len(first), len(second))
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)


def _split_dotted_key(key: str) -> Place:
    parts: list[str] = []
    with contextlib.suppress(ValueError, RecursionError):
        data = tomllib.loads(f"{key} = 0")
        while data:
            part, data = data.popitem()
            parts.append(part)
    return tuple(parts)
