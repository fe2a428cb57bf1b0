import re

import pytest

from support.run_states import column, wait_for_owner
from wakeful.scheduler.admin.tokens import approval_link
from wakeful.state.queue import journal, runs


async def test_every_route_of_the_api_needs_the_token(api, stranger):
    paths = (await api.get("/openapi.json")).json()["paths"]
    assert {"/api/runs/{run_id}/approve", "/metrics"} <= paths.keys()
    for path, methods in {**paths, "/openapi.json": ["get"]}.items():
        for method in methods:
            for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer é".encode()}):
                answer = await stranger.request(method, re.sub(r"{\w+}", "a", path), headers=headers)
                assert answer.status_code == 401, path


async def test_a_page_leads_through_the_login_and_back(served, stranger):
    login = await stranger.get("/runs?status=failed", follow_redirects=True)
    assert login.url.path == "/login"
    back = login.url.params["back"]
    assert (await stranger.post("/login", data={"token": "wrong", "back": back})).status_code == 401
    assert not stranger.cookies
    answer = await stranger.post("/login", data={"token": f" {served.token}\n", "back": back})
    assert answer.headers["location"] == "/runs?status=failed"
    cookie = answer.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert "Secure" not in cookie and served.token not in cookie


async def test_behind_tls_the_cookie_is_secure(served, stranger):
    answer = await stranger.get("/login", params={"token": served.token}, headers={"x-forwarded-proto": "https"})
    assert "Secure" in answer.headers["set-cookie"]


@pytest.mark.parametrize("back", ["//example.invalid", "/\\example.invalid", "https://example.invalid", "/\t/x"])
async def test_the_login_leads_only_to_this_site(served, stranger, back):
    assert (await stranger.get("/login", params={"token": served.token, "back": back})).headers["location"] == "/"


@pytest.mark.parametrize("ending", ["time", "new token", "logout", "tampering"])
async def test_a_session_ends(served, owner, clock, ending):
    assert (await owner.get("/")).status_code == 200
    if ending == "time":
        clock.advance(31 * 86400)
    elif ending == "new token":
        (served.home.path / "state" / "token").unlink()
    elif ending == "logout":
        await owner.press("/logout")
    else:
        [cookie] = owner.cookies.jar
        cookie.value = "9" + cookie.value
    assert (await owner.get("/")).headers["location"] == "/login"


async def test_the_cookie_alone_changes_nothing(served, owner):
    assert (await owner.post("/agents/a/pause")).status_code == 403
    assert (await owner.post("/agents/a/pause", data={"form_key": "0" * 64})).status_code == 403
    assert (await owner.post("/api/agents/a/pause")).status_code == 401
    assert (await owner.get("/api/agents/a")).json()["paused"] is False


async def test_every_answer_has_the_content_policy(owner, stranger):
    for answer in (await owner.get("/"), await owner.get("/nothing"), await stranger.get("/api/runs")):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert answer.headers["cache-control"] == "no-store"


async def link_for(served, run_id, call="1.0"):
    run = await served.store.read(runs.find, run_id)
    return approval_link(served.server.hooks_url, served.token, run_id, call, run.ready_at)


async def verdicts(served, run_id):
    lines = await served.store.read(lambda tx: journal.read(tx, runs.find(tx, run_id).number))
    return [(line.verdict, line.text) for line in lines if line.kind == "answer"]


async def test_a_link_shows_on_get_and_decides_once_on_post(served, stranger):
    run_id = await served.store.write(wait_for_owner, call={"tool": "pay", "arguments": {"to": "<b>Ann\u202e</b>"}})
    link = await link_for(served, run_id)
    page = await stranger.get(link + "?decision=approve")
    assert "&lt;b&gt;Ann\\u202e&lt;/b&gt;" in page.text
    assert "<a " not in page.text and not stranger.cookies
    assert (await stranger.post(link)).status_code == 422
    assert await verdicts(served, run_id) == []
    assert "Approved" in (await stranger.post(link, data={"decision": "approve"})).text
    for again in (await stranger.post(link, data={"decision": "deny"}), await stranger.get(link)):
        assert again.status_code == 409 and "pay" not in again.text
    assert await verdicts(served, run_id) == [("approved", "")]


async def test_a_link_answers_a_question(served, stranger):
    run_id = await served.store.write(wait_for_owner, "question", "Which one?")
    link = await link_for(served, run_id)
    assert "Which one?" in (await stranger.get(link)).text
    await stranger.post(link, data={"decision": "answer", "text": "The red\r\none"})
    assert await verdicts(served, run_id) == [("answered", "The red\none")]


async def test_a_link_is_good_for_nothing_else(served, stranger, clock):
    run_id = await served.store.write(wait_for_owner)
    other = await served.store.write(wait_for_owner, thread="other")
    link = await link_for(served, run_id)
    earlier = approval_link(served.server.url, served.token, run_id, "1.0", clock.now() + 60)
    refused = {link.replace(run_id, other): 403, await link_for(served, run_id, "5.0"): 409, earlier: 409}
    for address, status in refused.items():
        assert (await stranger.post(address, data={"decision": "approve"})).status_code == status
    clock.advance(4 * 86400)
    assert "has expired" in (await stranger.post(link, data={"decision": "approve"})).text
    assert await column(served.store, "SELECT status FROM runs") == ["waiting", "waiting"]
