"""What `wakeful test` costs, and how spend that is only presumed is shown."""

import asyncio
import signal
import subprocess

import httpx
import pytest

from support.home import OWNER_TOKEN, WAKEFUL, until
from support.model_server import call, fail, finish, hang_up, stall


async def test_cases_are_charged_to_the_home_beside_a_daemon(wakeful, home, model):
    home.agent("b")
    home.write("tests/one.yaml", "agent: b")
    model.respond = lambda _: finish().but(usage=(1000, 100))
    await home.run("b")
    model.script(fail(500))
    await wakeful("test")
    [day] = (await wakeful.json("cost"))["days"]
    assert (day["agent"], day["tokens"], day["usd"], day["presumed_usd"]) == ("b", 2200, 0.0024, 0)
    assert "presumed" not in await wakeful.text("cost")


@pytest.mark.parametrize("whose", ["a", "the home"])
async def test_a_case_that_the_day_cannot_afford_says_so(wakeful, home, model, whose):
    if whose == "a":
        home.agent(tools=[], budget={"daily_tokens": 20_000})
    else:
        home.agent(tools=[])
        home.settings(tables="[budget]\ndaily_tokens = 20000")
    for number in range(8):
        home.write(f"tests/{number}.yaml", "agent: a")
    model.respond = lambda request: finish().but(usage=(100, request.max_tokens))
    results = await wakeful.json("test", code=1)
    assert results[0]["passed"]
    assert results[-1]["failures"] == [
        f"the day's budget cannot pay for this case: daily_tokens of {whose} has too little left today"
    ]
    assert results[-1]["run"]["tokens"] == 0
    assert (
        15_000 < (await wakeful.json("cost"))["today"]["tokens"] == model.billed_input + model.billed_output <= 20_000
    )
    assert (await home.run()).reason == "budget"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
async def test_an_interrupted_case_is_charged_the_call_in_flight(wakeful, home, model, how):
    home.write("tests/one.yaml", "agent: a")
    home.write("tests/two.yaml", "agent: a")
    model.script(call("lookup", query="x").but(usage=(1000, 100)), stall())
    with subprocess.Popen([*WAKEFUL, "--home", str(home.path), "test"]) as process:
        await until(lambda: len(model.requests) == 2, timeout=60)
        process.send_signal(how)
        await asyncio.to_thread(process.wait, 20)
    today = (await wakeful.json("cost"))["today"]
    assert today["tokens"] - today["presumed_tokens"] == 1100
    assert 8192 < today["presumed_tokens"] < 11_000 and len(model.requests) == 2


async def test_presumed_spend_is_shown_apart_and_not_projected(wakeful, home, model):
    home.agent(tools=["agent:b"])
    home.agent("b")
    billed = {"usage": (10, 0)}
    model.script(call("agent_b", task="x").but(**billed), hang_up(), finish().but(**billed), finish().but(**billed))
    run = await home.ended(await home.send())
    presumed = run.tokens - 30
    assert presumed > 8192

    cost, shown = await wakeful.json("cost"), await wakeful.json("show", run.id)
    assert {row["agent"]: row["presumed_tokens"] for row in cost["days"]} == {"a": 0, "b": presumed}
    for report in (cost["today"], cost["month"], cost["agents"][0], (await wakeful.json("status"))["today"], shown):
        assert report["presumed_tokens"] == presumed
        assert 0 < report["usd"] - report["presumed_usd"] < 0.0001
    assert cost["month"]["projected_usd"] - cost["month"]["usd"] < 0.001
    child = shown["children"][0]["id"]
    assert [entry["kind"] for entry in (await wakeful.json("show", child))["timeline"] if "presumed" in entry] == [
        "fault"
    ]
    for command in (["cost"], ["status"], ["agents"], ["runs"], ["show", run.id]):
        assert " presumed)" in await wakeful.text(*command)

    async with httpx.AsyncClient(base_url=home.url, trust_env=False, follow_redirects=True) as client:
        client.headers["Authorization"] = f"Bearer {OWNER_TOKEN}"
        for path in ("/", "/cost", "/agents/b", f"/runs/{run.id}"):
            assert " presumed)" in (await client.get(path)).text
        assert f'wakeful_today_presumed_tokens{{agent="b"}} {presumed}' in (await client.get("/metrics")).text
