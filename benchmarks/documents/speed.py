"""Times the reader beside markitdown, and a real daemon while it reads."""

import json
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil

from benchmarks.speed import sender
from benchmarks.speed.bench import HERE, Bench, Figures, get, listens, megabytes, quietly, seconds, until
from benchmarks.speed.contenders import Wakeful, peers_python
from tests.support.postgres import free_port
from wakeful.agents.documents.cache import CACHE
from wakeful.agents.documents.reader import read_document
from wakeful.agents.documents.workers import WORKERS

PEER = Path(__file__).with_name("peer")
ENDINGS = {"report.pdf": "End of page 300", "ledger.xlsx": "REF-50000"}
PAGE_CHARACTERS = 16_000


def _peer(*arguments: object) -> str:
    python = peers_python(".venv-markitdown", PEER / "requirements.txt")
    return subprocess.check_output([python, PEER / "runner.py", *map(str, arguments)], text=True)


def samples(bench: Bench) -> list[Path]:
    _peer("make", folder := bench.folder())
    return [folder / name for name in ENDINGS]


def reading(bench: Bench, files: list[Path]) -> Figures:
    """Seconds to read a whole file. Ours include starting a worker and its imports; markitdown's do not."""

    def cold(file: Path) -> None:
        assert ENDINGS[file.name] in read_document(file.read_bytes(), file.name).text(10**9)[-200:]

    def ours(file: Path) -> float:
        CACHE.clear()
        WORKERS.end_resting()
        return seconds(cold, file)

    figures = {}
    for file in files:
        own = bench.median(partial(ours, file))
        theirs, ending = _peer("read", file).split(maxsplit=1)
        assert ENDINGS[file.name] in ending
        figures[file.name] = {"s": own, "s in markitdown": float(theirs), "x": float(theirs) / own}
    return figures


def paging(bench: Bench, files: list[Path]) -> Figures:
    """Milliseconds to open a file that has been read before, and to take 16,000 characters from it."""

    def page(file: Path, start: int) -> None:
        with file.open("rb") as source:
            size = 0
            for number, line in read_document(source, file.name).lines(start):
                size += len(line) if number >= start else 0
                if size > PAGE_CHARACTERS:
                    return

    figures = {}
    for file in files:
        text = read_document(file.read_bytes(), file.name).text(10**9)
        starts = [text.count("\n", 0, end) for end in (PAGE_CHARACTERS, len(text) - PAGE_CHARACTERS)]
        pairs = [[seconds(page, file, start) * 1000 for start in starts] for _ in range(25)]
        second, last = map(statistics.median, zip(*pairs, strict=True))
        figures[file.name] = {"ms, second page": second, "ms, last page": last}
    return figures


def daemon(bench: Bench, files: list[Path]) -> Figures:
    """One agent's wake while another's folder fills with large files, and the daemon's memory before and after."""
    home, port = Wakeful(bench, "steps-1"), free_port()
    # The agent that reads has a model server of its own, so that the two agents' calls can be told apart.
    bench.spawn([sys.executable, HERE / "model.py", port])
    until(lambda: listens(port))
    provider = f'[providers.other]\napi = "openai-chat"\nbase_url = "http://127.0.0.1:{port}/v1"\n'
    prices = '[models."other:steps-1"]\ninput_usd = 1\noutput_usd = 2\n'
    home.write("wakeful.toml", (home.path / "wakeful.toml").read_text() + provider + prices)
    home.agent("clerk", model="other:steps-1", triggers=[{"watch": "inbox/*"}], thread=None, tools=["read_file"])
    inbox = home.path / "work/clerk/inbox"
    home.start()

    def wake() -> float:
        time.sleep(0.05)
        began, _ = sender.send(home.port, "bench", 1)
        arrivals: list[float] = []
        until(lambda: arrivals.extend(bench.model_report()["arrivals"]) or arrivals, timeout=30, pause=0.02)
        return (arrivals[0] - began) * 1000

    def wakes_while_reading(name: str, content: bytes) -> list[float]:
        (inbox / name).write_bytes(content)
        delays, deadline = [], time.monotonic() + 60
        while not json.loads(get(port, "/"))["arrivals"]:
            assert time.monotonic() < deadline, f"{name} started no run"
            was_converting = _is_converting(home)
            delay = wake()
            delays += [delay] if was_converting else []
        return delays

    wakes_while_reading("warm-up.txt", b"Plain text needs no worker.")
    alone = [wake() for _ in range(40)]
    before = megabytes(home.process)
    # Bytes after the end of a file make it new to the cache.
    copies = [(f"{n}-{file.name}", file.read_bytes() + b"\n" * n) for n in range(3) for file in files]
    meanwhile = [delay for name, content in copies for delay in wakes_while_reading(name, content)]
    until(lambda: not home.process.children(), timeout=60, pause=0.2)
    time.sleep(11)  # The last worker may have ended before the reader fell idle.
    usual, busy = statistics.median(alone), statistics.median(meanwhile)
    return {
        "median wake": {"ms alone": usual, "ms meanwhile": busy, "x": busy / usual},
        "slowest wake": {"ms alone": max(alone), "ms meanwhile": max(meanwhile), "wakes meanwhile": len(meanwhile)},
        "idle memory": {"MB before": before, "MB after": megabytes(home.process)},
    }


def _is_converting(home: Wakeful) -> bool:
    try:
        return any(worker.status() == psutil.STATUS_RUNNING for worker in home.process.children())
    except psutil.NoSuchProcess:
        return False


def install(bench: Bench, files: list[Path]) -> Figures:
    """Megabytes on disk of a new environment with a plain install, pip included."""
    root, folder = HERE.parents[1], bench.folder()
    quietly(["git", "clone", "--quiet", root, folder / "source"])
    quietly([sys.executable, "-m", "venv", folder / "venv"])
    quietly([folder / "venv/bin/pip", "install", "--constraint", root / "constraints.txt", folder / "source"])

    def size(*options: str) -> int:
        return int(subprocess.check_output(["du", "-sm", *options, folder / "venv"]).split()[0])

    return {"environment": {"MB": size("--exclude=__pycache__"), "MB with compiled bytecode": size()}}
