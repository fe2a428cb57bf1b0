import asyncio
import hashlib
import hmac
import json
import time
from datetime import UTC, datetime

import httpx
import pytest
import standardwebhooks
import stripe
import structlog.testing
from slack_sdk.signature import SignatureVerifier

from wakeful.state.common.secrets import Secrets
from wakeful.state.queue.batch import events_of
from wakeful.triggers.backpressure import Backpressure
from wakeful.triggers.webhook import asgi


def hook(scheme="token", **more):
    return {"webhook": scheme, "secret_env": "HOOK", **more}


def signed(scheme, secret, body, delivery="d1", age=0):
    now = int(time.time()) - age
    if scheme == "github":
        signature = hmac.new(secret.encode(), body.encode(), hashlib.sha256).hexdigest()
        return {"X-Hub-Signature-256": f"sha256={signature}", "X-GitHub-Delivery": delivery}
    if scheme == "stripe":
        signature = stripe.WebhookSignature._compute_signature(f"{now}.{body}", secret)
        return {"Stripe-Signature": f"t={now},v1={'0' * 64},v1={signature}"}
    if scheme == "slack":
        signature = SignatureVerifier(secret).generate_signature(timestamp=str(now), body=body)
        return {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": str(now)}
    if scheme in ("standard", "gitlab signed"):
        signature = standardwebhooks.Webhook(secret).sign(delivery, datetime.fromtimestamp(now, UTC), body)
        return {"webhook-id": delivery, "webhook-timestamp": str(now), "webhook-signature": f"v1,AAAA {signature}"}
    proof = {"X-Gitlab-Token": secret} if scheme == "gitlab" else {"Authorization": f"Bearer {secret}"}
    return proof | ({"Idempotency-Key": delivery} if delivery else {})


async def post(rig, body, headers=None, path="/hooks/a", app=None, **more):
    headers = signed("token", rig.variables["HOOK"], "", None) | (headers or {})
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app or rig.webhooks)) as client:
        return await client.post(f"http://test{path}", content=body, headers=headers, **more)


@pytest.mark.parametrize("scheme", ["token", "github", "gitlab", "gitlab signed", "stripe", "slack", "standard"])
async def test_each_scheme_with_rotation_and_repeats(rig, scheme):
    agents = [rig.agent(hook(scheme.split()[0], secret_env=["HOOK", "OLD_HOOK"]), name=name) for name in "ab"]
    await rig.start(*agents)

    async def deliver(secret, delivery, path="/hooks/a", age=0, extra=""):
        body = json.dumps({"id": delivery, "event_id": delivery, "text": "é"}, ensure_ascii=False)
        return await post(rig, body + extra, signed(scheme, secret, body, delivery, age), path)

    new, old = rig.variables["HOOK"], rig.variables["OLD_HOOK"]
    first = await deliver(new, "d1")
    assert (first.status_code, first.json()) == (202, {"event_id": rig.events()[0].id, "run_id": rig.runs()[0].id})
    await rig.start(*agents)
    again = await deliver(new, "d1")
    assert (again.status_code, again.json()) == (200, first.json())
    assert (await deliver(old, "d2")).status_code == (await deliver(new, "d1", "/hooks/b")).status_code == 202
    assert (await deliver("whsec_d3Jvbmctd3Jvbmc=", "d3")).status_code == 401
    assert (await post(rig, "{}", {"Authorization": ""})).status_code == 401
    if scheme not in ("token", "gitlab"):
        assert (await deliver(new, "d4", extra=" ")).status_code == 401
    if scheme not in ("token", "gitlab", "github"):
        assert [(await deliver(new, "d5", age=age)).status_code for age in (400, -400)] == [401, 401]
    assert [event.data["body"]["text"] for event in rig.events()] == ["é"] * 3
    assert not [name for name in rig.events()[0].data["headers"] if "auth" in name or "sign" in name or "token" in name]


async def test_handshakes_start_no_run_and_wrapped_json_is_unwrapped(rig):
    await rig.start(rig.agent(hook("slack", name="chat"), hook("github")))
    secret, body = rig.variables["HOOK"], '{"type": "url_verification", "challenge": "abc"}'
    answer = await post(rig, body, signed("slack", secret, body), "/hooks/a/chat")
    assert (answer.status_code, answer.json()) == (200, {"challenge": "abc"})
    answer = await post(rig, "{}", signed("github", secret, "{}") | {"X-GitHub-Event": "ping"})
    assert (answer.status_code, answer.json()["run_id"], rig.runs()) == (202, None, [])
    form = "payload=%7B%22action%22%3A+%22opened%22%7D"
    await post(rig, form, signed("github", secret, form, "d2") | {"Content-Type": "application/x-www-form-urlencoded"})
    assert rig.events()[-1].data["body"] == {"action": "opened"}


