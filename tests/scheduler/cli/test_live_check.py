import json
import sys

import pytest

from support import mcp_stand_in
from support.model_server import fail, finish, say
from support.oauth_server import oauth_server

SERVER = f"[mcp.x]\ncommand = {json.dumps([sys.executable, mcp_stand_in.__file__])}\n"


async def test_each_model_and_server_is_tried_once_and_the_call_is_charged(home, model, wakeful):
    home.settings(tables=SERVER)
    home.agent("b", tools=["mcp:x"])
    await wakeful("check")
    assert not model.requests
    model.script(finish().but(usage=(1000, 500)))
    output = await wakeful.text("check", "--live")
    assert "ok  model lab:small: called a tool" in output and "ok  mcp x: lists 6 tools" in output
    assert [request.tools for request in model.requests] == [["finish"]]
    assert "1,500" in output and '"usd": 0.002' in json.dumps(await wakeful.json("cost"))


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (fail(401), "Check the key"),
        (fail(404), "Check the model's name"),
        (fail(503), "would wait"),
        (say("Hello!"), "did not call the tool"),
        (say("Hm", finish_reason="length"), "Raise max_tokens"),
        (finish().but(raw_arguments="{oops"), "no JSON object"),
    ],
)
async def test_what_is_wrong_with_a_model_is_said_at_its_line(home, model, wakeful, step, words):
    home.agent(model="lab:small")
    model.script(step)
    report = await wakeful.json("check", "--live", code=2)
    [problem] = report["problems"]
    assert (problem["file"], problem["line"], report["live"][0]["ok"]) == ("agents/a.md", 2, False)
    assert words in problem["cause"]


async def test_no_call_is_made_past_a_daily_limit(home, model, wakeful):
    home.settings(tables="[budget]\ndaily_tokens = 20000")
    model.script(finish().but(usage=(19_900, 10)))
    await wakeful("check", "--live")
    assert "was not tried, as daily_tokens of the home" in (await wakeful("check", "--live", code=2)).stderr
    assert len(model.requests) == 1


async def test_what_is_wrong_with_each_server_is_said(home, model, wakeful):
    async with oauth_server() as provider:
        home.settings(tables=f'{SERVER}[mcp.s]\nurl = "{provider.url}"\n[mcp.gone]\ncommand = "no-such-program"')
        home.agent(tools=["mcp:x"], approve=["mcp:x:eco"])
        model.script(finish())
        report = await wakeful.json("check", "--live", code=2)
    misspelt, locked, gone = (problem["cause"] for problem in report["problems"])
    assert "nearest: echo" in misspelt and "`approve` of the agent a" in misspelt
    assert "wakeful login s" in locked and "cannot start no-such-program" in gone
