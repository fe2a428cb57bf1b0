import hmac

import httpx
import pytest
from pydantic import ValidationError

from wakeful.triggers.webhook.config import WebhookTrigger
from wakeful.triggers.webhook.signatures import SCHEMES, Scheme

TOY = Scheme(
    lambda delivery, key: hmac.compare_digest(delivery.headers.get("x-toy-secret", "").encode(), key),
    verifies_body=False,
    id_fields=("serial",),
    json_form_field="json",
    credential_fields=("pin",),
    handshake=lambda body: {"echo": body["hello"]} if "hello" in body else None,
    ping=lambda headers: "the toy's test" if "x-toy-test" in headers else None,
)


async def test_a_new_scheme_is_one_entry_of_the_table(rig, monkeypatch):
    monkeypatch.setitem(SCHEMES, "toy", TOY)
    await rig.start(rig.agent({"webhook": "Toy", "secret_env": "HOOK"}))
    transport, url = httpx.ASGITransport(rig.webhooks), "http://test/hooks/a"

    async def unread_body():
        pytest.fail("the headers were enough to refuse the delivery")
        yield b""

    async with httpx.AsyncClient(transport=transport, headers={"x-toy-secret": rig.variables["HOOK"]}) as sender:
        form = {"json": '{"serial": "1", "pin": "1234"}'}
        assert [(await sender.post(url, data=form)).status_code for _ in range(2)] == [202, 200]
        assert (await sender.post(url, json={"hello": "abc"})).json() == {"echo": "abc"}
        assert (await sender.post(url, json={}, headers={"x-toy-test": "1"})).status_code == 202
        assert (await sender.post(url, content=unread_body(), headers={"x-toy-secret": "wrong"})).status_code == 401

    event, ping = rig.events()
    assert (event.fate, event.data["body"]) == ("accepted", {"serial": "1"})
    assert (ping.fate, ping.reason, len(rig.runs())) == ("filtered", "the toy's test", 1)


@pytest.mark.parametrize("name", ["gitub", True, ["token"]])
def test_the_error_for_an_unknown_scheme_lists_the_known_ones(name):
    with pytest.raises(ValidationError) as caught:
        WebhookTrigger.model_validate({"webhook": name})
    message = caught.value.errors()[0]["msg"]
    assert f"{name!r} is not one of 'token', 'github', " in message
    assert all(repr(known) in message for known in SCHEMES)
