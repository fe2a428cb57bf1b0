import re

import httpx

from support import model_server as script
from support.home import OWNER_TOKEN
from support.run_states import begin, column, finish, wait_for_owner
from wakeful.scheduler.admin import memory
from wakeful.scheduler.home.loader import load_home
from wakeful.state.queue import journal, leases, live_output, runs
from wakeful.state.queue.entries import (
    AllowanceEntry,
    AnswerEntry,
    FaultEntry,
    InterruptionEntry,
    LessonEntry,
    NoticeEntry,
    PrecheckEntry,
    PromptEntry,
    ReplyEntry,
    ResultEntry,
    SummaryEntry,
    ThenEntry,
    VerdictEntry,
    WaitEntry,
    WarningEntry,
    describe_call,
)

MARKUP = '"><img src=x onerror=alert(1)>'


def with_steps(tx, count):
    run = begin(tx)
    for step in range(count):
        journal.append(tx, run, ReplyEntry(stop="complete", calls=[["id", "count", f'{{"n": {step + 1}}}']]))
        journal.append(tx, run, ResultEntry(call=f"{step * 2}.0", text=f"counted {step + 1}."))
    return run.id


def with_every_entry(tx, text):
    run = begin(tx, thread=text)
    journal.save_snapshot(tx, "digest", '{"system": "Be brief.", "tools": []}')
    entries = [
        PromptEntry(snapshot="digest", text=text),
        ReplyEntry(model=text, text=text, usage=[9, 2, 0, 0], calls=[["id", text, text]], stop="complete"),
        ResultEntry(call="1.0", text=text, full_text=text * 2, error=True, ms=5),
        WaitEntry(reason="sleep", text=text, until=tx.now),
        AnswerEntry(call="1.0", by="owner", verdict="denied", text=text),
        InterruptionEntry(),
        AllowanceEntry(steps_used=0, seconds_used=0),
    ]
    for words in ("", text):
        entries += [
            PrecheckEntry(output=words),
            FaultEntry(fault="passing", text=words),
            VerdictEntry(call="1.0:verify", text=words),
            ThenEntry(call="1.0:then", text=words),
            WarningEntry(cause="model", text=words),
            *(entry_type(text=words) for entry_type in (NoticeEntry, SummaryEntry, LessonEntry)),
        ]
    for entry in entries:
        journal.append(tx, run, entry)
    runs.end(tx, run, runs.Ending("failed", "declared", text, text, {text: text}))
    return run.id


async def follow_every_link(owner):
    seen, ahead = set(), {"/"}
    while ahead:
        seen.add(address := ahead.pop())
        page = await owner.get(address)
        assert page.status_code == 200, address
        if "html" in page.headers["content-type"]:
            assert not re.search(r"<img src=x|<script>| style=|<style", page.text), address
            ahead |= {link.replace("&amp;", "&") for link in re.findall(r'(?:href|src)="([^"#]+)"', page.text)} - seen
    return seen


async def test_every_link_leads_to_a_page_in_which_text_stays_text(served, owner):
    store, secrets = served.store, served.home.secrets
    run_id = await store.write(with_every_entry, MARKUP)
    await store.write(wait_for_owner, text=MARKUP, call={"tool": MARKUP, "arguments": {MARKUP: MARKUP}})
    await store.write(memory.set_note, secrets, served.home.agents["a"].agent, MARKUP, MARKUP)
    await store.write(memory.set_state, secrets, "a", {MARKUP: MARKUP})
    await owner.press("/agents/b/run", text=MARKUP)
    (served.home.path / "agents" / "c.md").write_text("---\n<img src=x>: 1\n---\nBroken.")
    served.home = load_home(served.home.path)
    seen = await follow_every_link(owner)
    assert {f"/runs/{run_id}/prompts", f"/runs/{run_id}/whole/2", "/agents/c", "/events/1", "/cost"} <= seen
    assert all(re.match("/(?!/)", address) for address in seen)


async def test_the_overview_says_whether_all_is_well(served, owner):
    assert "All is well" in (await owner.get("/")).text
    await served.store.write(finish, "failed", "account", "the key was refused")
    await served.store.write(wait_for_owner)
    await served.store.write(
        lambda tx: runs.suspend(tx, begin(tx, "b"), "budget", "used up", tx.now + 99, notify=False)
    )
    page = (await owner.get("/")).text
    assert "1 run needs you, 1 run ended badly, runs wait for a daily limit" in page
    assert "the key was refused" in page


async def test_the_overview_shows_which_node_holds_what(served, owner):
    await served.store.write(leases.renew, "node")
    run = await served.store.write(begin)
    node = (await owner.get("/")).text.partition('id="node-node"')[2]
    assert f'href="/runs/{run.id}"' in node


