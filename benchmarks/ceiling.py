"""64 runs at once, with kills, against the model server's own bill: `python -m benchmarks.ceiling [--nodes 3]`."""

import argparse
import asyncio
import contextlib
import math
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.backlog import queue, serving
from support.home import Home, until
from support.model_protocols import Request
from support.model_server import ModelServer, Step, call, finish
from support.postgres import Cluster
from wakeful.agents.models.catalog import DEFAULT_MAX_TOKENS
from wakeful.state.db.transaction import Tx

AT_ONCE, STEPS, ENOUGH = 64, 40, 0.85
AMPLE = {"daily_usd": 9000, "daily_tokens": 9 * 10**9}
# What is limited: whose budget, its key and its amount.
LIMITS = (("the home", "daily_usd", 10), ("one agent", "daily_tokens", 8_000_000))


class Seller:
    """Replies are of any length up to the request's limit, and are billed whether or not anybody waits for them."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.in_flight = 0

    async def __call__(self, request: Request) -> Step:
        self.in_flight += 1
        await asyncio.sleep(self.random.uniform(0.2, 0.6))
        self.in_flight -= 1
        done = len(request.results)
        step = finish() if done == STEPS else call("set_state", key="step", value=done)
        return step.but(usage=(len(request.raw) // 4, self.random.randint(1, request.max_tokens)))


def _all_wait_for_tomorrow(tx: Tx) -> bool:
    return not tx.value("SELECT COUNT(*) FROM runs WHERE status = 'running' OR ready_at < :now + 5", now=tx.now)


async def measure(options: argparse.Namespace, database: str | None, whose: str, key: str, limit: int) -> bool:
    def share() -> float:
        usd = (model.billed_input + 2 * model.billed_output) / 1e6
        return (usd if key == "daily_usd" else model.billed_input + model.billed_output) / limit

    with tempfile.TemporaryDirectory() as folder, ModelServer(record=False) as model:
        model.respond = seller = Seller(options.seed)
        home, agents = Home(Path(folder), model, database), ["a", "b"] if whose == "the home" else ["a"]
        of_home, of_agent = (AMPLE | {key: limit} if whose == name else AMPLE for name in ("the home", "one agent"))
        budget = "\n".join(["[budget]", *(f"{name} = {value}" for name, value in of_home.items())])
        home.settings(f"concurrency = {math.ceil(AT_ONCE / options.nodes)}", budget)
        keys = {"concurrency": AT_ONCE // len(agents), "model_settings": {"max_tokens": options.max_tokens}}
        for agent in agents:
            home.agent(agent, tools=["set_state"], budget=of_agent | {"steps": STEPS + 1}, **keys)
        async with serving(home, options.nodes) as (store, nodes):
            await store.write(queue, agents, 300 // len(agents))
            for mark in sorted(seller.random.uniform(0.05, 0.8) for _ in range(options.kills)):
                while share() < mark and not await store.read(_all_wait_for_tomorrow):
                    await asyncio.sleep(0.05)
                node = seller.random.choice(nodes)
                node.kill()
                node.start()
                await node.ready()
            while not await store.read(_all_wait_for_tomorrow):
                await asyncio.sleep(0.25)
            await until(lambda: not seller.in_flight)
            cuts = await store.read(lambda tx: tx.value("SELECT COUNT(*) FROM journal WHERE kind = 'cut'"))
        print(f"{key} = {limit:,} for {whose}: billed {share():.1%} of it; {options.kills} kills cut {cuts} runs off")
        return ENOUGH <= share() <= 1 and not model.refusals


async def main(options: argparse.Namespace) -> bool:
    with Cluster() if options.nodes > 1 else contextlib.nullcontext() as cluster:
        return all([await measure(options, cluster and cluster.new_database(), *limit) for limit in LIMITS])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--max-tokens", type=int, default=DEFAULT_MAX_TOKENS)
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    sys.exit(not asyncio.run(main(parser.parse_args())))
