"""Requests that arrive twice, and the actions on many runs."""

import re

from support.run_states import column, finish, wait_for_owner
from wakeful.state.queue import journal, quarantine, runs
from wakeful.state.queue.entries import WaitEntry


def ask_again(tx, run_id):
    run = runs.find(tx, run_id)
    journal.append(tx, run, WaitEntry(reason="approval", call="3.0", text="The next one."))
    runs.suspend(tx, run, "approval", "The next one.", None, notify=False)


async def test_a_retried_post_does_not_approve_the_next_request(api, store):
    run_id = await store.write(wait_for_owner)
    path = f"/api/runs/{run_id}/approve"
    assert (await api.post(path, json={"call": "1.0"})).json()["decided"]["call"] == "1.0"
    await store.write(ask_again, run_id)
    assert (await api.post(path, json={"call": "1.0"})).status_code == 409
    assert (await api.post(path, json={"call": "3.0"})).json()["decided"]["call"] == "3.0"


async def test_a_form_or_a_post_that_is_sent_twice_starts_one_run(api, owner, store):
    once = re.search(r'name="once" value="(\w+)"', (await owner.get("/agents/a")).text)[1]
    for _ in range(2):
        await owner.press("/agents/a/run", once=once, text="By form.")
        await api.post("/api/agents/a/run", json={"text": "By API."}, headers={"idempotency-key": "k"})
    await owner.press("/agents/a/run", once=once, text="Something else.")
    assert len(await column(store, "SELECT id FROM runs")) == 3


async def test_a_second_resume_does_not_resume_a_run_that_has_failed_again(owner, store):
    run_id = await store.write(finish, "failed", "then")
    length = re.search(r'name="length" value="(\d+)"', (await owner.get(f"/runs/{run_id}")).text)[1]
    assert (await owner.press(f"/runs/{run_id}/resume", length=length)).status_code == 303
    await store.write(lambda tx: runs.end(tx, runs.find(tx, run_id), runs.Ending("failed", "then")))
    assert (await owner.press(f"/runs/{run_id}/resume", length=length)).status_code == 409


async def test_stranded_runs_are_moved_or_cancelled(api, owner, store):
    for agent in ("w", "x", "y", "z"):
        await store.write(wait_for_owner, agent=agent)
    for path in ("/", "/agents/w"):
        assert "w has no file" in (await owner.get(path)).text
    await owner.press("/agents/w/rename", to="a")
    await owner.press("/agents/x/cancel")
    assert (await api.post("/api/agents/y/rename", json={"to": "b"})).json()["runs"] == 1
    assert len((await api.post("/api/runs/cancel", json={"agent": "z"})).json()) == 1
    assert await column(store, "SELECT agent FROM runs WHERE ended_at IS NULL ORDER BY agent") == ["a", "b"]
    assert (await api.get("/api/status")).json()["stranded"] == []


async def test_held_runs_are_resumed_or_cancelled(api, owner, store):
    for agent in "ab":
        await store.write(runs.enqueue, agent, "main", "hook")
    await store.write(quarantine.hold_all)
    assert "2 runs may have been done" in (await owner.get("/")).text
    await api.post("/api/runs/cancel", json={"restored": True, "agent": "a"})
    await owner.press("/restored/resume")
    assert await column(store, "SELECT status FROM runs ORDER BY agent") == ["cancelled", "queued"]