async def test_a_request_shows_its_text_only_if_that_says_more_than_the_call(served, owner):
    call = {"tool": "pay", "arguments": {"amount": 3}}
    bare = describe_call(**call)
    await served.store.write(wait_for_owner, text=bare, call=call)
    assert "this call" not in (await owner.get("/agents/a")).text
    await served.store.write(wait_for_owner, agent="b", text=f"{bare}, again (it may have worked)", call=call)
    page = (await owner.get("/agents/b")).text
    assert "this call, again (it may have worked)" in page and '"prose">pay(' not in page


async def test_an_agent_lists_as_blockers_only_the_waits_that_have_no_card(served, owner):
    asking = await served.store.write(wait_for_owner)
    resting = await served.store.write(begin, thread="other")
    await served.store.write(lambda tx: runs.suspend(tx, resting, "rest", "tired", tx.now + 99, notify=False))
    page = (await owner.get("/agents/a")).text
    assert f"Run {resting.id} rests" in page
    assert f'id="request-{asking}' in page and f"Run {asking} waits" not in page
    assert len((await owner.get("/api/agents/a/why")).json()["holds"]) == 2


async def test_the_buttons(served, owner):
    statuses = "SELECT status FROM runs ORDER BY number"
    waiting = await served.store.write(wait_for_owner)
    failed = await served.store.write(finish, "failed", agent="b")
    assert (await owner.press(f"/runs/{waiting}/decide", decision="approve", call="7.0")).status_code == 409
    answer = await owner.press(f"/runs/{waiting}/decide", decision="approve", call="1.0", back="/agents/a")
    assert answer.headers["location"] == "/agents/a"
    await owner.press(f"/runs/{failed}/resume")
    started = (await owner.press("/agents/a/run", dry_run="true")).headers["location"]
    assert (await owner.get(f"/api{started}")).json()["dry_run"] is True
    await owner.press(f"{started}/cancel")
    assert await column(served.store, statuses) == ["queued", "queued", "cancelled"]
    await owner.press("/agents/a/pause")
    assert "Unpause" in (await owner.get("/agents/a")).text


async def test_a_long_run_comes_in_pages_from_its_end(served, owner):
    run_id = await served.store.write(with_steps, 120)
    address, pages = f"/runs/{run_id}", []
    while address:
        page = (await owner.get(address)).text
        steps = re.findall(r"<b>Step (\d+)</b>", page)
        assert steps == re.findall(r"counted (\d+)\.", page)
        pages.append((int(steps[0]), int(steps[-1])))
        address = (found := re.search(r'href="([^"]+)">Steps before', page)) and found[1]
    assert pages == [(71, 120), (21, 70), (1, 20)]


async def test_agents_come_in_pages_and_are_found_by_name(served, owner):
    for number in range(60):
        (served.home.path / "agents" / f"worker-{number:02}.md").write_text("Work.")
    served.home = load_home(served.home.path)
    first = (await owner.get("/agents?q=WORKER")).text
    second = (await owner.get(re.search(r'rel="next" href="([^"]+)"', first)[1].replace("&amp;", "&"))).text
    assert re.findall(r'id="agent-([\w-]+)"', first + second) == [f"worker-{number:02}" for number in range(60)]


async def test_watching_a_run_shows_the_words_as_they_come(served, owner):
    run = await served.store.write(begin)
    await owner.get(f"/runs/{run.id}")
    await served.store.write(live_output.show_words, run.id, 0, "Let me see")
    assert "Let me see" in (await owner.get(f"/runs/{run.id}")).text


async def test_the_pages_show_what_the_real_loop_writes(home, model):
    home.agent("b")
    home.agent("a", tools=["agent:b", "sleep"], budget={"steps": 2}, plan="approve", then="true", approve=["then"])
    model.script(
        script.say("Ask b."), script.call("agent_b", task=MARKUP), script.finish("Asked."), script.finish("All done.")
    )
    run = await home.run()
    async with httpx.AsyncClient(base_url=home.url, headers={"authorization": f"Bearer {OWNER_TOKEN}"}) as api:
        assert "has a plan" in (await api.get("/")).text
        await api.post(f"/api/runs/{run.id}/approve")
        await home.settled(run.id, "stopped")
        await api.post(f"/api/runs/{run.id}/resume")
        await home.settled(run.id, "waiting")
        assert "<code>then</code>" in (await api.get("/")).text
        await api.post(f"/api/runs/{run.id}/approve")
        assert (await home.ended(run.id)).status == "done"
        await follow_every_link(api)
        page = (await api.get(f"/runs/{run.id}")).text
    for words in ("2 steps, 500k tokens, $1.00, 10m", "Sub-agents", "Last step: exit 0"):
        assert words in page
