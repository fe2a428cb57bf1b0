"""Signals, and what a real daemon leaves behind."""

import asyncio
import signal

import pytest

from benchmarks.chaos.launcher import Node
from support.home import HOOK, until
from support.model_server import call, finish, stall
from support.processes_alive import is_running
from wakeful.scheduler.home.settings import open_store, read_settings

TOOLS = """
    import asyncio, os, signal

    @tool
    async def pay(ctx: Context) -> str:
        (ctx.workspace / "begun").touch()
        while not (ctx.workspace / "go").exists():
            await asyncio.sleep(0.01)
        return "paid"

    @tool(effect="read")
    async def poison() -> str:
        await asyncio.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)

    @tool(effect="read")
    async def linger() -> str:
        await asyncio.sleep(1)
        return "lingered"
"""


@pytest.fixture
async def node(home):
    home.tools(TOOLS)
    home.store = open_store(home.path, read_settings(home.path)[0])
    node = Node(home.path)
    home.url = node.url
    yield node
    node.kill()
    await home.store.close()


async def begin(home, node, **keys):
    home.agent(triggers=[HOOK], thread=None, **keys)
    node.start()
    await node.ready()
    return (await home.post()).json()["run_id"]


async def exited(node):
    await until(lambda: not node.process.is_alive())
    return node.process.exitcode


async def test_sigterm_lets_the_step_end_and_starts_no_other(home, model, node):
    model.script(call("pay"), finish())
    run_id = await begin(home, node, tools=["pay"])
    await until((home.path / "work/a/begun").exists)
    node.send(signal.SIGTERM)
    await until(lambda: "letting steps in flight end" in (home.path / "serve.log").read_text())
    home.write("work/a/go", "")
    assert await exited(node) == 0 and len(model.requests) == 1
    node.start()
    run = await home.ended(run_id)
    assert (run.status, model.requests[1].results, await home.journal(run, "cut")) == ("done", ["paid"], [])


async def test_a_second_sigterm_does_not_wait_and_the_outcome_is_unknown(home, model, node):
    model.script(call("pay"), finish())
    run_id = await begin(home, node, tools=["pay"])
    await until((home.path / "work/a/begun").exists)
    node.send(signal.SIGTERM)
    await until(lambda: "letting steps in flight end" in (home.path / "serve.log").read_text())
    node.send(signal.SIGTERM)
    assert await exited(node) == 0
    node.start()
    await home.ended(run_id)
    assert "outcome is unknown" in model.requests[1].results[0]


@pytest.mark.parametrize("database_url", [None])
async def test_a_run_that_keeps_killing_the_daemon_fails_and_those_beside_it_survive(home, model, node):
    async def respond(request):
        if request.results:
            return finish()
        await until(lambda: len(model.requests) >= 4)
        return call("poison" if "poison" in request.tools else "linger")

    model.respond = respond
    home.agent("bystander", triggers=[HOOK], thread=None, tools=["linger"])
    killer = await begin(home, node, tools=["poison"])
    others = [(await home.post("bystander")).json()["run_id"] for _ in range(3)]
    for _ in range(5):
        assert await exited(node) == -signal.SIGKILL
        node.start()
    run = await home.ended(killer)
    assert (run.status, run.reason) == ("failed", "interrupted")
    assert [(await home.ended(other)).status for other in others] == ["done"] * 3


async def test_cancel_from_the_command_line_ends_a_command_in_flight(home, model, node):
    model.script(finish())
    run_id = await begin(home, node, then="sleep 100 & echo $! > pid.tmp; mv pid.tmp pid; wait")
    await until((home.path / "pid").exists)
    assert (await asyncio.to_thread(home.command, "cancel", run_id)).returncode == 0
    await until(lambda: not is_running(int((home.path / "pid").read_text())), timeout=3)
    assert (await home.ended(run_id)).status == "cancelled"


async def test_cancel_from_the_command_line_frees_the_slot_of_a_model_call(home, model, node):
    home.settings("concurrency = 1")
    model.script(stall(), finish())
    first = await begin(home, node)
    await until(lambda: model.requests)
    second = (await home.post()).json()["run_id"]
    await asyncio.to_thread(home.command, "cancel", first)
    second, first = await home.ended(second), await home.ended(first)
    assert (first.status, second.status) == ("cancelled", "done") and second.started_at < first.ended_at + 1


async def test_children_die_with_the_daemon(home, model, node):
    model.script(call("shell", command="setsid sleep 100 & echo $! $$ > tmp; mv tmp pids; sleep 100"))
    await begin(home, node, tools=["shell"], sandbox="none")
    await until((home.path / "work/a/pids").exists)
    pids = (home.path / "work/a/pids").read_text().split()
    assert all(map(is_running, pids))
    node.kill()
    await until(lambda: not any(map(is_running, pids)))
