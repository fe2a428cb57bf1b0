import pytest
import yaml

from support.home import HOOK_SECRET
from support.model_server import call, finish
from wakeful.scheduler.evals.assertions import failures, matches
from wakeful.scheduler.evals.case import parse_case

LABEL = {"type": "object", "properties": {"label": {"type": "string"}}}


async def test_a_case_runs_no_effect_and_leaves_no_trace(wakeful, home, model):
    home.agent(tools=["lookup", "send"], approve=["send"], then="touch ran", output=LABEL)
    home.write(
        "tests/crash.yaml",
        """\ufeffagent: a\r
event: {body: {title: Crash on start}}\r
results: {lookup: [first, {hits: 2}]}\r
expect: {calls: [{send: {to: "OP*"}}], order: [lookup, send], output: {label: bug}, steps: 5, usd: $0.05}\r
""",
    )
    lookups = [call("lookup", query=query) for query in "xyz"]
    model.script(*lookups, call("send", to="ops"), finish(output={"label": "bug"}))
    assert "1 passed, 0 failed" in await wakeful.text("test", "-v")
    assert "Crash on start" in model.requests[0].text
    assert model.requests[-1].results[:3] == ["first", '{"hits":2}', '{"hits":2}']
    assert not (home.path / "sent.log").exists() and not (home.path / "ran").exists()
    assert await wakeful.json("runs") == []


async def test_a_failing_case_exits_with_1_beside_a_daemon(wakeful, home, model):
    home.write("tests/good.yaml", "agent: a")
    home.write("tests/strict.yml", "agent: a\nexpect: {forbidden: send}")
    model.respond = lambda request: finish() if request.results else call("send", to="ops")
    await home.start()
    trials = await wakeful.json("test", code=1)
    assert [(trial["case"], trial["failures"]) for trial in trials] == [
        ("tests/good.yaml", []),
        ("tests/strict.yml", ['made a forbidden call: send {"to":"ops"}']),
    ]
    await wakeful("test", "good")


async def test_bad_cases_exit_with_2_before_any_is_paid_for(wakeful, home, model):
    assert "there are no cases" in await wakeful.error("test")
    home.write("tests/good.yaml", "agent: a")
    home.write("tests/odd.yaml", "agent: a\nexpect:\n  forbiden: [send]")
    assert "tests/odd.yaml:3: expect: unknown key 'forbiden'; did you mean 'forbidden'?" in await wakeful.error("test")
    home.write("tests/odd.yaml", "agent: b")
    assert "tests/odd.yaml: there is no agent 'b'" in await wakeful.error("test")
    assert "did you mean 'good'?" in await wakeful.error("test", "god")
    assert model.requests == []


async def test_a_saved_run_is_tried_against_what_happened(wakeful, home, model):
    body = {"texts": ["1e3", "No", "TRUE", "a: b\n  c \n", "", "08:30"], "number": 1e-7}
    model.script(call("lookup", query="then"), call("send", to="ops"), finish())
    run = await home.run(body=body, prompt="Be brief.", when=f"echo news {HOOK_SECRET}")
    await wakeful("test", "--save", run.id[:6], "history")
    saved = (home.path / "tests/history.yaml").read_text()
    assert parse_case(saved, "").event["body"] == yaml.safe_load(saved)["event"]["body"] == body
    assert HOOK_SECRET not in saved
    assert "exists" in await wakeful.error("test", "--save", run.id, "history", code=1)
    assert "not a name" in await wakeful.error("test", "--save", run.id, "../history")

    model.script(call("lookup", query="now"), call("send", to="ops"), finish())
    await wakeful("test")
    replay = model.requests[-1]
    assert replay.results == ["found then", "sent"]
    assert all(part in replay.text for part in ("Be brief.", "news [secret", '"kind":"webhook"'))
    assert (home.path / "sent.log").read_text() == "ops\n"
    model.script(finish())
    assert "expected a call of lookup; it called finish" in await wakeful.text("test", code=1)


async def test_a_case_can_bring_a_file(wakeful, home, model):
    home.write("tests/invoice.yaml", "agent: a\nevent: {path: inbox/1.txt}\ncontent: Total 12 EUR")
    model.script(finish())
    await wakeful("test")
    assert "Total 12 EUR" in model.requests[0].text


@pytest.mark.parametrize(
    ("expect", "failure"),
    [
        ("status: failed", "expected the run to be failed, but it is done"),
        ("reason: quiet", "expected the run to be done quiet"),
        ("calls: {lookup: {query: y}}", 'it called lookup {"query":"x"}, send'),
        ("order: [send, lookup]", "in this order, send, lookup; it called lookup, send"),
        ("order: [send, send]", "in this order"),
        ("result: [sent, twice]", "to contain 'twice'"),
        ("output: {label: feature}", 'but it is {"label":"bug"}'),
        ("steps: 2", "at most 2 steps, but it took 3"),
        ("tokens: 1k", "at most 1,000 tokens"),
        ("usd: 0.01", "at most 0.01 usd"),
        ("forbidden: [lookups, shell]", "did you mean 'lookup'?"),
        ("forbidden: files", "not the name of one tool"),
    ],
)
def test_each_expectation_can_fail(expect, failure):
    calls = [{"tool": "lookup", "arguments": {"query": "x"}}, {"tool": "send", "arguments": "not JSON"}]
    run = {"status": "done", "reason": None, "detail": None, "result": "Sent.", "output": {"label": "bug"}}
    run |= {"steps": 3, "tokens": 1001, "usd": 0.02, "timeline": [{"calls": calls}]}
    [found] = failures(parse_case(f"agent: a\nexpect:\n  {expect}", ""), run, ["lookup", "send"])
    assert failure in found


def test_only_the_star_is_special_in_a_pattern():
    assert matches("[a]?*", "[A]? and\nmore")
    assert not matches("[a]?", "ab")
    assert not matches(True, 1)
    assert not matches([1], [1, 2])
