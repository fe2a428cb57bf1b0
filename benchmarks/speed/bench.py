"""What all measures share: a scratch folder, the model server, processes that end with the measure, and medians."""

import contextlib
import http.client
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil

from tests.support.postgres import free_port

HERE = Path(__file__).parent
Figures = dict[str, Any]


class Bench(contextlib.ExitStack):
    def __init__(self, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds
        # /tmp is often in memory, where a commit costs nothing.
        self._scratch = self.enter_context(tempfile.TemporaryDirectory(prefix="wakeful-speed-", dir="/var/tmp"))
        self._model_port = free_port()
        self.model_url = f"http://127.0.0.1:{self._model_port}/v1"
        self.spawn([sys.executable, HERE / "model.py", self._model_port])
        until(lambda: listens(self._model_port))

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def spawn(self, command: list[Any], **options: Any) -> psutil.Popen:
        process = psutil.Popen(list(map(str, command)), text=True, **options)
        self.callback(end, process)
        return process

    def model_report(self) -> dict[str, Any]:
        return json.loads(get(self._model_port, "/"))

    def alternate(self, trials: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        """Each in turn, round after round, so that a slow spell of the machine falls on all."""
        samples: dict[str, list[float]] = {name: [] for name in trials}
        for _ in range(self.rounds):
            for name, trial in trials.items():
                samples[name].append(trial())
        for name, values in samples.items():
            print(f"    {name}: {' '.join(f'{value:.4g}' for value in values)}", file=sys.stderr)
        return {name: statistics.median(values) for name, values in samples.items()}

    def median(self, trial: Callable[[], float]) -> float:
        return statistics.median(trial() for _ in range(self.rounds))


def end(process: psutil.Popen) -> None:
    if process.poll() is None:
        process.kill()
        process.communicate()


def until(condition: Callable[[], Any], timeout: float = 300, pause: float = 0.005) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def get(port: int, path: str, **headers: str) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        assert response.status == 200, (path, response.status)
        return response.read()


def seconds(work: Callable[..., Any], *args: Any) -> float:
    began = time.perf_counter()
    work(*args)
    return time.perf_counter() - began


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def quietly(command: list[Any]) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stdout[-2000:], done.stderr[-2000:])


def show(figures: Figures) -> None:
    for name, value in figures.items():
        parts = value if isinstance(value, dict) else {"": value}
        print(f"  {name:<32}" + "".join(f"{number:>12,.2f} {unit}" for unit, number in parts.items()), flush=True)
