"""Texts that only resemble another format come as they are."""

import pytest

from support.document_samples import text
from wakeful.agents.documents import reader
from wakeful.agents.documents.types import BinaryError


@pytest.mark.parametrize(
    ("name", "media_type", "content"),
    [
        ("", "application/xml", '<?xml version="1.0"?><table><td id="1"/><td >2</td></table>'),
        ("export", "", '<table name="x"><row id="1"/></table>'),
        ("", "text/html", "[]"),
        ("", "text/html", '[1, "a_b <c>"]'),
        ("", "text/html", '<?xml version="1.0"?><rss><channel><title>News</title></channel></rss>'),
        ("page.html", "", '{% extends "base.html" %}<p class="a">{{ name }}</p>'),
        ("note.txt", "", "From: Acme\nTo: Kim\nReceived: 3 January\nAmount: 400\n"),
        ("rule.yaml", "", "from: a\nto: b\nmessage-id: <any>\nretries: 4\n"),
    ],
)
def test_a_text_that_resembles_a_page_or_a_mail_loses_nothing(name, media_type, content):
    assert text(content.encode(), name, media_type=media_type) == content


@pytest.mark.parametrize("stray", [b"/\xff\xfe", b"caf\xe9 \x08\x07"])
def test_stray_bytes_do_not_spoil_a_log(stray):
    assert text(b"GET /a 200\n" * 3 + stray + b"\n", "a.log").startswith("GET /a 200\n")


def test_a_binary_file_is_refused_without_a_worker(monkeypatch):
    monkeypatch.setattr(reader, "WORKERS", None)
    with pytest.raises(BinaryError):
        text(b"\x7fELF\2\1\1" + bytes(9) + bytes(range(256)), "a.out")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-32-be"])
def test_wide_text_is_not_taken_for_binary(encoding):
    assert text("Total 42 \u0100\u4e00\n".encode(encoding), "a.txt") == "Total 42 \u0100\u4e00\n"


def test_a_closed_dialog_is_hidden_text():
    assert text(b"<p>In stock</p><dialog>Sold out</dialog>", "a.html") == "In stock\n"
