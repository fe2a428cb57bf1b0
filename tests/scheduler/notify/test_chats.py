"""Chat services, whose addresses in Apprise are pointed at the test's own receiver."""

import json

import pytest
from apprise import NotifyBase
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.google_chat import NotifyGoogleChat
from apprise.plugins.slack import NotifySlack
from apprise.plugins.telegram import NotifyTelegram

from support.run_states import finish, hand_in
from wakeful.scheduler.notify import services
from wakeful.scheduler.notify.as_text import plain_text
from wakeful.scheduler.notify.parts import Part

DISCORD = f"https://discord.com/api/webhooks/{'1' * 24}/{'t' * 64}"
URLS = {
    "discord": DISCORD,
    "google": "https://chat.googleapis.com/v1/spaces/AAAA/messages?key=the-key&token=the-token",
    "slack": "https://hooks.slack.com/services/T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "telegram": "tgram://123456789:abcdefg_hijklmnop/100",
}


@pytest.fixture(autouse=True)
def _at_the_receiver(monkeypatch, receiver):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"{receiver.url}/team/x")
    for plugin in (NotifyDiscord, NotifyGoogleChat, NotifyTelegram):
        monkeypatch.setattr(plugin, "notify_url", f"{receiver.url}/team/x")
    monkeypatch.setattr(NotifyBase, "throttle", lambda *_, **__: None)


def texts(receiver):
    shown = [payload.get("attachments", [payload])[0] for payload in receiver.got("team")]
    return [each.get("content") or each["text"] for each in shown]


@pytest.mark.parametrize("service", URLS)
async def test_a_chat_gets_its_own_markup_and_none_of_the_models(store, sender, receiver, load, service):
    await sender.configure(load("", TEAM=URLS[service]))
    result = (
        "## Week\n\n|Vendor|Total|\n|-|-|\n|Acme|12|\n\n@everyone &#64;here @ann <!channel> <users/all> <@U1> "
        "[bank](https://evil.example) ![x](https://evil.example/i.png) <img src=x> "
        "a@b.example\n\n````\n```\n@here\n````"
    )
    await store.write(finish, result=result)
    await sender.drain()
    [text] = texts(receiver)
    assert "*Week*" in text and "```\nVendor  Total\n------  -----\nAcme       12\n```" in text
    assert text.count("```") == 4 and "a@b.example" in text
    for markup in ("##", "@everyone", "@here", "@ann", "<!", "<users", "<@", "](", "|bank", "i.png", "<img"):
        assert markup not in text


async def test_a_long_result_is_split_to_the_services_limit(store, sender, receiver, load):
    await sender.configure(load("", TEAM=DISCORD))
    await store.write(finish, result="|a|\n|-|\n" + "\n".join(f"|item {number}.|" for number in range(600)))
    await sender.drain()
    assert max(map(len, texts(receiver))) <= 2000
    assert {text.count("```") for text in texts(receiver)} <= {0, 2}
    assert all(f"item {number}." in "".join(texts(receiver)) for number in range(600))


async def test_a_refused_upload_neither_loses_nor_repeats_the_message(store, sender, receiver, load, clock):
    await sender.configure(load("", TEAM=DISCORD))
    receiver.answers["team"] = [200, 413]
    run_id = await store.write(hand_in, {"ledger.csv": b"the ledger"})
    for _ in range(2):
        await sender.drain()
        clock.advance(60)
    message, upload = receiver.posts["team"]
    assert f"wakeful files {run_id}" in json.loads(message.body)["content"]
    assert b"the ledger" in upload.body and b"Done." not in upload.body


@pytest.mark.parametrize("service", ["google", "slack"])
async def test_a_service_without_uploads_names_the_files(store, sender, receiver, load, service):
    await sender.configure(load("", TEAM=URLS[service]))
    await store.write(hand_in, {"ledger.csv": b"1"})
    await sender.drain()
    [text] = texts(receiver)
    assert "not attached: ledger.csv (1 byte)" in text


def test_apprise_leaves_other_https_addresses_to_the_json_post():
    assert services.services_at("https://hooks.example.org/api/webhooks/1/token") == []


def test_a_wide_table_is_written_row_by_row():
    table = f"|Name|Note|\n|-|-|\n|a|{'long ' * 30}|\n|b||"
    assert plain_text([Part("markdown", table)]) == f"Name: a\nNote: {'long ' * 29}long\n\nName: b"


@pytest.mark.parametrize(
    "text",
    ["2*3*4 in __init__.py", "3. c\n7. g", "|a|b|\n|-|-|\n|1|2|3|", "[1]: https://example.org/source", "~~$5~~ $4"],
)
def test_markdown_changes_no_meaning(text):
    assert plain_text([Part("markdown", text)]) == text


@pytest.mark.parametrize("path", [r"\\nas\scans\_new\*.pdf", r"C:\Users\kim\.config\#1"])
@pytest.mark.parametrize("around", ["{}", "**{}**", "`{}`", "[{}]()"])
def test_a_windows_path_keeps_its_backslashes(path, around):
    assert plain_text([Part("markdown", rf"See {around.format(path)} and a\_b")]) == f"See {path} and a_b"
