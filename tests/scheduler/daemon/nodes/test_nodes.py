"""Real daemons on one PostgreSQL."""

import asyncio
import contextlib
import copy
import shutil
import signal
import time
from functools import partial

import pytest

from benchmarks.chaos.audit import Audit
from benchmarks.chaos.launcher import Node
from benchmarks.chaos.load import under_load
from benchmarks.chaos.owner import Owner
from benchmarks.chaos.patches import freeze_after
from benchmarks.chaos.world import World
from support.cutting_proxy import CuttingProxy
from support.home import HOOK, until
from support.model_server import call, finish, stall
from wakeful.scheduler.home.settings import open_store, read_settings
from wakeful.state.queue import admin, leases, runs

pytestmark = [pytest.mark.postgres, pytest.mark.slow]

TOOLS = """
    import asyncio

    @tool
    async def pay(ctx: Context, seconds: float = 0) -> str:
        with open(ctx.workspace / "paid", "a") as ledger:
            ledger.write("x")
        await asyncio.sleep(seconds)
        return "paid"
"""


@pytest.fixture
async def start(home):
    """Starts a node. The first is the one that `home.post` reaches."""
    home.tools(TOOLS)
    home.agent(triggers=[HOOK], tools=["pay"], thread=None)
    home.store = open_store(home.path, read_settings(home.path)[0])
    nodes = []

    async def start(path=home.path, **options):
        nodes.append(node := Node(path, **options))
        node.start()
        await node.ready()
        home.url = nodes[0].url
        return node

    yield start
    for node in nodes:
        node.kill()
    await home.store.close()


async def post(home, agent="a"):
    return (await home.post(agent)).json()["run_id"]


async def test_a_dead_nodes_run_goes_on_within_fifteen_seconds(home, model, start):
    model.script(stall(), finish())
    first = await start()
    run_id = await post(home)
    await until(lambda: model.requests)
    await start()
    first.kill()
    killed_at = time.time()
    run = await home.ended(run_id)
    assert run.status == "done" and (await home.journal(run, "cut"))[0].at < killed_at + 15


async def test_a_node_that_thaws_writes_nothing_and_starts_no_effect(home, model, start):
    async def respond(request):
        if len(model.requests) == 1:
            await until(lambda: frozen_at, timeout=60)  # Its reply, which asks for a payment, is read at the thaw.
        return finish() if request.results else call("pay")

    model.respond, frozen_at = respond, None
    first = await start()
    run_id = await post(home)
    await until(lambda: model.requests)
    second = await start()
    first.send(signal.SIGSTOP)
    frozen_at = time.time()
    run = await home.ended(run_id)
    assert (await home.journal(run, "cut"))[0].at < frozen_at + 15
    second.kill()
    first.send(signal.SIGCONT)
    model.script(finish("after the thaw"))
    assert (await home.ended(await post(home))).result == "after the thaw"
    assert (home.path / "work/a/paid").read_text() == "x" and await home.store.read(runs.find, run_id) == run


@pytest.mark.parametrize(
    ("committed", "payments"),
    [("SELECT 1 FROM journal WHERE kind = 'intent'", 0), ("SELECT 1 FROM runs WHERE hold IS NOT NULL", 1)],
    ids=["intent", "reservation"],
)
async def test_a_node_frozen_on_the_brink_of_a_call_does_not_make_it(home, model, start, committed, payments):
    model.script(call("pay"), finish(), finish("after the thaw"))
    first = await start(patch=partial(freeze_after, committed))
    run_id = await post(home)
    await until(lambda: home.store.read(lambda tx: tx.value(committed)))
    second = await start()
    await home.ended(run_id)
    second.kill()
    first.send(signal.SIGCONT)
    assert (await home.ended(await post(home))).result == "after the thaw"
    assert len(list(home.path.glob("work/a/paid"))) == payments and len(model.requests) == 3


async def test_a_sub_agent_keeps_to_the_day_of_a_parent_that_its_node_lacks(home, model, tmp_path, start):
    home.agent("worker", tools=["set_state"])
    older = shutil.copytree(home.path, tmp_path / "older")
    home.agent("boss", triggers=[HOOK], tools=["agent:worker"], budget={"daily_tokens": 9000})
    model.script(call("agent_worker", task="go"))
    model.respond = lambda request: call("set_state", key="n", value=len(request.results))
    await home.store.write(admin.pause, "worker", True)
    knowing = await start()
    parent = await home.settled(await post(home, "boss"))
    knowing.kill()
    await start(older)
    await home.store.write(admin.pause, "worker", False)
    _, child = await home.store.read(runs.family, parent.id)
    assert (await home.settled(child.id)).detail == "daily_tokens of boss is used up for today"
    assert model.billed_input + model.billed_output <= 9000