@pytest.mark.parametrize(
    ("content_type", "raw", "body"),
    [
        ("application/x-www-form-urlencoded", b'{"a": "x=y"}', {"a": "x=y"}),
        ("application/x-www-form-urlencoded", b"a=1&a=2&b=%C3%A9+x&c=", {"a": ["1", "2"], "b": "é x", "c": ""}),
        ("application/x-www-form-urlencoded", b"just words", "just words"),
        ("application/x-www-form-urlencoded", b"load of a+b=9", "load of a+b=9"),
        ("application/x-www-form-urlencoded", b"<a>b=c&amp;d</a>", "<a>b=c&amp;d</a>"),
        ("application/json", b'\xef\xbb\xbf{"a": NaN, "b": 1e999}', {"a": None, "b": None}),
        ("application/json", '{"a": 1}'.encode("utf-16"), {"a": 1}),
        ("application/json", rb'{"a\u0000": "\ud800"}', {"a\ufffd": "\ufffd"}),
        ("application/json", b'["whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQ="]', ["[secret HOOK]"]),
        ("application/json", b"[%d, %s]" % (2**70, b"9" * 5000), [2**70, "9" * 5000]),
        ("application/json", b"[" * 150 + b"]" * 150, "[" * 150 + "]" * 150),
        ("application/json", b"[" * 100_000, "[" * 100_000),
        ("application/json", b"{broken", "{broken"),
        ("text/plain; charset=ISO-8859-1", b"caf\xe9", "café"),
        (
            "multipart/form-data; boundary=x",
            b'--x\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n--x--',
            {"a": "1"},
        ),
        ("", b"", ""),
    ],
    ids=lambda value: repr(value)[:24],
)
async def test_bodies(rig, content_type, raw, body):
    await rig.start(rig.agent(hook()))
    assert (await post(rig, raw, {"Content-Type": content_type})).status_code == 202
    assert rig.events()[0].data["body"] == body


async def test_bytes_that_are_not_text_are_kept_as_content(rig):
    await rig.start(rig.agent(hook()))
    await post(rig, b"\x89PNG\xff", {"Content-Type": "image/png"})
    await post(rig, None, files={"scan": ("a.png", b"\x89PNG\r\n\xff", "image/png")})
    stored = [(bytes(event.content), event.data["media_type"]) for event in rig.events()]
    assert stored == [(b"\x89PNG\xff", "image/png"), (b"\x89PNG\r\n\xff", "image/png")]


@pytest.mark.parametrize(
    ("label", "raw", "media_type"),
    [
        ("application/x-www-form-urlencoded", b"%PDF-1.4 a=b", "application/pdf"),
        ("image/png", b"\xff\xd8\xff\xe0", "image/jpeg"),
        ("image/png", b"no \xff picture", "application/octet-stream"),
    ],
)
async def test_content_counts_for_more_than_its_label(rig, label, raw, media_type):
    await rig.start(rig.agent(hook()))
    await post(rig, raw, {"Content-Type": label})
    await post(rig, None, files={"scan": ("scan", raw, label)})
    assert [(bytes(event.content), event.data["media_type"]) for event in rig.events()] == [(raw, media_type)] * 2


async def test_an_agents_only_webhook_keeps_its_address_when_it_is_named(rig):
    await rig.start(rig.agent(hook(name="x")), rig.agent(hook(name="x"), hook(name="y"), name="b"))
    paths = {"a": 202, "a/x": 200, "a/y": 404, "b": 404, "b/x": 202, "b/y": 202}
    key = {"Idempotency-Key": "1"}
    assert {path: (await post(rig, "{}", key, f"/hooks/{path}")).status_code for path in paths} == paths


@pytest.mark.parametrize("body", ["{}", "x" * 100_000], ids=["small", "large"])
async def test_unnamed_webhooks_share_an_address_and_are_told_apart_by_their_proof(rig, body):
    await rig.start(rig.agent(hook(), hook("github", secret_env="OLD_HOOK"), hook("stripe")))
    proofs = [("token", "HOOK"), ("github", "OLD_HOOK"), ("stripe", "HOOK"), ("github", "HOOK"), ("token", "OLD_HOOK")]
    headers = [{"Authorization": ""} | signed(scheme, rig.variables[secret], body) for scheme, secret in proofs]
    assert [(await post(rig, body, proof)).status_code for proof in headers] == [202, 202, 202, 401, 401]
    assert [event.trigger for event in rig.events()] == ["webhook:token", "webhook:github", "webhook:stripe"]


