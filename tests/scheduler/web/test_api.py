import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.run_states import begin, finish, wait_for_owner
from wakeful.scheduler.admin import memory


async def all_pages(api, address):
    pages = []
    while address:
        answer = await api.get(address)
        pages.append(answer.json())
        address = answer.links.get("next", {}).get("url")
    return pages


async def test_lists_are_arrays_paged_by_a_link(served, api):
    made = [await served.store.write(finish, agent=agent) for agent in "aabaa"]
    pages = await all_pages(api, "/api/runs?agent=a&limit=2")
    assert [[run["id"] for run in page] for page in pages] == [[made[4], made[3]], [made[1], made[0]]]
    pages = await all_pages(api, "/api/events?limit=3")
    assert [event["run_id"] for page in pages for event in page] == made[::-1]
    assert [page[0]["name"] for page in await all_pages(api, "/api/agents?limit=1")] == ["a", "b"]


async def test_a_run_is_started_shown_and_cancelled(api):
    started = await api.post("/api/agents/a/run", json={"text": "Hello \u0000", "event": {"n": 1}})
    assert (started.status_code, started.json()["status"]) == (202, "queued")
    prefix = started.json()["id"][:6]
    assert (await api.get(f"/api/runs/{prefix}")).json()["events"][0]["data"]["body"] == {"n": 1}
    assert (await api.post(f"/api/runs/{prefix}/cancel")).json()["status"] == "cancelled"
    again = await api.post(f"/api/runs/{prefix}/cancel")
    assert again.status_code == 409 and "already ended" in again.json()["error"]


@pytest.mark.parametrize(
    ("reason", "action", "body", "verdict"),
    [
        ("approval", "approve", None, "approved"),
        ("approval", "deny", None, "denied"),
        ("approval", "deny", {"text": "Too dear", "call": "1.0"}, "denied"),
        ("question", "answer", {"text": "Red"}, "answered"),
    ],
)
async def test_decisions(served, api, reason, action, body, verdict):
    run_id = await served.store.write(wait_for_owner, reason)
    assert (await api.post(f"/api/runs/{run_id}/{action}", json={**(body or {}), "call": "9.9"})).status_code == 409
    assert (await api.post(f"/api/runs/{run_id}/{action}", json=body)).json()["status"] == "queued"
    last = (await api.get(f"/api/runs/{run_id}")).json()["timeline"][-1]
    assert (last["verdict"], last["text"]) == (verdict, (body or {}).get("text", ""))


async def test_resuming_and_pausing(served, api):
    first, second = [await served.store.write(finish, "failed", thread=thread) for thread in "xy"]
    assert (await api.post(f"/api/runs/{first}/resume")).json()["status"] == "queued"
    assert [run["id"] for run in (await api.post("/api/runs/resume", json={"agent": "a"})).json()] == [second]
    await api.post("/api/agents/a/pause")
    assert "it is paused" in (await api.get("/api/agents/a/why")).json()["holds"][0]
    assert (await api.post("/api/agents/a/unpause")).json()["paused"] is False


async def test_the_other_reports(served, api):
    secrets, agent = served.home.secrets, served.home.agents["a"].agent
    await served.store.write(memory.set_note, secrets, agent, "Stamps", "In the left drawer")
    await served.store.write(memory.set_state, secrets, "a", {"sorted": 3})
    run = await served.store.write(begin)
    fires = (await api.get("/api/agents/a/next?after=2030-06-01T07:00&count=1")).json()
    assert fires == ["2030-06-02T07:00:00+02:00"]
    assert (await api.get("/api/agents/a/notes?search=drawer")).json()[0]["title"] == "Stamps"
    assert (await api.get("/api/agents/a/state")).json()[0]["value"] == 3
    assert (await api.get("/api/cost?agent=a")).json()["today"]["daily_usd"] == 25
    assert (await api.get("/api/nodes")).json()[0]["runs"] == [{"id": run.id, "agent": "a"}]
    assert (await api.get("/api/overview")).json()["open"]["running"] == 1


