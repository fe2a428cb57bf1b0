"""Files that hold other files."""

import gzip
import json
import re
from email import message_from_bytes, policy
from email.message import EmailMessage

import pytest
from compressed_rtf import compress

from support.document_samples import compound_file, mapi, notes, read, row, text, xlsx
from support.office_files import archive, image, mail, scan, text_pdf
from wakeful.agents.documents.formats import archive as archive_format
from wakeful.agents.documents.formats.base import Job
from wakeful.agents.documents.formats.dispatch import convert, open_file
from wakeful.agents.documents.sniffing import Label
from wakeful.agents.documents.types import DocumentError, Options


def test_a_mail_gives_headers_body_and_the_text_of_attachments():
    data = mail("Grüße", {"bill.pdf": text_pdf("Total 5"), "photo.jpg": image("JPEG"), "a.bin": bytes(range(256))})
    shown = text(data.replace(b"\n", b"\r\n"), "MAIL.EML")
    assert shown.startswith("From: kim@example.org\nTo: shop@example.org\nSubject: Invoice\n")
    assert 'Grüße\n\n[Attachment "bill.pdf"]\n[Page 1]\nTotal 5' in shown
    assert [picture.name for picture in read(data, "m").pictures] == ["m, photo.jpg"]
    assert '"a.bin" could not be read' in notes(data)
    assert text(data, part="bill.pdf") == "[Page 1]\nTotal 5\n"


def test_one_form_of_the_body_is_shown_with_a_forwarded_mail_and_no_logo():
    message = EmailMessage()
    message["Subject"] = "Opłata"
    message.set_content("plain form")
    message.add_alternative("<p>rich ł</p>", subtype="html", charset="iso-8859-2")
    message.get_payload()[1].add_related(image(), "image", "png", cid="<1>", filename="logo.png", disposition="inline")
    message.add_attachment(message_from_bytes(mail("inner", {"n.txt": b"deep"}), policy=policy.default))
    data = message.as_bytes()
    assert all(words in text(data, "a.eml") for words in ("Subject: Opłata", "rich ł", "inner", "deep"))
    assert "plain form" not in text(data, "a.eml")
    assert read(data, "a.eml").pictures == () and 'part="logo.png"' in notes(data, "a.eml")
    assert text(data, "a.eml", part="attachment.eml/n.txt") == "deep"


def test_an_outlook_mail_with_a_file_and_a_forwarded_mail():
    forwarded = mapi(24, {0x37: "Earlier", 0x1009: compress(rb"{\rtf1\ansi only rich text\par}")})
    storages = {
        "__recip_version1.0_#00000000": mapi(8, {0x3001: "Shop", 0x39FE: "shop@example.org", 0xC15: 2}),
        "__attach_version1.0_#00000000": mapi(8, {0x3707: "bill.pdf", 0x3701: text_pdf("Total 5")}),
        "__attach_version1.0_#00000001": mapi(8, {0x3001: "Fwd"}, {"__substg1.0_3701000D": forwarded}),
    }
    properties = {0x37: "Invoice", 0xC1A: "=?UTF-8?Q?Mu=C3=B1oz?=", 0x5D01: "m@example.org", 0x1000: "Please pay"}
    data = compound_file(mapi(32, properties, storages))
    assert text(data).startswith("From: Muñoz <m@example.org>\nCc: Shop <shop@example.org>\nSubject: Invoice\n")
    assert "Please pay" in text(data) and "Total 5" in text(data)
    assert text(data, part="Fwd") == "Subject: Earlier\n\nonly rich text\n"


def test_an_archive_gives_its_members_and_a_damaged_one_spoils_only_itself():
    members = {"2026/a.csv": "5 €".encode("cp1252"), "bad.pdf": b"%PDF-1.4 x", "__MACOSX/._a": b"\0", "z.txt": b"last"}
    data = archive(members)
    assert '[File "2026/a.csv"]\n5 €' in text(data) and text(data).endswith("last\n")
    assert "MACOSX" not in text(data)
    assert '"bad.pdf" could not be read. This PDF is damaged' in notes(data)
    assert text(data, part="2026/a.csv") == "5 €"
    assert text(gzip.compress(b"a log")).endswith("a log\n")


def test_the_arguments_that_notes_give_work_at_any_depth():
    workbook = xlsx({"A": [row(1, "open")], "B": [row(1, "tucked away")]}, hidden=["B"])
    data = mail("Hi", {"files.zip": archive({"x/book.xlsx": workbook, "scan.pdf": scan(6)})})
    sheet, pdf = map(json.loads, re.findall(r'part=("[^"]+")', notes(data)))
    assert "tucked away" in text(data, part=sheet)
    assert read(data, "m", part=pdf, pages="6").pictures[0].name == "m, files.zip, scan.pdf, page 6"


def test_attachments_with_one_name_can_each_be_read():
    data = mail("Hi", {"a.txt": b"first", "b.txt": b"second"}).replace(b"b.txt", b"a.txt")
    assert [text(data, part=name) for name in ("a.txt", "a (2).txt")] == ["first", "second"]


def test_nesting_has_a_limit():
    data = b"core"
    for _ in range(5):
        data = archive({"inner": data})
    assert "core" in text(data)
    assert "core" not in text(archive({"inner": data}))
    assert "too deep" in notes(archive({"inner": data}))


def test_what_is_past_the_limits_of_an_archive_is_named(monkeypatch):
    job = Job(archive({"big": b"x" * 100, "a": b"x" * 20, "b": b"y"}), Label(), Options())
    job.allowance.unpacked_bytes = 10
    monkeypatch.setattr(archive_format, "MAX_BYTES", 50)
    too_large, left_out = convert(job, open_file(job)).notes
    assert too_large.startswith('"big" could not be read') and 'part="b"' in left_out
    monkeypatch.setattr(archive_format, "MAX_MEMBERS", 2)
    with pytest.raises(DocumentError, match="3 members"):
        open_file(job)