async def test_a_tool_that_outlasts_the_lease_is_not_taken_for_dead(home, model, start):
    model.script(call("pay", seconds=2.5 * leases.LEASE), finish())
    await start()
    await start()
    run_id = await post(home)
    await until(lambda: len(model.requests) == 2, timeout=60)
    assert model.requests[1].results == ["paid"] and not await home.journal(await home.ended(run_id), "cut")


async def test_while_the_database_is_away_hooks_get_503_and_afterwards_all_goes_on(home, model, cluster, start):
    async def has_readiness(status):
        return await node.readiness() == status

    model.script(call("pay", seconds=1), finish(), finish())
    async with CuttingProxy(cluster.port) as proxy:
        node = await start(database=proxy.before(home.database_url))
        run_id = await post(home)
        await until((home.path / "work/a/paid").exists)
        proxy.refusing = True
        proxy.cut()
        await until(lambda: has_readiness(503))
        refusal = await home.post()
        assert refusal.status_code == 503 and refusal.headers["Retry-After"]
        await asyncio.sleep(leases.LEASE + 1)
        assert len(model.requests) == 1
        proxy.refusing = False
        await until(lambda: has_readiness(200))
        assert not await home.journal(await home.ended(run_id), "cut") and model.requests[1].results == ["paid"]
        assert (await home.ended(await post(home))).status == "done"


async def test_a_node_that_lacks_a_definition_leaves_its_runs_and_followers_alone(home, model, tmp_path, start):
    model.respond = lambda _: finish()
    older = shutil.copytree(home.path, tmp_path / "older")
    home.agent("new", triggers=[HOOK])
    home.agent("follower", triggers=[{"after": "new"}, {"after": "a"}])
    knowing = await start()
    await start(older)
    run_ids = [await post(home, agent) for agent in ("new", "a") * 5]
    assert {(await home.ended(run_id)).status for run_id in run_ids} == {"done"}
    await until(lambda: len(model.requests) == 20, timeout=60)
    knowing.send(signal.SIGTERM)
    await until(lambda: not knowing.process.is_alive())
    left = await home.store.write(runs.enqueue, "new", "main", "test")
    await home.ended(await home.store.write(runs.enqueue, "a", "main", "test"))
    assert (await home.store.read(runs.find, left)).status == "queued"


async def test_nodes_that_start_together_migrate_once_and_share_the_concurrency(home, model):
    async def respond(_):
        at_work.append(at_work[-1] + 1)
        await asyncio.sleep(0.2)
        at_work.append(at_work[-1] - 1)
        return finish()

    model.respond, at_work = respond, [0]
    home.agent(triggers=[HOOK], thread=None, concurrency=3)
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(Node(home.path)) for _ in range(3)]
        for node in nodes:
            await node.ready()
        for number in range(10):
            copies = [post_to(home, node, f"delivery-{number}") for node in nodes]
            assert sorted(answer.status_code for answer in await asyncio.gather(*copies)) == [200, 200, 202]
        await until(lambda: len(at_work) == 21)
    assert max(at_work) <= 3


def post_to(home, node, key):
    there = copy.copy(home)
    there.url = node.url
    return there.post(headers={"Idempotency-Key": key})


async def test_a_rolling_restart_cuts_nothing_off(tmp_path, model, database_url):
    world = World(tmp_path, model, database_url, seed=1)
    world.add_other_agents()
    async with world.opened():
        with Node(world.home.path) as one, Node(world.home.path) as two:
            async with under_load(world, [one, two], Owner(world, 0), threads=6):
                for node in (one, two) * 2:
                    await asyncio.gather(one.ready(), two.ready())
                    await asyncio.sleep(1)
                    node.send(signal.SIGTERM)
                    await asyncio.to_thread(node.process.join)
                    assert node.process.exitcode == 0
                    node.start()
        audit = await world.store.read(Audit, world)
    assert not any(audit.findings.values()) and audit.count("cut") == 0 and len(world.acknowledged) > 10
