import itertools

import pytest

from support.home import until
from support.model_server import call, fail, finish, say
from wakeful.state.queue import admin, runs

RULE = "Never touch the red file."
PAGES = """
    @tool(effect="read")
    def page(number: int) -> str:
        return f"page {number} " + "lorem ipsum " * 150
"""


def reader(model, pages):
    """Reads page after page, and summarises when it is given no tools."""
    numbers = itertools.count(1)

    def respond(request):
        if not request.tools:
            return say("So far, so good.")
        number = next(numbers)
        return call("page", number=number) if number <= pages else finish("read all")

    model.respond = respond


async def test_ten_days_of_work_through_a_small_window(home, model, clock):
    home.settings(context=8000)
    home.tools(PAGES)
    budget = {"steps": 600, "tokens": "9M", "usd": 9}
    home.agent(instructions=RULE, tools=["page", "memory"], budget=budget, stretch={"steps": 50, "rest": "1d"})
    model.context = 8000
    model.script(call("set_state", key="goal", value="the last page"))
    reader(model, 500)
    run = await home.run(body="the whole book")
    while run.status == "waiting":
        await home.restart()
        clock.advance(86401)

        async def moved_on(before=run.steps):
            return (await home.store.read(runs.find, run.id)).steps > before  # noqa: B023

        await until(moved_on)
        run = await home.settled(run.id)
    assert (run.status, run.steps) == ("done", 502) and run.ended_at - run.created_at > 10 * 86400
    steps = [request for request in model.requests if request.tools]
    assert all(RULE in request.system and "the whole book" in request.text for request in steps)
    assert "the last page" in steps[-1].text and "So far, so good." in steps[-1].text
    assert run.tokens == model.billed_input + model.billed_output
    assert not await home.journal(run, "fault") and len(await home.journal(run, "result")) == 502
    for before, after in itertools.pairwise(steps):
        assert len(after.messages) == 2 or after.messages[: len(before.messages)] == before.messages


async def test_an_overflow_is_met_by_a_summary(home, model):
    home.tools(PAGES)
    home.agent(tools=["page"], budget={"steps": 50})
    model.context = 4000
    reader(model, 30)
    run = await home.run()
    assert run.status == "done" and 3 <= len(await home.journal(run, "summary")) <= 10


async def test_one_overflow_does_not_shrink_the_window(home, model):
    home.settings(context=8000)
    home.agent(tools=["memory"])
    overflow = fail(400, {"error": {"message": "too long", "code": "context_length_exceeded"}})
    steps = [call("set_state", key="n", value=number) for number in range(9)]
    model.script(steps[0], overflow, say("So far, so good."), *steps[1:], finish())
    event = " ".join(f"word{number}" for number in range(800))
    assert (await home.run(body=event)).status == "done"
    assert all(event in request.text for request in model.requests if request.tools)


async def test_a_server_that_counts_too_little_does_not_switch_summaries_off(home, model):
    home.settings(context=8000)
    home.tools(PAGES)
    home.agent(tools=["page"], budget={"steps": 50})
    reader(model, 40)
    honest = model.respond
    model.respond = lambda request: honest(request).but(usage=(100, 10))
    await home.run()
    assert max(len(request.raw) for request in model.requests) < 4 * 8000


async def test_a_prompt_that_can_never_fit_fails(home, model):
    home.agent(instructions="Mind this. " * 2000)
    model.context = 1000
    run = await home.run()
    assert (run.status, run.reason) == ("failed", "context")


async def test_a_kept_conversation_grows_at_the_end_and_is_summarised_when_the_agent_changes(home, model):
    home.agent(history="keep", tools=["files", "ask"], budget={"steps": 1})
    model.script(say("Hello, Kim."), call("list_files"), finish("third"))
    for body in ("I am Kim", "second", "third"):
        await home.run(body=body)
        await home.restart()
    first, second, third = model.requests
    assert second.messages[:2] == first.messages and third.messages[:4] == second.messages
    home.agent(history="keep", instructions="Be brief.")
    await home.restart()
    model.script(say("The user is called Kim."), finish(), finish())
    await home.run(body="fourth")
    await home.run(body="fifth")
    summary, fourth, fifth = model.requests[3:]
    assert "I am Kim" in summary.text and len(fourth.messages) == 2
    assert "called Kim" in fourth.text and "fourth" in fourth.text and fifth.messages[:2] == fourth.messages


