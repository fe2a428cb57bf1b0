import json
from datetime import UTC, datetime

import pytest

from support.clock import MovableClock
from support.home import HOOK, until
from support.model_server import call, finish, say
from support.run_states import finish as ended_run
from wakeful.scheduler.home.loader import load_home
from wakeful.scheduler.reports import agents, spending
from wakeful.state.queue import inbox
from wakeful.state.queue.inbox import Arrival, event_data


async def test_lists_are_newest_first_filtered_and_paged(wakeful, home):
    await home.start()
    made = [
        await home.store.write(ended_run, status, agent=agent)
        for agent, status in [("a", "done"), ("b", "failed"), ("a", "failed"), ("a", "done")]
    ]

    async def ids(*arguments, key="id"):
        return [made.index(found[key]) for found in await wakeful.json(*arguments)]

    assert await ids("runs") == [3, 2, 1, 0]
    assert await ids("runs", "--status", "FAILED") == [2, 1]
    assert await ids("runs", "--agent", "a", "--status", "done") == [3, 0]
    assert await ids("events", "--agent", "a", "--limit", 2, key="run_id") == [3, 2]
    for command, key in (("runs", "id"), ("events", "run_id")):
        last = (await wakeful.json(command, "--limit", 2))[-1]
        assert await ids(command, "--before", last["number"], key=key) == [1, 0]
    assert "not one of queued" in await wakeful.error("runs", "--status", "broken")


async def test_an_ambiguous_start_of_an_id_is_refused(wakeful, home):
    await home.start()
    made = [await home.store.write(ended_run) for _ in range(17)]
    shared = max((run_id[0] for run_id in made), key=[run_id[0] for run_id in made].count)
    assert "is ambiguous" in await wakeful.error("cancel", shared)
    for unknown in ("", "%", "zz", "\udcff"):
        assert "there is no run" in await wakeful.error("show", unknown)


async def test_show_gives_each_step_and_what_the_model_saw(wakeful, model):
    model.script(
        call("lookup", query="x" * 2000).but(usage=(100, 10)),
        call("lookup").but(raw_arguments='{"query": NaN}'),
        finish("Found."),
    )
    run = await wakeful.json("run", "a", "Find it")
    shown = await wakeful.json("show", run["id"], "--prompt")
    first, second, _ = (entry for entry in shown["timeline"] if entry["kind"] == "reply")
    assert (first["step"], first["tokens"], first["usd"], first["usage"]["input"]) == (1, 110, 0.00012, 100)
    assert first["calls"][0]["result"]["text"] == "found " + "x" * 2000
    assert (second["calls"][0]["arguments"], second["calls"][0]["result"]["error"]) == ('{"query": NaN}', True)
    [prompt] = shown["prompts"]
    assert f"{prompt['system']}\n{prompt['text']}" == model.requests[0].text
    assert [tool["name"] for tool in prompt["tools"]] == model.requests[0].tools
    assert "x" * 2000 not in await wakeful.text("show", run["id"])
    full = await wakeful.text("show", run["id"], "--full", "--prompt")
    assert "found " + "x" * 2000 in full and prompt["system"] in full


async def test_outside_text_cannot_act_on_the_terminal(wakeful, model):
    text = "\x1b]0;title\x07 \x9b2J \u202e [red]茶[/red]\rover"
    model.script(say(text))
    printed = await wakeful.text("run", "a", text)
    [run] = await wakeful.json("runs")
    for command in (["runs"], ["runs", "--json"], ["show", run["id"], "--prompt"]):
        printed += await wakeful.text(*command)
    assert not set(printed) & set("\x1b\x07\x9b\u202e\r")
    assert printed.count("[red]茶[/red]") >= 4
    assert run["result"] == text


async def test_why_names_each_fate(wakeful, home, model):
    home.agent(triggers=[HOOK | {"filter": "body.urgent"}, {"cron": "0 7 * * *"}])
    model.script(finish("Out of stock.", outcome="failed"))
    await home.start()
    await home.post(body={"urgent": False})
    await home.ended((await home.post(body={"urgent": True})).json()["run_id"])
    why = await wakeful.json("why", "a")
    assert [(event["fate"], event["run"] and event["run"]["status"]) for event in why["events"]] == [
        ("accepted", "failed"),
        ("filtered", None),
    ]
    assert why["next_fire"].endswith("T07:00:00+00:00") and why["holds"] == []
    assert "the filter does not hold: body.urgent" in await wakeful.text("why", "a")
    assert len((await wakeful.json("status"))["failed"]) == 1
    await home.stop()
    assert "no daemon is up" in await wakeful.text("why", "a")


