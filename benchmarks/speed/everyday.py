"""Commands, pages and upkeep, in a small home and in one with a long history."""

import json
import time
from functools import partial

from . import homes
from .bench import Bench, Figures, seconds, until
from .contenders import Wakeful

SIZES = {"small": (10, 100, 1000), "large": (100, 100_000, 1_000_000)}
COMMANDS = [
    *("--help", "check", "status", "agents", "runs", "runs --status failed", "show RUN", "events", "why bench"),
    *("next agent-1", "cost", "notes bench", "state bench", "pause agent-1", "run bench --json"),
]
PAGES = [
    *("/", "/agents", "/agents/bench", "/runs", "/runs/RUN", "/events", "/cost", "/metrics"),
    *("/api/overview", "/api/agents", "/api/agents/bench/why", "/api/runs", "/api/runs?status=done"),
    *("/api/runs/RUN", "/api/events", "/api/cost"),
]


def everyday(bench: Bench) -> Figures:
    """Milliseconds. Small: 10 agents, 100 runs, 1,000 events. Large: 100, 100,000 and 1,000,000."""
    figures: Figures = {}
    for size, counts in SIZES.items():
        home = homes.with_history(bench, *counts).start()
        for name, taken in _timings(bench, home).items():
            figures.setdefault(name, {})[size] = taken * 1000
    return figures


def _timings(bench: Bench, home: Wakeful) -> dict[str, float]:
    run_id = json.loads(home.get("/api/runs"))[0]["id"]

    def wake() -> float:
        bench.model_report()
        began, _ = home.run(1)
        return bench.model_report()["arrivals"][0] - began

    timings = {"trigger to first model call": bench.median(wake)}
    for command in COMMANDS:
        timings[command] = bench.median(partial(seconds, home.command, *command.replace("RUN", run_id).split()))
    for page in PAGES:
        timings[f"GET {page}"] = bench.median(partial(seconds, home.get, page.replace("RUN", run_id)))
    timings["backup, once"] = seconds(home.command, "backup", bench.folder() / "backup.db")
    home.stop()
    return timings


def pruning(bench: Bench) -> Figures:
    """Removing 100,000 runs and 1,000,000 events at once, while a run starts every second."""
    home = homes.with_history(bench, *SIZES["large"])
    home.set("retention", "10m")
    home.start().run(1)
    began, runs = time.time(), []

    def is_pruned() -> bool:
        runs.append(seconds(home.run, 1))
        oldest = homes.ask(home, "SELECT at FROM events WHERE run_id IS NULL ORDER BY run_id, number LIMIT 1")
        return oldest > began - 1200

    until(is_pruned, timeout=600, pause=1)
    return {"s": time.time() - began, "slowest run meanwhile, ms": max(runs) * 1000}


def files(bench: Bench) -> Figures:
    """Seconds for a new file to wake its agent, among many that are known. The settle time is 0.1 s."""
    return {f"{count:,} files": _among_files(bench, count) for count in (10_000, 100_000)}


def _among_files(bench: Bench, count: int) -> Figures:
    home = Wakeful(bench, "steps-1")
    home.agent("reader", triggers=[{"watch": "**/*.txt", "settle": "0.1s", "filter": "contains(path, 'new-')"}])
    for n in range(count):
        home.write(f"work/reader/{n // 1000}/{n}.txt", "old")
    began = time.time()
    home.start()
    until(lambda: homes.ask(home, "SELECT MAX(number) FROM events") == count, pause=0.2)
    taken_in = time.time() - began

    def drop(stopped: bool) -> float:
        if stopped:
            home.stop()
        began = time.time()
        home.write(f"work/reader/0/new-{began}.txt", "new")
        if stopped:
            home.start()
        home.expect("run done")
        return homes.ask(home, "SELECT MAX(at) FROM events WHERE run_id > ''") - began

    figures = {
        "taking all in, once": taken_in,
        "while serving": bench.median(partial(drop, False)),
        "start and rescan": bench.median(partial(drop, True)),
    }
    home.stop()
    return figures
