"""Faults against real daemons at work: `python -m benchmarks.chaos`. It exits with 1 on any finding."""

import argparse
import asyncio
import contextlib
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop

from support.cutting_proxy import CuttingProxy
from support.model_server import ModelServer
from support.postgres import Cluster

from .audit import Audit
from .faults import Faults
from .launcher import Node
from .patches import drop_intents
from .pooler import pgbouncer
from .traffic import Owner, Traffic, unfinished
from .world import CAP, World

LONGEST_WIND_DOWN = 180


async def main(options: argparse.Namespace, folder: Path) -> bool:
    async with contextlib.AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(durable=True)) if options.nodes > 1 else None
        database = cluster and cluster.new_database()
        world = World(folder, stack.enter_context(ModelServer(record=False)), database, options.seed)
        world.add_other_triggers()
        await stack.enter_async_context(world.opened())
        patch, proxies = drop_intents if options.without_intents else None, {}
        port = cluster and cluster.port
        if cluster and options.pooler:
            port = stack.enter_context(pgbouncer(folder, cluster.port, options.pooler))
        for _ in range(options.nodes):
            proxy = port and await stack.enter_async_context(CuttingProxy(port))
            proxies[stack.enter_context(Node(world.home.path, proxy and proxy.before(database), patch))] = proxy
        nodes, faults, began = list(proxies), Faults(world.store, options.seed), time.monotonic()
        for node in nodes:
            await node.ready()
        traffic = Traffic(world, nodes, threads=24 if cluster else 6)
        async with asyncio.TaskGroup() as group:
            owner = group.create_task(Owner(world, 1.0, faults.frozen_since).run())
            sending = group.create_task(traffic.run())
            if cluster:
                await faults.trouble_nodes(proxies, cluster, options.faults)
            else:
                await faults.kill_again_and_again(nodes[0], options.faults)
            traffic.flowing = False
            await sending
            await _wind_down(world)
            owner.cancel()
        for node in nodes:
            node.kill()
        audit = await world.store.read(Audit, world)
        _report(world, faults, audit, time.monotonic() - began)
        return not any(audit.findings.values())


async def _wind_down(world: World) -> None:
    """Whatever is not finished by then, the audit finds."""
    deadline, quiet = time.monotonic() + LONGEST_WIND_DOWN, 0
    while quiet < 4 and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
        quiet = 0 if await world.store.read(unfinished) else quiet + 1


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _report(world: World, faults: Faults, audit: Audit, seconds: float) -> None:
    endings = Counter(" ".join(filter(None, [run.status, run.reason])) for run in audit.runs.values())
    print(f"faults      {_listed(faults.made)}, in {seconds:.0f} s")
    print(f"they met    {_listed(faults.met)}")
    print(f"events      {_listed(Counter(event.kind for event in audit.events))}")
    print(f"runs        {_listed(endings)}; {audit.count('cut'):,} cuts, {audit.count('resumed'):,} resumed")
    print(f"model calls {len(world.sales):,} bought, {audit.count('reply') + audit.count('summary'):,} recorded")
    effects = Counter(effect[0] for effect in world.effects().elements())
    print(f"effects     {_listed(effects)}; {audit.count('result', 'unknown'):,} unknown outcomes")
    print(f"capped      billed {world.billed['capped']:,} of {CAP:,} tokens\n")
    for check, cases in audit.findings.items():
        print(f"{len(cases):>5} {check}", *cases[:3])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--nodes", type=int, default=1, help="more than one share a PostgreSQL, and meet more faults")
    parser.add_argument("--pooler", choices=["session", "transaction"], help="put PgBouncer before the PostgreSQL")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without-intents", action="store_true", help="take the intent record out: this must fail")
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So no daemon is left behind.
    scratch = Path(tempfile.mkdtemp(prefix="wakeful-chaos-"))
    if not uvloop.run(main(parser.parse_args(), scratch)):
        sys.exit(f"the home, its log and the ledger are kept in {scratch}")
    shutil.rmtree(scratch)
