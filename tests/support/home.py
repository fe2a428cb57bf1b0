"""A home on the scripted model, with a daemon in the test's own loop or `wakeful` as a real process."""

import asyncio
import contextlib
import inspect
import json
import subprocess
import sys
import textwrap
import time

import httpx
import yaml

from support.postgres import free_port
from wakeful.scheduler.daemon.main import Daemon
from wakeful.state.queue import inbox, journal, runs
from wakeful.state.queue.inbox import Arrival, event_data
from wakeful.state.queue.options import RunOptions
from wakeful.state.types import ENDED

WAKEFUL = [sys.executable, "-m", "wakeful.scheduler"]
HOOK_SECRET = "hook-secret-for-tests"
OWNER_TOKEN = "owner-token-for-tests"
HOOK = {"webhook": "token", "secret_env": "HOOK_SECRET"}


async def until(condition, timeout=20):
    """Poll a plain or async function until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)


class Home:
    """The model `lab:small` costs $1 a million tokens in, and $2 out."""

    def __init__(self, path, model, database_url=None, clock=None):
        self.path, self.model, self.database_url, self.clock = path, model, database_url, clock
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.daemon = None
        self.write(".env", f"HOOK_SECRET={HOOK_SECRET}\nWAKEFUL_TOKEN={OWNER_TOKEN}\n")
        self.settings()

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def settings(self, top="", tables="", context=128_000):
        """`top` holds further top-level keys, `tables` further tables."""
        database = f'database = "{self.database_url}"' if self.database_url else ""
        lines = [
            f'model = "lab:small"\nlisten = "127.0.0.1:{self.port}"\ntimezone = "UTC"\n{database}\n{top}',
            f'[providers.lab]\napi = "openai-chat"\nbase_url = "{self.model.url}"',
            f'[models."lab:small"]\ninput_usd = 1\noutput_usd = 2\ncontext = {context}',
            textwrap.dedent(tables),
        ]
        self.write("wakeful.toml", "\n".join(lines))

    def agent(self, name="a", instructions="Do the job.", **keys):
        front = f"---\n{yaml.safe_dump(keys)}---\n" if keys else ""
        return self.write(f"agents/{name}.md", f"{front}{instructions}\n")

    def tools(self, source, name="mine"):
        self.write(f"tools/{name}.py", "from wakeful.agents import Context, tool\n" + textwrap.dedent(source))

    async def start(self):
        self.daemon = await Daemon(self.path, self.clock).__aenter__()
        self.store = self.daemon.store

    async def stop(self):
        daemon, self.daemon = self.daemon, None
        if daemon:
            daemon.dispatcher.abort_steps()
            await daemon.__aexit__()

    async def restart(self):
        await self.stop()
        await self.start()

    async def send(self, agent="a", body="go", *, thread="main", **options):
        """Queue a run, starting the daemon if need be, and return its id. `options` are the run's."""
        if not self.daemon:
            await self.start()
        data = event_data("webhook", "test", self.store.clock.now(), body=body)
        arrival = Arrival(agent, "test", data, thread=thread, options=RunOptions(**options))
        return (await self.store.write(inbox.accept, arrival)).run_id

    async def settled(self, run_id, *statuses):
        """The run's row, once it has ended or waits, or has one of these statuses."""

        async def look():
            run = await self.store.read(runs.find, run_id)
            return run.status in (statuses or (*ENDED, "waiting")) and run

        return await until(look)

    async def ended(self, run_id):
        return await self.settled(run_id, *ENDED)

    async def run(self, agent="a", body="go", **options):
        return await self.settled(await self.send(agent, body, **options))

    async def journal(self, run, kind=None):
        entries = await self.store.read(journal.read, run.number)
        return [entry for entry in entries if kind in (None, entry.kind)]

    async def post(self, agent="a", body=None, headers=None):
        """To a trigger made from `HOOK`."""
        headers = {"Authorization": f"Bearer {HOOK_SECRET}", **(headers or {})}
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            return await client.post(f"{self.url}/hooks/{agent}", json=body or {}, headers=headers)

    def command(self, *arguments, **options):
        """Run `wakeful` to its end. It blocks, so beside a daemon in the test's loop call it through `to_thread`."""
        command = [*WAKEFUL, "--home", str(self.path), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)

    def report(self, *arguments):
        return json.loads(self.command(*arguments, "--json").stdout)

    @contextlib.contextmanager
    def process(self, **options):
        """A real `wakeful serve`, ready. Its log is `serve.log` in the home."""
        with open(self.path / "serve.log", "a") as log:
            process = subprocess.Popen([*WAKEFUL, "--home", str(self.path), "serve"], stderr=log, **options)
        try:
            deadline = time.monotonic() + 60
            while not self._is_ready():
                assert process.poll() is None and time.monotonic() < deadline, (self.path / "serve.log").read_text()
                time.sleep(0.05)
            yield process
        finally:
            process.kill()
            process.wait()

    def _is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", trust_env=False, verify=False).status_code == 200
        return False
