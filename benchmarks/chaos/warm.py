"""What the parent of all daemons imports once, so that a start takes a fraction of a second."""

import gc
import os
import secrets
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from wakeful.scheduler.cli import main
from wakeful.scheduler.cli.running import serve
from wakeful.state.db.engine import DatabaseError

from .clock import follow_clock

CLOCK_FILE = "clock"
"""If a home has this file, its processes read the time from that `SystemClock`."""
KEY_VARIABLE = "PROCESS_KEY"
"""Each process gets an API key of its own in this variable, by which the model server can tell them apart."""

for name in (
    "wakeful.scheduler.cli.app",
    "wakeful.scheduler.daemon.main",
    "wakeful.agents.models.connection",
    "wakeful.agents.models.http",
    "pydantic_ai.models.openai",
    "pydantic_ai.providers.openai",
    "openai.resources.chat",
    "genai_prices.data",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy.dialects.postgresql",
    "psycopg",
    "uvloop",
    "support.home",
):
    import_module(name)
gc.freeze()


def _prepare(home: Path, log_name: str) -> None:
    log = os.open(home / log_name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ[KEY_VARIABLE] = secrets.token_hex(8)
    if (home / CLOCK_FILE).exists():
        follow_clock(home / CLOCK_FILE)


def run_command(home: Path, arguments: list[str]) -> None:
    _prepare(home, "commands.log")
    sys.argv = ["wakeful", "--home", str(home), *arguments]
    main()


def run_daemon(home: Path, port: int, database: str | None, patch: Callable[[], None] | None) -> None:
    _prepare(home, "serve.log")
    os.environ["WAKEFUL_LISTEN"] = f"127.0.0.1:{port}"
    if database:
        os.environ["WAKEFUL_DATABASE"] = database
    if patch:
        patch()
    try:
        serve(home)
    except DatabaseError:
        sys.exit(os.EX_TEMPFAIL)
