"""Whole runs on models and servers that behave as real ones do."""

import pytest

from support.model_server import call, calls, fail, finish, say
from support.run_states import column
from wakeful.state.queue import admin

from .test_outages import backlog, pass_time, until_all_done

PAY = """
@tool
def pay(to: list[str], amount: int, note: str = "none") -> str:
    "Pay."
    return repr((to, amount, note))
"""


def error(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.fixture
def told(home):
    """Subscribe the owner, and give a function that reads the kinds and details of the messages so far."""
    home.write(".env", f"OPS={home.model.url}/nowhere\n")
    home.settings(top='notify = [{url_env = "OPS"}]')
    return lambda: column(home.store, "SELECT kind || ': ' || COALESCE(detail, '') FROM outbox ORDER BY number")


@pytest.mark.parametrize(
    ("step", "advice"),
    [
        (say('<tool_call>{"name": "finish", "arguments": {"summary": "Half."}}</tool_call>'), "written in the text"),
        (say("Half a", finish_reason="unheard_of"), "broke off"),
        (fail(400, error("missing 'summary'", code="tool_use_failed", failed_generation="{}")), "missing 'summary'"),
    ],
)
async def test_the_model_tries_again_after_an_unusable_reply(home, model, step, advice):
    home.agent()
    model.script(step, finish("Whole."))
    run = await home.run()
    assert (run.status, run.result) == ("done", "Whole.") and advice in model.requests[1].text


async def test_an_aborted_reply_is_charged_as_reported_and_asked_for_again(home, model, clock):
    home.agent()
    model.script(say("Half a", finish_reason="abort", usage=(90, 2)), finish("Whole."))
    run = await home.run()
    await until_all_done(home, clock, 1)
    run = await home.ended(run.id)
    assert (run.result, [fault.tokens for fault in await home.journal(run, "fault")]) == ("Whole.", [92])


async def test_an_approval_shows_lax_arguments_as_they_will_run_and_once(home, model):
    home.tools(PAY)
    home.agent(tools=["pay"], approve=["pay"], output={"type": "object", "properties": {"paid": {"type": "integer"}}})
    lax, exact = {"to": '["ann"]', "amount": "5", "note": None}, {"to": ["ann"], "amount": 5}
    model.script(calls(("pay", lax), ("pay", exact)), finish(output='{"paid": "5"}', outcome=None))
    run = await home.run()
    assert [wait.arguments for wait in await home.journal(run, "wait")] == [exact]
    await home.store.write(admin.decide, run.id, "approved")
    assert (await home.ended(run.id)).status == "done"
    first, second = model.requests[1].results
    assert "(['ann'], 5, 'none')" in first and "duplicate" in second


async def test_a_request_above_the_minutes_allowance_is_shortened(home, model, told):
    def respond(request):
        requested = len(request.raw) // 4 + request.max_tokens
        too_large = f"Request too large on tokens per min (TPM): Limit 6000, Requested {requested}."
        return fail(429, error(too_large)) if requested > 6000 else finish()

    home.agent()
    model.respond = respond
    assert (await home.run(body="word " * 5000)).status == "done"
    assert ["6,000 tokens a minute" in message for message in await told()] == [True]


async def test_a_long_outage_is_told_once_with_its_cause_and_its_end(home, model, clock, told):
    home.agent(concurrency=4)
    model.respond = lambda _: fail(503, error("Down for repairs"))
    await backlog(home, 4)
    assert await told() == []
    end = clock.now() + 7200
    await pass_time(home, clock, lambda: clock.now() > end, step=120)
    (message,) = await told()
    assert message.startswith("problem: lab:small has been failing") and "Down for repairs" in message
    await home.restart()
    model.respond = lambda _: finish()
    await until_all_done(home, clock, 4, step=120)
    assert await told() == [message, "recovered: lab:small answers again."]


async def test_a_long_wait_is_told_at_once_also_when_a_fallback_answers(home, model, told):
    home.agent(model=["lab:small", "lab:other"])
    model.script(fail(429, headers={"Retry-After": "7200"}), call("finish", summary="Done."))
    assert (await home.run()).status == "done"
    (message,) = await told()
    assert "lab:small asks for a wait of 2h" in message
