"""Which faults are made and when, and how many of them met the daemons at work."""

import asyncio
import contextlib
import itertools
import math
import os
import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import partial
from random import Random
from typing import Any, NamedTuple

from support.cutting_proxy import CuttingProxy
from support.model_server import Step, fail, hang_up
from support.postgres import Cluster
from wakeful.state.db.transaction import Tx

from . import edits
from .launcher import Node
from .owner import Approve, Owner, by_api, by_command
from .world import World, recorded_in

PAST_THE_LEASE = 14.0
LONGEST_FAULT = 120
"""A fault that waits for the daemon gives up after this long, and leaves its run for the audit to find."""
HOUR, DAY = 3600, 86400


class Kind(NamedTuple):
    """A kind of fault in the world around the daemons."""

    weight: int
    targets: tuple[str, ...]
    """It strikes one of these, and each has one fault at a time."""
    make: Callable[[World, str, Random], Awaitable[None]]
    edits_referrer: bool = False
    is_alone: bool = False
    """Whether the next fault waits for its end. A daemon that keeps being killed never reports stranded runs."""


async def _step_clock(world: World, target: str, random: Random, *, direction: int) -> None:
    with recorded_in(world.clock_steps):
        world.clock.offset = direction * random.choice([HOUR, DAY, DAY])
        await asyncio.sleep(random.uniform(2.5, 4))
        world.clock.offset = 0


async def _outage(world: World, target: str, random: Random, *, failures: list[Step]) -> None:
    world.provider.begin_outage(random.choice(failures))
    await asyncio.sleep(random.uniform(3, 6))
    world.provider.end_outage()


async def _double_calls(world: World, target: str, random: Random) -> None:
    world.provider.doubles_calls = True
    await asyncio.sleep(2)
    world.provider.doubles_calls = False


_RENAME = partial(edits.rename_agent, edits=False, patience=5)
_REFUSALS = [fail(429), fail(429, headers={"Retry-After": "1"}), fail(503)]
_ANY_AGENT = ("orders", "helper", "follower", "filer", "clock")
# An `after` trigger has no record outside the daemon of what it may miss while it is out, so `follower` stays in.
_REMOVABLE = ("orders", "helper", "filer", "clock")
WORLD_FAULTS = {
    "glob-change": Kind(4, ("filer",), edits.change_glob),
    "trigger-rename": Kind(4, ("orders", "follower", "filer", "clock"), edits.rename_trigger),
    "trigger-removal": Kind(2, ("orders", "filer", "clock"), partial(edits.take_out, switch="has_triggers")),
    "instructions-edit": Kind(2, _ANY_AGENT, edits.edit_instructions),
    "broken-file": Kind(2, _ANY_AGENT, edits.break_file),
    "agent-disabled": Kind(2, _REMOVABLE, partial(edits.take_out, switch="enabled")),
    "agent-removal": Kind(2, _REMOVABLE, partial(edits.take_out, switch="exists")),
    "agent-rename": Kind(2, ("orders", "follower", "filer", "clock"), _RENAME, edits_referrer=True),
    "subagent-rename": Kind(1, ("helper",), _RENAME, edits_referrer=True),
    "rename-by-command": Kind(1, _ANY_AGENT, partial(_RENAME, edits=True, patience=0), edits_referrer=True),
    "rename-when-told": Kind(
        1, ("orders",), partial(_RENAME, edits=True, patience=math.inf), edits_referrer=True, is_alone=True
    ),
    "clock-ahead": Kind(1, ("system clock",), partial(_step_clock, direction=1)),
    "clock-back": Kind(1, ("system clock",), partial(_step_clock, direction=-1)),
    "hang-up": Kind(1, ("provider",), partial(_outage, failures=[hang_up()])),
    "refusal": Kind(1, ("provider",), partial(_outage, failures=_REFUSALS)),
    "doubled-call": Kind(2, ("provider",), _double_calls),
}
REPEATS: dict[str, Approve] = {"repeated-command": by_command, "repeated-api-call": by_api}
ONE_NODE_FAULTS = {"kill": 50}
CLUSTER_FAULTS = {"kill": 12, "cut": 12, "freeze": 4, "long-freeze": 4, "silence": 4, "database-restart": 4}
KINDS = [*CLUSTER_FAULTS, *WORLD_FAULTS, *REPEATS]


def _at_work(tx: Tx) -> list[Any]:
    return tx.rows(
        """SELECT node, hold, (SELECT kind FROM journal WHERE run = number AND position = length - 1) AS last
        FROM runs WHERE status = 'running'"""
    )