async def test_why_names_a_notification_that_did_not_go_out(wakeful, home, model):
    home.write(".env", f"CHAT={model.url}/no-such-chat")
    home.agent(notify=[{"url_env": "CHAT"}])
    model.script(finish())
    run = await home.run()

    async def undelivered():
        return (await wakeful.json("why", "a"))["undelivered"]

    [message] = await until(undelivered)
    assert message["run_id"] == run.id and "404" in message["error"]
    assert "no-such-chat" not in await wakeful.text("status")


async def test_next_gives_times_in_the_triggers_zone(wakeful, home):
    home.agent(triggers=[{"cron": "30 2 * * *", "timezone": "Europe/Berlin"}])
    assert await wakeful.json("next", "a", "--after", "2027-03-27T01:30:00Z", "--count", 2) == [
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]
    assert "02:30" in (await wakeful.text("next", "a")).splitlines()[0]
    assert "'soon' is not a date and time" in await wakeful.error("next", "a", "--after", "soon")


async def test_the_next_fire_moves_on_with_the_clock(wakeful, home, store):
    home.agent(triggers=[{"cron": "0 * * * *"}])
    loaded, store.clock = load_home(home.path), MovableClock(1800)
    for jump, hour in ((0, "01"), (1000, "01"), (800, "02"), (-3000, "01")):
        store.clock.advance(jump)
        assert (await store.read(agents.agent, loaded, "a"))["next_fire"] == f"1970-01-01T{hour}:00:00+00:00"


async def test_cost_counts_a_sub_agent_once(wakeful, home, model):
    home.agent("boss", tools=["agent:a"])

    def respond(request):
        step = finish() if request.results or "ask" in request.tools else call(request.tools[0], task="work")
        return step.but(usage=(1000, 0))

    model.respond = respond
    assert (await wakeful.json("run", "boss"))["usd"] == 0.003
    cost = await wakeful.json("cost")
    assert [(row["agent"], row["usd"]) for row in cost["days"]] == [("boss", 0.002), ("a", 0.001)]
    assert cost["today"]["usd"] == cost["month"]["usd"] == 0.003
    assert "$0.0020" in await wakeful.text("cost", "--agent", "boss")


@pytest.mark.parametrize(
    ("triggers", "projected"),
    [
        ([{"cron": "0 7 * * *", "name": "hook"}], 0.5 + 10 * 0.5),
        ([HOOK], 0.5 + 10.5 * 0.5),
        ([{"every": "1m", "name": "hook"}], 11 * 2),
    ],
    ids=["each fire", "the week's pace", "no more than the limit"],
)
async def test_the_month_is_projected(wakeful, home, store, triggers, projected):
    home.agent(triggers=triggers, budget={"daily_usd": 2})
    store.clock = MovableClock(datetime(2027, 4, 20, 12, tzinfo=UTC).timestamp())

    def spend_half_a_dollar(tx):
        ended_run(tx)
        tx.execute("UPDATE runs SET nanos = 500000000")
        tx.execute(
            """INSERT INTO spend (day, scope, node, limits, tokens, nanos)
            VALUES ('2027-04-20', 'a', 'n', '', 9, 500000000)"""
        )

    await store.write(spend_half_a_dollar)
    month = (await store.read(spending.cost, load_home(home.path)))["month"]
    assert (month["usd"], month["projected_usd"], month["most_usd"]) == (0.5, projected, 22)


async def test_tables_line_up_with_wide_characters(wakeful, home):
    await home.start()
    for trigger in ("茶茶茶茶", "12345678"):
        data = event_data("webhook", trigger, 0)
        await home.store.write(inbox.accept, Arrival("a", trigger, data, fate="filtered", reason="two\nlines"))
    _, narrow, wide = (await wakeful.text("events")).splitlines()
    assert narrow.endswith("12345678  filtered       two lines") and wide.endswith("茶茶茶茶  filtered       two lines")
    assert json.loads(await wakeful.text("events", "--json"))[0]["reason"] == "two\nlines"
