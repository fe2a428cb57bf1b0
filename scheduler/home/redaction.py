"""Finds a home's secrets, which are redacted from prompts, the journal, logs and notifications.

They follow from the home's files alone. The files are searched as text, so that every command finds the same secrets
without loading an agent or importing a tool, and so that a broken or disabled agent still counts.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ...state.common.credentials import names_a_setting, passwords_in, secrets_in
from .problems import ConfigurationError
from .text_files import read_text

if TYPE_CHECKING:
    from .settings import Settings

TOKEN_VARIABLE = "WAKEFUL_TOKEN"
_ALWAYS_SECRET = (TOKEN_VARIABLE, "OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")
_NAME = r"""["']?\w+["']?"""
_SECRET_KEY = re.compile(
    rf"""_env(?:(?<=token_env)|(?<=secret_env)|(?<=url_env))["']?\s*:\s*(\[[^\]]*|(?:-\s+{_NAME}\s*$\s*)+|{_NAME})""",
    re.MULTILINE,
)
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_SECRET_CALL = re.compile(r"""\.secret\(\s*(?:name\s*=\s*)?(?:["'](\w+)["']|(?:\w+\.)*(\w+)\s*\))""")


def find_secrets(
    home: Path, settings: "Settings", dotenv: Mapping[str, str], variables: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield each text to redact with its variable's name. `variables` is `dotenv` overridden by the environment."""
    agents = "\n".join(_texts(home, (home / "agents").glob("*.[mM][dD]")))
    tools = "\n".join(_texts(home, (home / "tools").rglob("*.py")))
    declared = {*_ALWAYS_SECRET, *_declared_in_settings(settings), *declared_in_agent(agents), *_asked_for_in(tools)}
    passed_on = [pair for server in settings.mcp.values() for pair in (server.env | server.headers_env).items()]
    for name, value in sorted({*dotenv.items(), *variables.items()}):
        found = secrets_in(name, value, declared=name in declared)
        if found and name not in dotenv and not (name in agents or name in tools):
            found = secrets_in(name, value, declared=name in declared, may_be_random=False)
        if name.upper().startswith("WAKEFUL_") and name not in declared:
            found = secrets_in(name, value, may_be_random=False)
        yield from ((name, text) for text in found)
    for alias, name in passed_on:  # The name under which a server gets a variable says as much as its own.
        yield from ((name, text) for text in secrets_in(alias, variables.get(name, "")))
    yield from (("database", password) for password in passwords_in(settings.database or ""))
    yield from ((TOKEN_VARIABLE, token.strip()) for token in _texts(home, [home / "state" / "token"]))


def declared_in_agent(source: str) -> Iterator[str]:
    """Yield the variables that an agent's file names under `token_env`, `secret_env` and `url_env`."""
    for names in _SECRET_KEY.findall(_COMMENT.sub("", source)):
        yield from re.findall(r"\w+", names)


def _declared_in_settings(settings: "Settings") -> Iterable[str]:
    names = [provider.api_key_env for provider in settings.providers.values()]
    names += [name for server in settings.mcp.values() for name in (server.token_env, server.oauth.client_secret_env)]
    names += [name for entry in settings.notify for name in (entry.url_env, entry.secret_env)]
    headers = (pair for server in settings.mcp.values() for pair in server.headers_env.items())
    names += [name for header, name in headers if not names_a_setting(header)]
    return filter(None, names)


def _asked_for_in(source: str) -> Iterator[str]:
    """Yield the names that Python source gives to `ctx.secret`, in quotes or through a constant."""
    for name, constant in _SECRET_CALL.findall(source):
        yield from [name] if name else re.findall(rf"""(?m)^\s*{constant}(?:: *\w+)? *= *["'](\w+)["']""", source)


def _texts(home: Path, files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        with contextlib.suppress(ConfigurationError):
            yield read_text(home, os.fspath(file.absolute()))
