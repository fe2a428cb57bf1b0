"""Faults against real daemons at work: `python -m benchmarks.chaos`. It exits with 1 on any finding."""

import argparse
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
from .faults import CLUSTER_FAULTS, KINDS, ONE_NODE_FAULTS, Faults
from .launcher import Node
from .load import under_load
from .owner import Owner
from .patches import drop_intents
from .pooler import pgbouncer
from .world import CAP, World


async def main(options: argparse.Namespace, folder: Path) -> bool:
    async with contextlib.AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(durable=True)) if options.nodes > 1 else None
        database = cluster and cluster.new_database()
        world = World(folder, stack.enter_context(ModelServer(record=False)), database, options.seed)
        world.add_other_agents()
        await stack.enter_async_context(world.opened())
        patch, proxies = drop_intents if options.without_intents else None, {}
        port = cluster and cluster.port
        if cluster and options.pooler:
            port = stack.enter_context(pgbouncer(folder, cluster.port, options.pooler))
        for _ in range(options.nodes):
            proxy = port and await stack.enter_async_context(CuttingProxy(port))
            proxies[stack.enter_context(Node(world.home.path, proxy and proxy.before(database), patch))] = proxy
        nodes, owner, began = list(proxies), Owner(world, timeout=1.0), time.monotonic()
        faults = Faults(world, owner, proxies, cluster, options.seed)
        async with under_load(world, nodes, owner, threads=24 if cluster else 6):
            await faults.run(options.faults, options.kinds)
        for node in nodes:
            node.kill()
        audit = await world.store.read(Audit, world)
        _report(world, faults, audit, time.monotonic() - began)
        return not any(audit.findings.values())


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _report(world: World, faults: Faults, audit: Audit, seconds: float) -> None:
    endings = Counter(" ".join(filter(None, [run.status, run.reason])) for run in audit.runs.values())
    print(f"faults      {_listed(faults.made)}, in {seconds:.0f} s")
    print(f"they met    {_listed(faults.met)}")
    print(f"events      {_listed(Counter(event.kind for event in audit.events))}")
    print(f"runs        {_listed(endings)}; {audit.count('cut'):,} cuts, {audit.count('resumed'):,} resumed")
    provider, recorded = world.provider, audit.count("reply") + audit.count("summary")
    print(f"model calls {len(provider.sales):,} bought, {recorded:,} recorded")
    hang_ups = Counter("calls" if call.job else "probes" for call in provider.hang_ups)
    print(f"hung up on  {_listed(hang_ups) or 'nothing'}; {audit.count('probe'):,} probes were answered")
    effects = Counter(effect[0] for effect in world.effects().elements())
    print(f"effects     {_listed(effects)}; {audit.count('result', 'unknown'):,} unknown outcomes")
    billed, days = world.capped_spend
    print(f"capped      billed {billed:,} of {CAP * len(days):,} tokens\n")
    for check, cases in audit.findings.items():
        print(f"{len(cases):>5} {check}", *cases[:3])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--nodes", type=int, default=1, help="more than one share a PostgreSQL, and meet more faults")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--pooler", choices=["session", "transaction"], help="put PgBouncer before the PostgreSQL")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without-intents", action="store_true", help="take the intent record out: this must fail")
    arguments = parser.parse_args()
    if arguments.nodes == 1 and set(arguments.kinds) <= CLUSTER_FAULTS.keys() - ONE_NODE_FAULTS.keys():
        parser.error("these kinds of fault need more than one node")
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So no daemon is left behind.
    scratch = Path(tempfile.mkdtemp(prefix="wakeful-chaos-"))
    if not uvloop.run(main(arguments, scratch)):
        sys.exit(f"the home, its logs and the ledger are kept in {scratch}")
    shutil.rmtree(scratch)