async def test_a_kept_conversations_summary_goes_whole_into_the_next_summary(home, model):
    home.settings(context=3000)
    home.agent(history="keep", tools=[])
    summaries = (f"Summary {number}. " + "Kim likes tea. " * 30 for number in itertools.count())
    model.respond = lambda request: say("noted") if request.tools else say(next(summaries))
    for _ in range(20):
        await home.run(body="chatter " * 100)
    first, second, *_ = [request for request in model.requests if not request.tools]
    assert "Summary" not in first.text and "Summary 0. " + "Kim likes tea. " * 29 in second.text


async def test_reflection_turns_a_failure_into_a_note(home, model):
    home.agent(reflect=True)
    model.script(finish("the port was wrong", outcome="failed"), say("Use port 8443."), finish(), finish())
    await home.run()
    second = await home.run()
    assert "the port was wrong" in model.requests[1].text
    assert second.tokens > (await home.journal(second, "reply"))[0].tokens
    await home.run()
    assert "Use port 8443." in model.requests[3].text


@pytest.mark.slow
async def test_the_first_prompt_stays_flat_over_a_thousand_wakes(home, model):
    numbers = itertools.count()
    model.respond = lambda _: call("remember", title=f"Order {next(numbers)}", text="A blue mug, paid by card. " * 8)
    home.agent(tools=["remember"], budget={"steps": 1})
    for _ in range(999):
        await home.send(body="an order of a mug")
    last = await home.send(body="an order of a mug")
    await until(lambda: len(model.requests) == 1000, timeout=100)
    await home.ended(last)
    sizes = [len(request.raw) for request in model.requests]
    assert max(sizes[100:]) < 1.05 * sizes[100]


async def test_a_kept_conversation_never_outgrows_the_budget(home, model):
    home.agent(history="keep", tools=[], budget={"usd": 0.03})
    model.respond = lambda _: say("noted")
    assert {(await home.run(body="chatter " * 1000)).status for _ in range(20)} == {"done"}


async def test_an_event_that_the_provider_rejects_stays_out_of_a_kept_conversation(home, model):
    home.agent(history="keep")
    model.respond = lambda request: fail(400) if "poison" in request.text else say("noted")
    assert [(await home.run(body=body)).status for body in ("one", "poison", "two")] == ["done", "failed", "done"]


async def test_resumed_runs_see_each_others_work_in_a_kept_conversation(home, model):
    home.agent(history="keep")
    model.script(fail(401), fail(401), say("shipped the first"), say("shipped the second"))
    failed = [await home.run(body=body) for body in ("first order", "second order")]
    for run in failed:
        await home.store.write(admin.resume, run.id)
    await home.ended(failed[1].id)
    roles = [message["role"] for message in model.requests[-1].messages[1:]]
    assert roles == ["user", "assistant", "user"] and "shipped the first" in model.requests[-1].text


@pytest.mark.parametrize("useless", [say(" "), say("I paid A and", finish_reason="length")])
async def test_a_summary_that_is_of_no_use_is_asked_for_again(home, model, useless):
    home.agent()
    overflow = fail(400, {"error": {"code": "context_length_exceeded"}})
    model.script(call("list_files"), overflow, useless, say("I paid A and B."), finish())
    assert (await home.run()).status == "done"
    assert model.requests[3].max_tokens > model.requests[2].max_tokens
    assert "I paid A and B." in model.requests[4].text


async def test_a_run_that_gets_no_summary_fails_with_its_work_kept(home, model):
    home.agent()
    overflow = fail(400, {"error": {"code": "context_length_exceeded"}})
    model.script(call("list_files"), overflow, *[say("")] * 3, say("I listed the files."), finish())
    run = await home.run()
    assert (run.status, run.reason) == ("failed", "context")
    await home.store.write(admin.resume, run.id)
    assert (await home.ended(run.id)).status == "done"
    assert "list_files" in model.requests[-2].text