class Faults:
    """Makes faults in a random order. They overlap, but a node or another target has one at a time."""

    def __init__(
        self, world: World, owner: Owner, proxies: dict[Node, CuttingProxy | None], cluster: Cluster | None, seed: int
    ) -> None:
        self.made: Counter[str] = Counter()
        self.met: Counter[str] = Counter()
        self._world, self._owner, self._proxies, self._cluster = world, owner, proxies, cluster
        self._nodes, self._random = list(proxies), Random(seed)
        self._busy: dict[Node | str, asyncio.Task[None]] = {}
        repeats = {name: Kind(2, (name,), partial(self._repeat, approve)) for name, approve in REPEATS.items()}
        self._kinds = WORLD_FAULTS | repeats

    async def run(self, count: int, kinds: Collection[str] = KINDS) -> None:
        async with asyncio.TaskGroup() as self._group:
            for name in itertools.islice(self._order(kinds), count):
                if name in self._kinds:
                    await self._trouble_world(name)
                elif self._cluster:
                    await self._trouble_cluster(name, self._cluster)
                else:
                    await self._kill_the_only_node()

    def _order(self, kinds: Collection[str]) -> Iterator[str]:
        """Begin with every kind once, so that a short run meets them all. Then go by their weights."""
        weights = CLUSTER_FAULTS if self._cluster else ONE_NODE_FAULTS
        weights = weights | {name: kind.weight for name, kind in self._kinds.items()}
        weights = {name: weight for name, weight in weights.items() if name in kinds}
        first = [*weights, *["kill"] * (len(weights) if "kill" in weights and not self._cluster else 0)]
        yield from self._random.sample(first, len(first))
        while True:
            yield from self._random.choices(list(weights), list(weights.values()))

    async def _free(self, targets: Collection[Any]) -> Any:
        """Return one of the targets that has no fault, as soon as there is one."""
        while not (free := [target for target in targets if target not in self._busy or self._busy[target].done()]):
            await asyncio.wait([self._busy[target] for target in targets], return_when=asyncio.FIRST_COMPLETED)
        return self._random.choice(free)

    async def _trouble_world(self, name: str) -> None:
        """A third of these faults begin while a daemon is down, which then meets them at its start."""
        kind = self._kinds[name]
        target = await self._free(kind.targets)
        referrer = await self._free([edits.REFERRERS.get(target, target) if kind.edits_referrer else target])
        node = await self._free(self._nodes)
        await self._back(node)
        if is_down := self._random.random() < 1 / 3:
            node.kill()
        await self._note(name, *self._nodes, target=target)
        self.met["a daemon down"] += is_down
        making = self._group.create_task(self._make(kind, target, Random(self._random.random())))
        self._busy[target] = self._busy[referrer] = making
        await asyncio.sleep(0.05 if is_down else self._random.uniform(0, 0.8))
        if is_down:
            node.start()
            self._busy[node] = self._group.create_task(self._back(node))
        if kind.is_alone:
            await making

    async def _make(self, kind: Kind, target: str, random: Random) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_FAULT):
                await kind.make(self._world, target, random)

    async def _repeat(self, approve: Approve, world: World, target: str, random: Random) -> None:
        await self._owner.approve_twice([node.url for node in self._nodes], approve)

    async def _kill_the_only_node(self) -> None:
        node = await self._free(self._nodes)
        if self._random.random() < 0.95:  # The others hit its start and its recovery.
            await node.ready()
            await asyncio.sleep(0.1)
        await asyncio.sleep(self._random.uniform(0, 0.3))
        await self._kill(node)

    async def _trouble_cluster(self, kind: str, cluster: Cluster) -> None:
        await asyncio.sleep(self._random.uniform(0.3, 2))
        node = await self._free(self._nodes)
        if kind == "database-restart":
            await self._note(kind, *self._nodes)
            await asyncio.to_thread(cluster.stop)
            await asyncio.to_thread(cluster.start)
        else:
            self._busy[node] = self._group.create_task(self._trouble_node(kind, node, self._random.random()))

    async def _trouble_node(self, kind: str, node: Node, chance: float) -> None:
        proxy = self._proxies[node]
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
            with recorded_in(self._world.freezes):
                node.send(signal.SIGSTOP)
                await self._note(kind, node)
                await asyncio.sleep(PAST_THE_LEASE if kind == "long-freeze" else 3 * chance)
                node.send(signal.SIGCONT)
                await asyncio.sleep(1)
        await self._back(node)

    async def _back(self, node: Node) -> None:
        """A daemon that starts while the database is away ends with an error, and its supervisor starts it again."""
        while await node.readiness() != 200:
            if node.process.exitcode == os.EX_TEMPFAIL:
                node.start()
            assert node.process.exitcode in (None, os.EX_TEMPFAIL), f"a daemon ended with {node.process.exitcode}"
            await asyncio.sleep(0.05)

    async def _kill(self, node: Node) -> None:
        assert node.process.is_alive(), "a daemon ended by itself"
        node.kill()
        await self._note("kill", node)
        node.start()

    async def _note(self, kind: str, *nodes: Node, target: str = "") -> None:
        with (self._world.home.path / "faults.log").open("a") as log:
            print(datetime.now(UTC).isoformat(), kind, target or [node.port for node in nodes], file=log)
        self.made[kind] += 1
        runs = [run for run in await self._world.store.read(_at_work) if any(node.holds(run.node) for node in nodes)]
        self.met["runs at work"] += bool(runs)
        self.met["a model call in flight"] += any(run.hold for run in runs)
        self.met["an unsafe call in flight"] += any(run.last == "intent" for run in runs)
