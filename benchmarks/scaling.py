"""Four nodes against one, and what a step costs PostgreSQL: `python -m benchmarks.scaling [--concurrency N]`."""

import argparse
import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.chaos.backlog import queue, serving
from support.home import Home
from support.model_server import ModelServer, call, finish
from support.postgres import Cluster
from wakeful.state.db.transaction import Tx

LATENCY, ROUNDS, ENOUGH = 1.0, 10, 3.6
SCRIPT = (call("look"), call("pay"), finish())
TOOLS = """
    @tool(effect="read")
    async def look() -> str:
        return "A line of what was found. " * 40

    @tool
    async def pay() -> str:
        return "paid"
"""


def _server_seconds(tx: Tx) -> float:
    """The processor time of PostgreSQL's processes, those that have ended included."""
    backend = Path(f"/proc/{tx.value('SELECT pg_backend_pid()')}/stat")
    server, ticks = backend.read_text().rpartition(")")[2].split()[1], 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if server in (stat.parent.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return ticks / 100


def _meters(tx: Tx) -> tuple[float, ...]:
    sql = """SELECT (SELECT SUM(batch) FROM receipts), pg_current_wal_lsn() - '0/0',
        pg_database_size(current_database()), (SELECT COUNT(*) FROM runs WHERE status = 'done')"""
    return _server_seconds(tx), *map(float, tx.rows(sql)[0])


async def measure(database: str, count: int, concurrency: int) -> float:
    """Runs a second."""
    with tempfile.TemporaryDirectory() as folder, ModelServer(record=False) as model:
        model.respond = lambda request: SCRIPT[len(request.results)].but(delay=LATENCY)
        home, runs = Home(Path(folder), model, database), count * concurrency * ROUNDS
        home.settings(f"concurrency = {concurrency}")
        home.tools(TOOLS)
        home.agent(tools=["look", "pay"], concurrency=runs)
        async with serving(home, count) as (store, _):
            before = await store.read(_meters)
            await store.write(queue, ["a"], runs)
            while await store.read(lambda tx: tx.value("SELECT 1 FROM runs WHERE ended_at IS NULL LIMIT 1")):
                await asyncio.sleep(0.5)
            after = await store.read(_meters)
            ends = await store.read(lambda tx: [run.ended_at for run in tx.rows("SELECT * FROM runs")])
    # From the first round to the last but one, so that neither the start nor the empty queue at the end counts.
    slots, steps = count * concurrency, runs * len(SCRIPT)
    ends.sort()
    rate = slots * (ROUNDS - 2) / (fmean(ends[-2 * slots : -slots]) - fmean(ends[:slots]))
    cpu, commits, log, size, done = (later - earlier for earlier, later in zip(before, after, strict=True))
    assert done == runs
    print(
        f"{count} nodes: {rate:.1f} runs and {rate * len(SCRIPT):.0f} steps a second; a step costs PostgreSQL "
        f"{cpu / steps * 1000:.2f} ms of processor time, {commits / steps:.2f} commits, "
        f"{log / steps / 1000:.1f} kB of log and {size / steps / 1000:.1f} kB of tables"
    )
    return rate


async def main(concurrency: int) -> bool:
    with Cluster(durable=True) as cluster:
        one, four = [await measure(cluster.new_database(), count, concurrency) for count in (1, 4)]
    print(f"four nodes finish {four / one:.2f} times the runs of one")
    return four / one >= ENOUGH


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, default=16, help="of each node")
    sys.exit(not asyncio.run(main(parser.parse_args().concurrency)))
