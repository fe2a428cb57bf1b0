"""What is done to the daemons, and how much of it met them at work."""

import asyncio
import math
import os
import random
import signal
import time
from collections import Counter
from typing import Any

from support.cutting_proxy import CuttingProxy
from support.postgres import Cluster
from wakeful.state.db.store import Store
from wakeful.state.db.transaction import Tx

from .launcher import Node

PAST_THE_LEASE = 14.0


def _at_work(tx: Tx) -> list[Any]:
    return tx.rows(
        """SELECT node, hold, (SELECT kind FROM journal WHERE run = number AND position = length - 1) AS last
        FROM runs WHERE status = 'running'"""
    )


class Faults:
    def __init__(self, store: Store, seed: int) -> None:
        self.made: Counter[str] = Counter()
        self.met: Counter[str] = Counter()
        self._store, self._random = store, random.Random(seed)
        self._frozen: dict[Node, float] = {}

    def frozen_since(self) -> float:
        return min(self._frozen.values(), default=math.inf)

    async def kill_again_and_again(self, node: Node, count: int) -> None:
        for _ in range(count):
            if self._random.random() < 0.95:  # The others hit its start and its recovery.
                await node.ready()
                await asyncio.sleep(0.1)
            await asyncio.sleep(self._random.uniform(0, 0.3))
            await self._kill(node)

    async def trouble_nodes(self, proxies: dict[Node, CuttingProxy], cluster: Cluster, count: int) -> None:
        """Faults overlap, but a node has one at a time."""
        kinds: list[str] = []
        busy: dict[Node, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                await asyncio.sleep(self._random.uniform(0.3, 2))
                while not (free := [node for node in proxies if node not in busy or busy[node].done()]):
                    await asyncio.wait(busy.values(), return_when=asyncio.FIRST_COMPLETED)
                if not kinds:
                    kinds = ["kill", "cut"] * 3 + ["freeze", "long freeze", "silence", "database restart"]
                    self._random.shuffle(kinds)
                node, kind = self._random.choice(free), kinds.pop()
                if kind == "database restart":
                    await self._note(kind, *proxies)
                    await asyncio.to_thread(cluster.stop)
                    await asyncio.to_thread(cluster.start)
                else:
                    busy[node] = group.create_task(self._trouble(kind, node, proxies[node], self._random.random()))

    async def _trouble(self, kind: str, node: Node, proxy: CuttingProxy, chance: float) -> None:
        if kind == "kill":
            await self._kill(node)
        elif kind == "cut":
            proxy.cut()
            proxy.refusing = True
            await self._note(kind, node)
            await asyncio.sleep(2 * chance)
            proxy.refusing = False
        elif kind == "silence":
            proxy.silence()
            await self._note(kind, node)
        else:
            self._frozen[node] = time.monotonic()
            node.send(signal.SIGSTOP)
            await self._note(kind, node)
            await asyncio.sleep(PAST_THE_LEASE if kind == "long freeze" else 3 * chance)
            node.send(signal.SIGCONT)
            await asyncio.sleep(1)
            del self._frozen[node]
        await self._back(node)

    async def _back(self, node: Node) -> None:
        """A daemon that starts while the database is away ends with an error, and its supervisor starts it again."""
        while await node.readiness() != 200:
            if node.process.exitcode == os.EX_TEMPFAIL:
                node.start()
            assert node.process.exitcode in (None, os.EX_TEMPFAIL), f"a daemon ended with {node.process.exitcode}"
            await asyncio.sleep(0.1)

    async def _kill(self, node: Node) -> None:
        assert node.process.is_alive(), "a daemon ended by itself"
        node.kill()
        await self._note("kill", node)
        node.start()

    async def _note(self, kind: str, *nodes: Node) -> None:
        runs = [run for run in await self._store.read(_at_work) if any(node.holds(run.node) for node in nodes)]
        self.made[kind] += 1
        self.met["runs at work"] += bool(runs)
        self.met["a model call in flight"] += any(run.hold for run in runs)
        self.met["an unsafe call in flight"] += any(run.last == "intent" for run in runs)
