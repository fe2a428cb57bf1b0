"""From a model's call to the owner's phone, and back."""

import asyncio

import httpx
import pytest

from support.home import until
from support.model_server import call, finish
from wakeful.scheduler.admin import actions
from wakeful.scheduler.home.loader import load_home

TOOLS = """
@tool(approve=True)
def pay(amount: int) -> str:
    '''Pay.'''
    return "paid"
"""


@pytest.fixture(autouse=True)
def _team(home, receiver, monkeypatch):
    monkeypatch.setenv("TEAM", f"{receiver.url}/team/x")
    home.tools(TOOLS)
    home.agent(tools=["pay"], notify=[{"url_env": "TEAM"}])


async def test_the_link_in_a_request_approves_its_call_once(home, model, receiver):
    home.settings(f'public_url = "{home.url}"')
    model.script(call("pay", amount=5), call("pay", amount=500))
    run_id = await home.send()
    [first] = await until(lambda: receiver.got("team"))
    assert (first["id"], first["request"]["arguments"]) == (run_id, {"amount": 5})
    async with httpx.AsyncClient(trust_env=False, verify=False) as phone:
        assert (await phone.post(first["approve_url"], data={"decision": "approve"})).is_success
        [second] = await until(lambda: receiver.got("team")[1:])
        assert "pay\n  amount: 500\n" in second["text"]
        assert (await phone.post(first["approve_url"], data={"decision": "approve"})).is_client_error
    assert (await home.settled(run_id)).reason == "approval"


async def test_a_run_by_hand_takes_the_list_of_the_only_schedule(home, model, receiver):
    home.agent(triggers=[{"cron": "0 17 * * fri", "notify": {"url_env": "TEAM", "subject": "Weekly"}}])
    model.script(finish())
    await home.start()
    await home.store.write(actions.start, load_home(home.path), "a")
    assert [payload["subject"] for payload in await until(lambda: receiver.got("team"))] == ["Weekly"]


async def test_a_failed_delivery_outlives_a_restart_and_reruns_nothing(home, model, receiver):
    receiver.answers["team"] = [500]
    model.script(finish("All paid."))
    await home.run()
    await until(lambda: receiver.posts["team"])
    await home.restart()
    await until(lambda: len(receiver.posts["team"]) == 2)
    assert [payload["result"] for payload in receiver.got("team")] == ["All paid."] * 2
    assert len(model.requests) == 1


@pytest.mark.slow
async def test_a_run_without_a_daemon_tells_before_it_exits(home, model, receiver):
    model.script(finish("All paid."))
    assert (await asyncio.to_thread(home.command, "run", "a")).returncode == 0
    assert receiver.events("team") == ["done"]
