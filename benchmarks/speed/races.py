"""Wakeful beside its peers."""

import random
import sqlite3
import statistics
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.support.postgres import Cluster, free_port

from . import sender
from .bench import HERE, Bench, Figures, listens, until
from .contenders import Peer, Wakeful, peers_python

PEERS = {"LangGraph": "langgraph", "Pydantic AI with DBOS": "dbos", "Pydantic AI, not durable": "pydantic"}
Contenders = dict[str, Wakeful | Peer]


def main(bench: Bench) -> Figures:
    """Runs a second: 300 runs of five steps, on SQLite."""
    return _race(bench, _on_sqlite(bench, 5, 1), runs=300, steps=5)


def ten_tools(bench: Bench) -> Figures:
    """Runs a second: 64 runs of five steps, with ten tools declared."""
    return _race(bench, _on_sqlite(bench, 5, 10), runs=64, steps=5)


def fifty_steps(bench: Bench) -> Figures:
    """Runs a second: 8 runs of fifty steps."""
    return _race(bench, _on_sqlite(bench, 50, 1), runs=8, steps=50)


def postgres(bench: Bench) -> Figures:
    """Runs a second: 300 runs of five steps, on PostgreSQL."""
    cluster = bench.enter_context(Cluster(durable=True))
    contenders = {
        "Pydantic AI with DBOS": Peer(bench, "dbos", "steps-5", database=cluster.new_database()),
        "Wakeful": Wakeful(bench, database=cluster.new_database()).start(),
    }
    return _race(bench, contenders, runs=300, steps=5)


def _on_sqlite(bench: Bench, steps: int, tools: int) -> Contenders:
    peers = {name: Peer(bench, kind, f"steps-{steps}", tools) for name, kind in PEERS.items()}
    return {"Wakeful": Wakeful(bench, f"steps-{steps}", tools).start(), **peers}


def _race(bench: Bench, contenders: Contenders, runs: int, steps: int) -> Figures:
    def rate(contender: Wakeful | Peer, count: int = runs) -> float:
        began, ended = contender.run(count)
        assert len(bench.model_report()["arrivals"]) == count * steps
        return count / (ended - began)

    for contender in contenders.values():
        rate(contender, 2)
    return bench.alternate({name: partial(rate, contender) for name, contender in contenders.items()})


def wake(bench: Bench) -> Figures:
    """Milliseconds from a trigger to the first model call."""
    contenders = {"DBOS queue": Peer(bench, "dbos-queue", "steps-1"), "Wakeful": Wakeful(bench, "steps-1").start()}
    chance = random.Random(1)

    def delay(contender: Wakeful | Peer, pause: float) -> float:
        time.sleep(pause)
        began, _ = contender.run(1)
        return (bench.model_report()["arrivals"][0] - began) * 1000

    def usual_delay(contender: Wakeful | Peer) -> float:
        # The queue polls once a second, so triggers come at every phase of a second.
        return statistics.median(delay(contender, (fifth + chance.random()) / 5) for fifth in range(5))

    first = delay(contenders["Wakeful"], 3)
    delay(contenders["DBOS queue"], 0)
    figures = bench.alternate({name: partial(usual_delay, contender) for name, contender in contenders.items()})
    return figures | {"Wakeful, first after a start": first}


def webhooks(bench: Bench) -> Figures:
    """Signed 1 KB webhooks stored a second, with the agent paused."""
    wakeful, port = Wakeful(bench).start(), free_port()
    wakeful.command("pause", "bench")
    bench.spawn([peers_python(), HERE / "peers/hooks.py", port, bench.folder() / "hooks.db", sender.SECRET])
    until(lambda: listens(port))

    def rate(port: int) -> float:
        began, ended = sender.send(port, "bench", 5000, size=950)
        return 5000 / (ended - began)

    return bench.alternate({"Wakeful": partial(rate, wakeful.port), "Bare FastAPI": partial(rate, port)})


def disk(bench: Bench) -> Figures:
    """Growth of the database for a run, as a multiple of the bytes of its messages."""
    figures = {f"Wakeful, {n} steps": _growth(bench, Wakeful(bench, f"steps-{n}").start(), 10) for n in (25, 50, 100)}
    return figures | {"LangGraph, 100 steps": _growth(bench, Peer(bench, "langgraph", "steps-100"), 1)}


def _growth(bench: Bench, contender: Wakeful | Peer, runs: int) -> float:
    contender.run(1)
    before = _size(contender.database)
    contender.run(runs)
    return (_size(contender.database) - before) / runs / bench.model_report()["message_bytes"]


def _size(database: Path) -> int:
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[
            0
        ]
