"""With default budgets and listed prices, ordinary jobs finish on the large providers' main models."""

import asyncio

import pytest

from support.home import until
from support.model_server import call, finish, say
from support.run_states import column
from wakeful.scheduler.home.loader import inspect_home

MAIN_MODELS = [
    "claude:claude-sonnet-5-6",
    "claude:claude-opus-5-6",
    "gpt:gpt-6.2-sol",
    "gpt:gpt-6.3-astra",
    "lab:gemini-3.1-pro-preview",
]
PAGE = """
    @tool(effect="read")
    def page(number: int) -> str:
        "Read a page."
        return f"page {number} " * 1900
"""


@pytest.fixture(autouse=True)
def providers(home, model):
    home.settings(
        tables=f"""
        [providers.claude]
        api = "anthropic"
        base_url = "{model.url.removesuffix("/v1")}"
        [providers.gpt]
        api = "openai-responses"
        base_url = "{model.url}"
        """
    )


@pytest.mark.parametrize("name", MAIN_MODELS)
async def test_twenty_steps_that_each_read_a_page(home, model, name):
    home.tools(PAGE)
    home.agent(model=name, tools=["page"])
    sent = []

    def respond(request):
        if not request.tools:
            sent.append(0)
            return say("I have read some pages.")
        tokens, cached = len(request.raw) // 4, sent[-1] if sent else 0
        sent.append(tokens)
        steps = sum(map(bool, sent))
        return (finish() if steps == 20 else call("page", number=steps)).but(usage=(tokens, 150, cached))

    model.respond = respond
    run = await home.run()
    assert (run.status, run.steps, run.detail) == ("done", 20, None)
    assert run.nanos <= 10**9
    assert "sonnet" not in name or (run.tokens > 500_000 and all(sent))


@pytest.mark.parametrize("name", MAIN_MODELS)
async def test_a_reasoning_model_gets_through_a_hard_step(home, model, name):
    home.agent(model=name)

    def respond(request):
        if request.max_tokens < 16_000:
            return say("", finish_reason="length", usage=(2000, request.max_tokens), thinking="Hmm.")
        return finish().but(usage=(2000, 16_000))

    model.respond = respond
    run = await home.run()
    assert run.status == "done" and run.steps <= 2


@pytest.mark.parametrize("name", ["claude:claude-fable-5-2", "gpt:gpt-6.3-astra"])
@pytest.mark.parametrize(("counts_tokens", "status"), [(True, "done"), (False, "stopped")])
async def test_the_providers_count_admits_a_prompt_that_the_bound_would_not(home, model, name, counts_tokens, status):
    home.agent(model=name, instructions="Know the rules. " * 8000)
    model.counts_tokens, model.respond = counts_tokens, lambda _: finish()
    run = await home.run()
    assert (run.status, await home.journal(run, "warning")) == (status, [])


@pytest.mark.parametrize("name", MAIN_MODELS[:4])
async def test_two_web_searches(home, model, name):
    home.agent(model=name, hosted_tools=["web_search"])
    model.script(call("list_files").but(usage=(12_000, 400)), finish().but(usage=(24_000, 600)))
    assert (await home.run()).status == "done"
    body = model.requests[0].body
    assert 2 <= (body.get("max_tool_calls") or body["tools"][-1]["max_uses"]) <= 5


@pytest.mark.parametrize(
    ("budget", "status"), [({}, "done"), ({"tokens": 500_000}, "stopped"), ({"daily_tokens": 500_000}, "waiting")]
)
async def test_only_a_written_token_limit_binds_a_paid_model(home, model, budget, status):
    home.agent(budget=budget)
    model.script(*[call("set_state", key="n", value=n).but(usage=(100_000, 10)) for n in range(7)], finish())
    assert (await home.run()).status == status


async def test_the_default_token_limits_count_only_calls_that_cost_nothing(home, model):
    cheap = '[models."lab:cheap"]\ninput_usd = 0.001\noutput_usd = 0.001'
    home.settings(tables=cheap)
    home.agent(model="lab:cheap", tools=["agent:free"])
    home.agent("free", model="lab:unpriced", budget={"steps": 100, "tokens": "9M"})
    model.script(finish().but(usage=(60_000_000, 10)), call("agent_free", task="go").but(usage=(90_000, 10)))
    await home.run()
    model.respond = lambda request: (
        finish()
        if "agent_free" in request.tools
        else call("set_state", key="n", value=len(model.requests)).but(usage=(60_000, 10))
    )
    run = await home.ended(await home.send())
    free_calls = sum("set_state" in request.tools for request in model.requests)
    assert (run.status, free_calls) == ("done", 8)
    assert "raise budget.tokens of a" in model.requests[-1].results[0]


async def test_one_outage_can_cost_no_more_than_half_of_the_day(home, model):
    home.agent(model="claude:claude-sonnet-5-6", concurrency=64)
    model.respond = lambda _: finish().but(delay=0.5)
    ids = [await home.send(thread=str(number)) for number in range(40)]
    await until(lambda: len(model.requests) >= 15)
    await asyncio.sleep(0.2)
    [held] = await column(home.store, "SELECT SUM(held_nanos) FROM spend WHERE scope = 'a'")
    assert held <= 6 * 10**9
    assert {(await home.ended(run_id)).status for run_id in ids} == {"done"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "gpt:gpt-6.3-astra", "budget": {"usd": 0.01}}, "raise budget.usd"),
        ({"budget": {"daily_tokens": 500}}, "raise budget.daily_tokens"),
        ({"model": "gpt:gpt-6.3-astra", "hosted_tools": "web_search", "budget": {"usd": 0.1}}, "raise budget.usd"),
        ({"hosted_tools": "web_search"}, "lab:small has no hosted web_search"),
        ({"model": "gpt:gpt-6.3-astra", "hosted_tools": ["web_search", "code_execution"]}, None),
    ],
)
def test_check_names_an_agent_whose_first_call_cannot_be_made(home, keys, cause):
    home.agent(**keys)
    problems = inspect_home(home.path).problems
    assert [cause in problem.cause and problem.file for problem in problems] == ["agents/a.md"] * bool(cause)
