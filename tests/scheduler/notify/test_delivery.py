"""How messages leave, and what happens when they cannot."""

import asyncio
import base64
import json
import logging

import pytest
from aiohttp import web
from standardwebhooks import Webhook
from structlog.testing import capture_logs

from support.home import until
from support.postgres import free_port
from support.run_states import column, finish
from wakeful.scheduler.notify.handler import NotificationHandler
from wakeful.scheduler.notify.sender import MAX_ATTEMPTS, Sender
from wakeful.scheduler.reports import health
from wakeful.state.db.engine import Database
from wakeful.state.db.store import Store
from wakeful.state.outbox import messages

KEY = b"twenty-four bytes of key"


@pytest.mark.parametrize(("secret", "key"), [(f"whsec_{base64.b64encode(KEY).decode()}", KEY), ("p@ss-wd", b"p@ss-wd")])
async def test_a_retry_is_the_same_signed_message(store, sender, receiver, load, clock, secret, key):
    await sender.configure(load(a="notify: [{url_env: TEAM, secret_env: SIGNING}]", SIGNING=secret))
    receiver.answers["team"] = [500, web.Response(status=429, headers={"Retry-After": "60"})]
    run_id = await store.write(finish, result="Grüße")
    for pause, attempts in [(0, 1), (0, 1), (1, 2), (30, 2), (30, 3), (9999, 3)]:
        clock.advance(pause)
        await sender.drain()
        assert len(receiver.posts["team"]) == attempts
    assert len({(post.headers["webhook-id"], post.body) for post in receiver.posts["team"]}) == 1
    for post in receiver.posts["team"]:
        assert Webhook(key).verify(post.body, post.headers)["id"] == run_id
    assert await store.read(health.undelivered, None) == []


async def test_a_target_that_hangs_holds_up_no_other(store, sender, receiver):
    receiver.answers["team"] = ["hang"]
    await sender.start()
    for _ in range(3):
        await store.write(finish)
    await store.write(finish, "failed", "provider")
    await until(lambda: receiver.posts["ops"])
    assert len(receiver.posts["team"]) <= 1
    receiver.released.set()
    await until(lambda: len(receiver.posts["team"]) == 4)
    assert receiver.events("team") == ["done", "done", "done", "failed"]


async def test_what_is_announced_just_before_a_stop_still_leaves(store, sender, receiver):
    await sender.start()
    await store.write(lambda tx: [finish(tx) for _ in range(3)])
    await sender.close()
    assert receiver.events("team") == ["done"] * 3


async def test_a_running_sender_retries_by_itself(store, sender, receiver):
    receiver.answers["team"] = [503]
    await sender.start()
    await store.write(finish)
    await until(lambda: len(receiver.posts["team"]) == 2)


@pytest.mark.parametrize(("answer", "attempts"), [(500, MAX_ATTEMPTS), (302, MAX_ATTEMPTS), (410, 1)])
async def test_a_message_that_is_given_up_stays_visible(store, sender, receiver, clock, answer, attempts):
    receiver.answers["team"] = [answer] * 99
    run_id = await store.write(finish)
    for _ in range(MAX_ATTEMPTS + 2):
        await sender.drain()
        clock.advance(3600)
    [shown] = await store.read(health.undelivered, "a")
    assert (shown["run_id"], shown["error"], shown["retry_at"]) == (run_id, f"HTTP {answer}", None)
    assert len(receiver.posts["team"]) == attempts


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://127.0.0.1:{closed}/private-path", "Connection refused"),
        ("http://127.0.0.1:private-path/", "malformed"),
        ("json://127.0.0.1:{closed}/private-path", "JSON did not take"),
        ("nonesuch://private-path", "Apprise"),
    ],
)
async def test_a_failure_names_its_cause_and_never_the_url(store, sender, receiver, load, caplog, clock, url, cause):
    await sender.configure(load(TEAM=url.format(closed=free_port())))
    await store.write(finish)
    with caplog.at_level(logging.INFO), capture_logs() as logs:
        await sender.drain()
    [shown] = await store.read(health.undelivered, None)
    assert cause in shown["error"]
    assert logs
    assert "private-path" not in f"{shown} {logs} {caplog.text}"
    await sender.configure(load())
    clock.advance(1)
    await sender.drain()
    assert receiver.events("team") == ["done"]


@pytest.mark.parametrize(("form", "shown"), [("text", "<b>bold</b>"), ("html", "&lt;b&gt;bold&lt;/b&gt;")])
async def test_apprise_gets_model_text_as_text(store, sender, receiver, load, form, shown):
    url = receiver.url.replace("http", "json") + f"/team/x?format={form}"
    await sender.configure(load(TEAM=url))
    await store.write(finish, result="<b>bold</b>")
    await sender.drain()
    [payload] = receiver.got("team")
    assert payload["type"] == "success"
    assert shown in payload["message"]


async def test_a_url_may_hold_a_password(store, sender, receiver, load):
    await sender.configure(load(TEAM=receiver.url.replace("//", "//me:open-sesame@") + "/team/x"))
    await store.write(finish)
    await sender.drain()
    assert receiver.posts["team"][0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:open-sesame").decode()


async def test_after_triggers_get_every_run_however_long_it_takes(store, sender, load, clock, monkeypatch):
    def broken(*_arguments, **_options):
        raise RuntimeError("not now")

    daemon, home = Sender(store), load(a="triggers: [{after: b}]")
    for one in (sender, daemon):
        await one.configure(home)
    ended = [await store.write(finish, agent="b") for _ in range(2)]
    await sender.drain()
    assert await column(store, "SELECT attempts FROM outbox WHERE target = 'after:a'") == [0, 0]
    with monkeypatch.context() as patch:
        patch.setattr("wakeful.triggers.after.source.route", broken)
        for _ in range(2 * MAX_ATTEMPTS + 2):
            await daemon.drain()
            clock.advance(3600)
    assert min(await column(store, "SELECT attempts FROM outbox WHERE target = 'after:a'")) > MAX_ATTEMPTS
    await daemon.drain()
    assert await column(store, "SELECT key FROM events WHERE kind = 'after' ORDER BY number") == ended


async def test_the_message_of_a_sender_that_died_leaves_after_its_lease(store, sender, receiver, clock):
    await store.write(finish)
    lost = await store.write(messages.claim, "TEAM", NotificationHandler.lease)
    await sender.drain()
    assert not receiver.posts["team"]
    clock.advance(NotificationHandler.lease)
    await sender.drain()
    await store.write(messages.record_attempt, lost, "pending", "too late", 0)
    await sender.drain()
    assert receiver.events("team") == ["done"]


@pytest.mark.parametrize("database_url", [None])
async def test_on_sqlite_a_restart_waits_for_no_lease(store, sender, receiver):
    await store.write(finish)
    await store.write(messages.claim, "TEAM", NotificationHandler.lease)
    await sender.start()
    await until(lambda: receiver.posts["team"])


async def test_two_nodes_send_each_message_once(store, sender, receiver, load, tmp_path, database_url, clock):
    other_store = Store(Database(tmp_path / "state", database_url), clock)
    other = Sender(other_store)
    await other.configure(load())
    ended = [await store.write(finish) for _ in range(30)]
    await asyncio.gather(sender.drain(), other.drain())
    await other_store.close()
    assert sorted(json.loads(post.body)["id"] for post in receiver.posts["team"]) == sorted(ended)
