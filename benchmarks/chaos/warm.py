"""What the parent of all daemons imports once, so that a start takes a fraction of a second."""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from wakeful.scheduler.cli.running import serve
from wakeful.state.db.engine import DatabaseError

for name in (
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


def run_daemon(home: Path, port: int, database: str | None, patch: Callable[[], None] | None) -> None:
    log = os.open(home / "serve.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ["WAKEFUL_LISTEN"] = f"127.0.0.1:{port}"
    if database:
        os.environ["WAKEFUL_DATABASE"] = database
    if patch:
        patch()
    try:
        serve(home)
    except DatabaseError:
        sys.exit(os.EX_TEMPFAIL)
