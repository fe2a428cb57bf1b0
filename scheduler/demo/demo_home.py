"""The demo's temporary home, and the daemon that serves it as a process of its own."""

import asyncio
import contextlib
import json
import os
import re
import socket
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from secrets import token_urlsafe

import httpx

from ..errors import StartError
from ..home.loader import Home, load_home

WAKEFUL = (sys.executable, "-P", "-m", "wakeful.scheduler")
START_SECONDS = 120
STOP_SECONDS = 10
DIGEST_DELAY = timedelta(seconds=3)

# Any other WAKEFUL_ variable could lead the demo into the user's own database, port or chat.
_KEPT_VARIABLES = re.compile(r"(?i)WAKEFUL_(MODEL|PROVIDERS)")


class DemoHome:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.secret = token_urlsafe(18)
        self.inbox = path / "work" / "invoices" / "inbox"
        self._address = f"127.0.0.1:{_free_port()}"
        self.url = f"http://{self._address}"
        self.client = httpx.AsyncClient(base_url=self.url, trust_env=False, timeout=30)
        self._process: asyncio.subprocess.Process | None = None
        self._log = path / "daemon.log"

    def create(self) -> Home:
        """Write the home's files, and drop the user's own settings from the environment."""
        for name in list(os.environ):
            if name.upper().startswith("WAKEFUL_") and not _KEPT_VARIABLES.match(name):
                del os.environ[name]
        model = os.environ.pop("WAKEFUL_MODEL", "") or "local:default"
        if model.startswith("local:") and (file := Path(model.removeprefix("local:"))).is_file():
            model = f"local:{file.absolute()}"
        self.inbox.mkdir(parents=True)
        (self.path / "agents").mkdir()
        settings = f'model = {json.dumps(model, ensure_ascii=False)}\nlisten = "{self._address}"\n'
        (self.path / "wakeful.toml").write_text(settings, "utf-8")
        (self.path / ".env").write_text(f"SHOP_SECRET={self.secret}\n")
        self.add_agent("orders")
        self.add_agent("invoices")
        home = load_home(self.path)
        if home.problems:
            raise StartError("\n".join(problem.cause for problem in home.problems))
        return home

    def add_agent(self, name: str) -> None:
        soon = (datetime.now(UTC) + DIGEST_DELAY).isoformat(timespec="seconds")
        source = Path(__file__).with_name(f"{name}.md").read_text("utf-8")
        (self.path / "agents" / f"{name}.md").write_text(source.replace("SOON", soon), "utf-8")

    async def start_daemon(self) -> int:
        """Start the daemon, and return its process id once its triggers are armed."""
        with self._log.open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *(*WAKEFUL, "serve", "--home", self.path),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        for _ in range(START_SECONDS * 10):
            self.raise_if_daemon_exited()
            with contextlib.suppress(httpx.TransportError):
                if (await self.client.get("/readyz")).is_success:
                    return self._process.pid
            await asyncio.sleep(0.1)
        raise StartError(f"the daemon was not ready after {START_SECONDS} seconds")

    def raise_if_daemon_exited(self) -> None:
        if self._process and self._process.returncode is not None:
            log_tail = self._log.read_text("utf-8", "replace").strip()[-2000:]
            raise StartError(f"the daemon ended with status {self._process.returncode}:\n{log_tail}")

    async def stop_daemon(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            process.terminate()
            try:
                await asyncio.wait_for(process.wait(), STOP_SECONDS)
            except TimeoutError:
                process.kill()
                await process.wait()

    async def aclose(self) -> None:
        await self.stop_daemon()
        await self.client.aclose()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
