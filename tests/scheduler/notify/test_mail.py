"""Mail as an SMTP server on loopback gets it."""

import email
import email.policy
import re
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from support.postgres import free_port
from support.run_states import finish, hand_in, wait_for_owner
from wakeful.scheduler.notify import services
from wakeful.state.queue import admin
from wakeful.state.queue.entries import describe_call

REPORT = """## Woche 1: **Übersicht**

| Vendor | Total |
|---|---|
| Acme & Co | €1,200.50 |
| B | €7.00 |

3. third
4. fourth
"""


@pytest.fixture
async def mailbox(sender, load, monkeypatch):
    """The agent `a` notifies it. It refuses the next `refusals` mails, and any larger than `limit`."""
    box = SimpleNamespace(mails=[], refusals=0, limit=10**8)

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            box.refusals -= 1
            if box.refusals >= 0 or len(envelope.content) > box.limit:
                return "552 Not this one"
            box.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    monkeypatch.setattr(services.NotifyBase, "request_rate_per_sec", 0)
    server = Controller(Handler(), hostname="127.0.0.1", port=free_port())
    server.start()
    box.url = f"mailto://127.0.0.1:{server.port}?from=agent@example.org&to=owner@example.org"
    await sender.configure(load("", TEAM=box.url))
    yield box
    server.stop()


def body(mail, kind):
    return mail.get_body((kind,)).get_content().replace("\r\n", "\n")


def attached(mail):
    return {part.get_filename(): part.get_payload(decode=True) for part in mail.iter_attachments()}


async def test_a_report_is_rendered_twice_with_its_subject_and_files(store, sender, mailbox):
    files = {"März.csv": b"a\r\n\xe4\n", "page.html": b"<img>", "old.eml": b"To: x\n\nHi"}
    await store.write(hand_in, files, REPORT)
    await sender.drain()
    [mail] = mailbox.mails
    assert (mail["subject"], attached(mail)) == ("a: Woche 1: Übersicht", files)
    assert [part.get_content_type() for part in mail.iter_attachments()] == [
        "text/csv",
        *["application/octet-stream"] * 2,
    ]
    assert re.search(
        r'<h2.*?>Woche 1: <b>Übersicht</b></h2>.*Acme &amp; Co</td><td align="right"', body(mail, "html"), re.S
    )
    plain = body(mail, "plain")
    assert "Acme & Co  €1,200.50\nB              €7.00\n\n3. third\n4. fourth" in plain
    assert not set("#|*") & set(plain)


async def test_a_long_report_is_one_whole_mail(store, sender, mailbox):
    await store.write(
        finish, result=REPORT.replace("| B |", "".join(f"| row {n} | 1 |\n" for n in range(1500)) + "| B |")
    )
    await sender.drain()
    [mail] = mailbox.mails
    assert body(mail, "html").count("<tr>") == 1503


async def test_a_models_text_adds_no_header_tag_image_or_hidden_link(store, sender, mailbox):
    text = (
        "Hi&#13;&#10;Bcc: x@evil.example\n\n<img src=//evil.example/a> ![logo](https://evil.example/b) ![c][r]\n"
        '[bank](https://evil.example/d"onclick="x) [e](javascript:alert(1))\n\n[r]: //evil.example/c\n\n```\n</pre><b>'
    )
    await store.write(finish, result=text)
    await store.write(finish, result="> " * 200 + "deep")
    await sender.drain()
    mail, nested = mailbox.mails
    html = body(mail, "html")
    assert mail["bcc"] is None
    assert set(re.findall(r"<(\w+)", html)) == {"div", "p", "br", "a", "pre"}
    assert [address == shown for address, shown in re.findall(r'<a href="(.*?)".*?>(.*?)</a>', html)] == [True]
    assert "[image: logo]" in html and "To get the files" not in html
    assert "deep" in body(nested, "html")


@pytest.mark.parametrize(("refusals", "limit", "arrive"), [(1, 10**8, ["small"]), (0, 20_000, [])])
async def test_files_never_keep_the_mail_from_arriving(store, sender, mailbox, monkeypatch, refusals, limit, arrive):
    monkeypatch.setattr(services, "MAX_MAIL_FILES", 50_000)
    mailbox.refusals, mailbox.limit = refusals, limit
    run_id = await store.write(hand_in, {"huge": b"x" * 50_001, "empty": b"", "small": b"x" * 30_000})
    await sender.drain()
    [mail] = mailbox.mails
    assert list(attached(mail)) == arrive
    [left_out] = re.findall("not attached: (.*)", body(mail, "plain"))
    assert left_out == "huge (50 kB), empty (0 bytes)" + ("" if arrive else ", small (30 kB)")
    assert f"wakeful files {run_id}" in body(mail, "html")


async def test_a_failures_mail_keeps_its_files_and_its_bad_news(store, sender, mailbox, load):
    await sender.configure(load("", "notify: {url_env: TEAM, subject: Invoices}", TEAM=mailbox.url))
    await store.write(admin.resume, await store.write(hand_in, {"log": b"half"}, status="failed"))
    await store.write(finish, result="Fine.", thread="other")
    await sender.drain()
    assert [(mail["subject"], attached(mail)) for mail in mailbox.mails] == [
        ("Invoices: a failed", {"log": b"half"}),
        ("Invoices", {}),
    ]


async def test_a_request_shows_its_call_once_and_exactly(store, sender, mailbox):
    arguments = {"to": "@all", "count": "5", "mail": {"text": "Dear **Ann**,\nto: <b>\n"}, "tags": [1], "sign": "|"}
    text = f"{describe_call('send', arguments)}, although an earlier call of it may have taken effect"
    await store.write(wait_for_owner, text=text, call={"tool": "send", "arguments": arguments})
    await sender.drain()
    [mail] = mailbox.mails
    call = 'send\n  to: @all\n  count: "5"\n  mail:\n    text: |\n      Dear **Ann**,\n      to: <b>'
    call += '\n  tags: [1]\n  sign: "|"'
    for kind, shown in (("plain", call), ("html", call.replace("<b>", "&lt;b&gt;"))):
        assert shown in body(mail, kind)
        assert body(mail, kind).count("Dear") == body(mail, kind).count("may have taken effect") == 1
