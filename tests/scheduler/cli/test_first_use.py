"""What a newcomer tries first."""

import json

import pytest
from typer.testing import CliRunner

from support.home import HOOK
from support.model_server import call, finish, say
from wakeful.scheduler.cli.app import app


def test_json_and_home_may_stand_before_the_command(home, wakeful):
    printed = CliRunner().invoke(app, ["--json", "--home", str(home.path), "agents"]).stdout
    assert [agent["name"] for agent in json.loads(printed)] == ["a"]


async def test_a_bare_run_is_as_its_schedule_would_have_it(wakeful, home, model):
    when = 'test -s "$WAKEFUL_CURSOR" || echo fresh news; echo seen > "$WAKEFUL_CURSOR"'
    home.agent(triggers=[{"cron": "0 7 * * *", "when": when, "prompt": "Sum up."}, HOOK | {"prompt": "Hooked."}])
    model.respond = lambda _: finish()
    for options in (["--dry-run"], []):
        assert (await wakeful.json("run", "a", *options))["status"] == "done"
        assert "fresh news" in model.requests[-1].text and "Sum up." in model.requests[-1].text
    assert (await wakeful.json("run", "a"))["status"] == "skipped"
    assert (await wakeful.json("run", "a", "Hello"))["trigger"] == "manual"
    assert "Sum up." not in model.requests[-1].text
    await wakeful("run", "a", "--trigger", "webhook")
    assert "Hooked." in model.requests[-1].text
    assert "'cron:0 7 * * *', 'webhook:token'" in await wakeful.error("run", "a", "--trigger", "nightly")


@pytest.mark.parametrize(
    ("keys", "step", "code", "once"),
    [
        ({"output": {"type": "object"}}, say('{"label":"bug"}'), 0, "bug"),
        ({}, finish("No luck.", outcome="failed"), 1, "No luck."),
    ],
)
async def test_an_ending_says_nothing_twice(wakeful, home, model, keys, step, code, once):
    home.agent(**keys)
    model.script(step)
    printed = await wakeful.text("run", "a", code=code)
    assert printed.partition(" awake\n")[2].count(once) == 1
    assert "← finish" not in printed


async def test_a_refusal_of_the_verifier_is_printed_once(wakeful, home, model):
    home.agent(verify="test -e seen || { touch seen; echo not yet; exit 1; }", sandbox="none")
    model.script(finish(), finish())
    assert (await wakeful.text("run", "a")).count("not yet") == 1


async def test_a_long_argument_crowds_out_no_other(wakeful, home, model):
    home.agent(tools=["files"])
    model.script(call("write_file", content='a "line"\n' * 500, path="poem.txt"), finish())
    [line] = [line for line in (await wakeful.text("run", "a")).splitlines() if "→ write_file" in line]
    assert line.startswith('  → write_file content: a "line" a') and line.endswith("… · path: poem.txt")


async def test_a_model_with_no_price_does_not_pass_for_free(wakeful, home, model):
    home.agent(model="lab:other")
    model.script(finish())
    for command in (["run", "a"], ["runs"], ["agents"], ["status"]):
        printed = await wakeful.text(*command)
        assert "no price" in printed and "$0.00" not in printed
    for command in ("check", "cost"):
        assert "No price is known for lab:other" in await wakeful.text(command)
        assert (await wakeful.json(command))["unpriced"] == ["lab:other"]


async def test_the_prompt_of_a_kept_conversation_names_the_run_before(wakeful, home, model):
    home.agent(history="keep")
    model.script(finish(), finish())
    first, second = [(await wakeful.json("run", "a", text))["id"] for text in ("one", "two")]
    assert (await wakeful.json("show", first, "--prompt"))["prompts"][0]["follows"] is None
    assert f"wakeful show {first} --prompt" in await wakeful.text("show", second, "--prompt")


async def test_a_sub_agents_answer_is_printed_once(wakeful, home, model):
    home.agent("boss", tools=["agent:a"])
    model.script(call("agent_a", task="Count."), finish("Forty-two."), finish())
    printed = await wakeful.text("run", "boss")
    [child] = await wakeful.json("runs", "--agent", "a")
    assert f"Run {child['id']} ended: done" in printed and printed.count("Forty-two.") == 1


async def test_a_broken_agent_is_not_said_to_run_by_hand(wakeful, home):
    home.agent(toolz=[])
    assert "not until its file is mended" in await wakeful.text("agents")
