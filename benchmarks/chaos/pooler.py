"""PgBouncer before the cluster."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from support.postgres import free_port


@contextlib.contextmanager
def pgbouncer(folder: Path, upstream_port: int, mode: str) -> Iterator[int]:
    """Gives its port."""
    port, settings = free_port(), folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={upstream_port} user=wakeful\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = {mode}\ndefault_pool_size = 60\nserver_login_retry = 1\n"
    )
    user = ["--user=nobody"] * (os.geteuid() == 0)  # It refuses to run as root.
    with subprocess.Popen(["pgbouncer", "--quiet", *user, settings]) as process:
        try:
            yield port
        finally:
            process.kill()