async def test_filter_thread_and_their_errors(rig):
    await rig.hear_problems()
    await rig.start(rig.agent(hook(filter="length(body.tags) > `0`"), thread="body.issue"))
    bodies = [{"tags": [1], "issue": 7}, {"tags": [1]}, {"tags": [1], "issue": "x" * 9000}, {"tags": []}, {}]
    answers = [await post(rig, json.dumps(body)) for body in bodies]
    assert [(answer.status_code, bool(answer.json()["run_id"])) for answer in answers[2:4]] == [
        (202, True),
        (202, False),
    ]
    assert [event.fate for event in rig.events()] == ["accepted"] * 3 + ["filtered", "skipped"]
    assert [run.thread[:16] for run in rig.runs()] == ["7", rig.events()[1].id, "x" * 16]
    (problem,) = rig.problems()
    assert problem.cause == "filter" and "length()" in problem.detail


async def test_debounce_gives_each_thread_one_run_with_the_whole_batch(rig):
    await rig.start(rig.agent(hook(debounce="5s", prompt="Sum up"), thread="body.t"))
    for number, thread in enumerate("xyx"):
        await post(rig, json.dumps({"t": thread, "n": number}))
    batches = [[json.loads(event.held) for event in await rig.store.read(events_of, run.id)] for run in rig.runs()]
    assert [[event["body"]["n"] for event in batch] for batch in batches] == [[0, 2], [1]]
    assert json.loads(rig.runs()[0].options) == {"prompt": "Sum up"}


async def test_oversized_bodies_are_refused_unread_or_while_streaming(rig):
    await rig.start(rig.agent(hook()))
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 1
            yield bytes(2**20)

    assert (await post(rig, endless(), {"Content-Length": str(26 * 2**20)})).status_code == 413
    assert (await post(rig, endless(), {"Authorization": "Bearer wrong"})).status_code == 401
    assert sent == 0
    assert (await post(rig, endless())).status_code == 413
    assert (sent, rig.events()) == (26, [])


async def test_slow_senders_are_cut_off_and_do_not_crowd_out_small_bodies(rig, monkeypatch):
    monkeypatch.setattr(asgi, "MAX_IN_FLIGHT_LARGE", 2**20)
    app = asgi.Webhooks(rig.store, Secrets(rig.variables), Backpressure(rig.store), read_deadline=0.5)
    app.configure({"a": rig.agent(hook())})

    async def stalling():
        yield bytes(2**20)
        await asyncio.sleep(60)

    slow = asyncio.create_task(post(rig, stalling(), app=app))
    await asyncio.sleep(0.05)
    assert [(await post(rig, body, app=app)).status_code for body in ("x" * 2**17, "x")] == [503, 202]
    assert (await slow).status_code == 408
    assert (await post(rig, "x" * 2**17, app=app)).status_code == 202


async def test_a_full_queue_answers_503_and_the_owner_is_told(rig):
    await rig.hear_problems()
    app = asgi.Webhooks(rig.store, Secrets(rig.variables), Backpressure(rig.store, max_queued=2))
    app.configure({"a": rig.agent(hook())})
    answers = [await post(rig, "{}", app=app) for _ in range(4)]
    assert [answer.status_code for answer in answers] == [202, 202, 503, 503]
    assert rig.problems() == [("queue", "webhooks get 503 and files wait, because 2 runs are queued")]
    assert int(answers[2].headers["retry-after"]) > 0


async def test_a_disk_that_is_nearly_full_is_told_once_for_all_agents(rig, database_url, monkeypatch):
    monkeypatch.setattr("wakeful.triggers.backpressure.MIN_FREE_BYTES", 2**70)
    monkeypatch.setattr("wakeful.triggers.backpressure.MIN_FREE_SHARE", 2)
    await rig.hear_problems()
    await rig.start(*(rig.agent(hook(), name=name) for name in "abc"))
    answers = {(await post(rig, "{}", path=f"/hooks/{name}")).status_code for name in "abc"}
    told = [row.cause for row in rig.rows("SELECT cause FROM outbox WHERE status = 'pending'")]
    assert (answers, told) == (({202}, []) if database_url else ({503}, ["disk"]))


async def test_refusals_fill_neither_the_database_nor_the_log(rig):
    await rig.start(rig.agent(hook()))
    with structlog.testing.capture_logs() as logs:
        assert {(await post(rig, "{}", path=f"/hooks/a/{number}")).status_code for number in range(20)} == {404}
        assert {(await post(rig, "{}", {"Authorization": b"Bearer \xe9"})).status_code for _ in range(20)} == {401}
    assert (len(logs), rig.events()) == (2, [])


async def test_one_delivery_to_two_nodes_at_once_is_one_event(rig, other_node):
    for node in (rig, other_node):
        await node.start(rig.agent(hook()))
    keys = [{"Idempotency-Key": str(number) * 600} for number in range(10)]
    answers = await asyncio.gather(*(post(node, "{}", key) for key in keys for node in (rig, other_node)))
    assert sorted(answer.status_code for answer in answers) == [200] * 10 + [202] * 10
    assert len(rig.runs()) == 10