@pytest.mark.parametrize(
    ("request_line", "status", "cause"),
    [
        ("GET /api/runs/ffff", 404, "there is no run"),
        ("GET /api/runs/%00", 404, "there is no run"),
        ("GET /api/agents/aa", 404, "did you mean 'a'"),
        ("GET /api/agents/%00/state", 404, "there is no agent"),
        ("POST /api/agents/nobody/pause", 404, "there is no agent"),
        ("GET /api/runs?status=fine", 400, "is not one of"),
        ("GET /api/runs?limit=0", 422, "query.limit"),
        (f"GET /api/events?before={2**64}", 422, "query.before"),
        ("GET /api/agents/a/next?after=9999-12-31T23:59", 400, "between the years"),
        ("POST /api/runs/ffff/answer", 422, "body"),
        ("GET /api/nothing", 404, "nothing at this address"),
    ],
)
async def test_a_bad_request_gets_its_cause(api, request_line, status, cause):
    answer = await api.request(*request_line.split())
    assert answer.status_code == status and cause in answer.json()["error"]


async def test_a_body_that_is_not_understood_starts_nothing(api):
    assert "application/json" in (await api.post("/api/agents/a/run", data={"text": "x"})).json()["error"]
    assert "body.dryrun" in (await api.post("/api/agents/a/run", json={"dryrun": True})).json()["error"]
    assert (await api.get("/api/runs")).json() == []


async def scrape(api):
    families = text_string_to_metric_families((await api.get("/metrics")).text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


async def test_metrics_count_each_run_and_event_once(served, api, clock):
    await served.store.write(finish)
    await served.store.write(wait_for_owner)
    await scrape(api)
    clock.advance(10)
    await scrape(api)
    await served.store.write(finish, thread="x")
    await served.store.write(finish, "failed", agent="b")
    clock.advance(10)
    samples = await scrape(api)
    assert all(name.startswith("wakeful_") for name, *_ in samples)
    assert samples["wakeful_runs_total", "a", "done"] == 2
    assert samples["wakeful_runs_total", "b", "failed"] == 1
    assert samples["wakeful_events_total", "a", "accepted"] == 3
    assert samples["wakeful_runs_open", "a", "waiting"] == samples["wakeful_runs_waiting", "approval"] == 1
    assert samples["wakeful_agents",] == 2


async def test_notes_are_paged_and_searched(served, api, owner):
    agent, secrets = served.home.agents["a"].agent, served.home.secrets
    for number in range(53):
        await served.store.write(memory.set_note, secrets, agent, f"n{number}", "odd" if number % 2 else "even")
    pages = await all_pages(api, "/api/agents/a/notes?limit=20")
    assert [note["title"] for page in pages for note in page] == [f"n{number}" for number in range(52, -1, -1)]
    assert len(pages) == 3
    assert 'href="/agents/a/notes?offset=50"' in (await owner.get("/agents/a")).text
    assert (await owner.get("/agents/a/notes?offset=50")).text.count('<details id="note-') == 3
    found = (await owner.get("/agents/a/notes?search=odd")).text
    assert "<b>n51</b>" in found and "<b>n52</b>" not in found


async def test_the_cost_page_names_a_model_with_no_price(owner):
    assert "No price is known for lab:small" in (await owner.get("/cost")).text


async def test_the_commands_names_are_routes_and_a_missing_body_is_named(served, api):
    assert (await api.get("/api/status")).json().keys() == (await api.get("/api/overview")).json().keys()
    assert (await api.get("/api/agents/a/wakes")).json() == []
    assert "JSON body" in (await api.post("/api/runs/resume")).json()["error"]
    run_id = await served.store.write(wait_for_owner, "question")
    assert "must be a JSON object" in (await api.post(f"/api/runs/{run_id}/answer")).json()["error"]
