"""Wakeful as its users start it, and its peers. Each takes a number of runs, and says when it began and ended."""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from tests.support.postgres import free_port

from . import sender
from .bench import HERE, Bench, get, quietly, until
from .peers.workload import INSTRUCTIONS, TOOLS

WAKEFUL = Path(sys.executable).with_name("wakeful")
TOKEN = "a-token-for-benchmarks"
HOOK = {"webhook": "github", "secret_env": "HOOK_SECRET"}
# Every call is still reserved and billed; the limits are only out of reach.
_DAILY = {"daily_tokens": 10**12, "daily_usd": 10**6}


class Wakeful:
    def __init__(
        self, bench: Bench, model: str = "steps-5", tools: int = 1, *, at_once: int = 64, database: str | None = None
    ) -> None:
        """A home with the agent `bench`. The daemon is not started."""
        self.path, self.port = bench.folder(), free_port()
        self.database = self.path / "state" / "wakeful.db"
        self._bench = bench
        self._heard: Counter[str] = Counter()
        self.write(".env", f"HOOK_SECRET={sender.SECRET}\nWAKEFUL_TOKEN={TOKEN}\n")
        self.write("wakeful.toml", _settings(bench.model_url, model, self.port, at_once, database))
        self.write("tools/records.py", _TOOLS_FILE.format(workload=(HERE / "peers/workload.py").read_text()))
        names = ["sleep"] if model == "sleeper" else [tool.__name__ for tool in TOOLS[:tools]]
        budget = {"steps": 200, "tokens": 10**7, "usd": 100, **_DAILY}
        self.agent("bench", triggers=[HOOK], thread=None, concurrency=at_once, tools=names, budget=budget)

    def write(self, name: str, text: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def set(self, key: str, value: str) -> None:
        self.write("wakeful.toml", f'{key} = "{value}"\n' + (self.path / "wakeful.toml").read_text())

    def agent(self, name: str, **keys: Any) -> None:
        self.write(f"agents/{name}.md", f"---\n{yaml.dump(keys, Dumper=yaml.CSafeDumper)}---\n{INSTRUCTIONS}\n")

    def start(self) -> "Wakeful":
        log = self.path / "serve.log"
        with log.open("w") as file:
            self.process = self._bench.spawn([WAKEFUL, "--home", self.path, "serve"], stderr=file)
        self._log, self._unread = self._bench.enter_context(log.open()), ""
        self._heard.clear()
        self.expect("ready")
        return self

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait() == 0

    def expect(self, event: str, count: int = 1) -> None:
        """Wait until the log has told of this so many more times. A run's end is logged after its commit."""
        until(lambda: self._listen()[event] >= count, pause=0.01)
        self._heard[event] -= count

    def command(self, *words: Any) -> None:
        quietly([WAKEFUL, "--home", self.path, *words])

    def get(self, path: str) -> bytes:
        return get(self.port, path, Authorization=f"Bearer {TOKEN}")

    def run(self, count: int) -> tuple[float, float]:
        began, _ = sender.send(self.port, "bench", count)
        self.expect("run done", count)
        return began, time.time()

    def _listen(self) -> Counter[str]:
        *lines, self._unread = (self._unread + self._log.read()).split("\n")
        assert self.process.poll() is None, lines
        for entry in map(json.loads, lines):
            assert entry["level"] == "info" and entry["event"] not in ("run failed", "run stopped"), entry
            self._heard[entry["event"]] += 1
        return self._heard


_TOOLS_FILE = """{workload}
from wakeful.agents import tool

globals().update({{function.__name__: tool(effect="read")(function) for function in TOOLS}})
"""


def _settings(url: str, model: str, port: int, at_once: int, database: str | None) -> str:
    lines = [
        f'model = "lab:{model}"\nlisten = "127.0.0.1:{port}"\nconcurrency = {at_once}\ntimezone = "UTC"',
        f'database = "{database}"' if database else "",
        "[budget]",
        *(f"{name} = {limit}" for name, limit in _DAILY.items()),
        f'[providers.lab]\napi = "openai-chat"\nbase_url = "{url}"',
        f'[models."lab:{model}"]\ninput_usd = 1\noutput_usd = 2\n',
    ]
    return "\n".join(lines)


class Peer:
    def __init__(self, bench: Bench, kind: str, model: str, tools: int = 1, database: str | None = None) -> None:
        self.database = bench.folder() / "peer.db"
        command = [peers_python(), HERE / "peers/runner.py", kind, bench.model_url, database or self.database]
        self.process = bench.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._order({"model": model, "tools": tools})

    def run(self, count: int) -> tuple[float, float]:
        self._order(count)
        began, ended = json.loads(self.process.stdout.readline())
        return began, ended

    def _order(self, order: Any) -> None:
        print(json.dumps(order), file=self.process.stdin, flush=True)


@cache
def peers_python(name: str = ".venv-peers", pins: Path = HERE / "peers/requirements.txt") -> Path:
    """The peers' own environment, installed when it is missing or its pins have changed."""
    folder = HERE.parents[1] / name
    python, installed = folder / "bin/python", folder / pins.name
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"installing the peers into {folder.name}", file=sys.stderr)
        quietly([sys.executable, "-m", "venv", folder])
        quietly([python, "-m", "pip", "install", "--requirement", pins])
        shutil.copy(pins, installed)
    return python
