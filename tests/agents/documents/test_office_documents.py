"""Word files, workbooks, and what they hide."""

import struct

import pytest

from support.document_samples import (
    SCHEMAS,
    SHEET,
    compound_file,
    notes,
    read,
    relations,
    row,
    text,
    with_members,
    xlsx,
)
from support.office_files import archive, docx, image
from wakeful.agents.documents.formats import package, sheets
from wakeful.agents.documents.formats.base import Job
from wakeful.agents.documents.formats.workbook import inspect_xls
from wakeful.agents.documents.sniffing import Label
from wakeful.agents.documents.types import DocumentError, Options

WORD = f'xmlns:w="{SCHEMAS}/wordprocessingml/2006/main"'
LEDGER = xlsx(
    {
        "Ledger": [
            row(1, "item", "cost", "tax", "day"),
            row(2, "chair", 7, ('s="1"', "<v>0.15</v>"), ('s="2"', "<v>46027</v>")),
            row(3, "desk", 8, 0, hidden=True),
            row(4, "sum", ("", "<f>B2+B3</f><v>15</v>"), ("", "<f>SUM(C2:C3)</f><v></v>")),
        ],
        "R&amp;D": [row(1, "prototype", ('s="1"', "<v>0.5</v>"))],
    },
    hidden=["R&amp;D"],
    columns='<cols><col min="2" max="2" hidden="1"/></cols>',
)


def run(words, style=""):
    return f"<w:r><w:rPr>{style}</w:rPr><w:t>{words}</w:t></w:r>"


def test_a_word_file_gives_its_margins_and_comments_and_not_its_hidden_text():
    body = run("$24") + run("95", '<w:vertAlign w:val="superscript"/>') + run("draft", "<w:vanish/>")
    body += "<w:del w:id='1'><w:r><w:delText>free</w:delText></w:r></w:del>"
    members = {
        "word/document.xml": f"<w:document {WORD}><w:body><w:p>{body}</w:p></w:body></w:document>",
        "word/header1.xml": f"<w:hdr {WORD}><w:p>{run('ACME')}</w:p></w:hdr>",
        "word/footer1.xml": f"<w:ftr {WORD}><w:p>{run('IBAN')}</w:p><w:p>{run('DE1')}</w:p></w:ftr>",
        "word/comments.xml": f'<w:comments {WORD}><w:comment w:author="Ann">{run("Too much")}</w:comment></w:comments>',
    }
    data = with_members(docx(), members)
    assert text(data) == "$24^95^\n\n[Header: ACME]\n[Footer: IBAN DE1]\n[Comment by Ann: Too much]\n"
    assert "whole=true" in notes(data) and "tracked changes" in notes(data)
    assert "(hidden: draft)" in text(data, whole=True)


def test_embedded_pictures_are_named_and_a_pasted_scan_is_shown():
    picture = {"word/media/image1.png": image()}
    report = with_members(docx("Long enough. " * 20), picture)
    assert read(report).pictures == () and 'part="image1.png"' in notes(report)
    assert len(read(report, part="image1.png").pictures) == len(read(with_members(docx(), picture)).pictures) == 1


def test_rtf_and_opendocument_are_told_by_their_content():
    assert text(rb"{\rtf1\ansi caf\'e9\par}", "letter.doc") == "café\n"
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "text"))
    body = "<text:p>Hello<office:annotation><text:p>Why?</text:p></office:annotation></text:p>"
    content = f"<office:document-content {names}><office:body><office:text>{body}</office:text></office:body>"
    odt = {"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content + "</office:document-content>"}
    assert text(archive(odt), "a.zip") == "Hello\n\n[Comment: Why?]\n"


def test_a_workbook_shows_what_its_owner_sees_and_names_the_rest():
    assert "| chair | 15% | 2026-01-05 |\n| sum | =SUM(C2:C3) |" in text(LEDGER)
    assert "desk" not in text(LEDGER) and "prototype" not in text(LEDGER)
    for named in ('part="R&D"', "rows 3 and columns B", "whole=true", "no values for C4"):
        assert named in notes(LEDGER)


def test_hidden_sheets_rows_and_columns_can_be_read():
    for expected in ("| chair | 7 | 15% |", "| desk | 8 |", "| sum | 15 |", "| prototype | 50% |"):
        assert expected in text(LEDGER, whole=True)
    assert "prototype" in text(LEDGER, part="r&d") and "chair" not in text(LEDGER, part="r&d")
    with pytest.raises(DocumentError, match='"Ledger", "R&D"'):
        read(LEDGER, part="Nope")


def test_a_zero_that_stands_in_for_a_value_is_not_shown_as_one():
    rows = {"S": [row(1, 2, ("", "<f>A1*2</f><v>0</v>"))]}
    assert "| 2 | =A1" in text(xlsx(rows, settings='<calcPr fullCalcOnLoad="1"/>'))
    assert "| 2 | 0 |" in text(xlsx(rows))


def test_the_notes_on_cells_are_read():
    comment = '<commentList><comment ref="A2"><text><t>Broken leg</t></text></comment></commentList>'
    members = {
        "xl/comments1.xml": f"<comments {SHEET}>{comment}</comments>",
        "xl/worksheets/_rels/sheet0.xml.rels": relations(("comments", "../comments1.xml")),
    }
    assert "[Comment on Ledger!A2: Broken leg]" in text(with_members(LEDGER, members))


def test_a_large_workbook_has_plain_values_and_says_so(monkeypatch):
    monkeypatch.setattr(sheets, "_MAX_FORMATTED_CELLS", 5)
    converted = sheets.convert(Job(LEDGER, Label(), Options()))
    assert "| chair | 7 | 0.15 | 2026-01-05 |\n| desk | 8 | 0 |  |\n| sum | 15 | =SUM(C2:C3) |" in converted.text
    assert "without their formats" in converted.notes[0] and "included here" in converted.notes[2]


@pytest.mark.parametrize(
    ("module", "limit", "error"), [(sheets, "MAX_CELLS", "cells"), (package, "MAX_UNPACKED_BYTES", "unpacks")]
)
def test_a_workbook_past_a_limit_is_refused(monkeypatch, module, limit, error):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(DocumentError, match=error):
        sheets.convert(Job(LEDGER, Label(), Options()))


def test_the_hidden_rows_of_an_old_workbook_are_found():
    def record(kind, content):
        return struct.pack("<HH", kind, len(content)) + content

    stream = record(0x85, struct.pack("<I", 8)) + record(0x809, b"") + record(0x7D, struct.pack("<5H", 1, 2, 0, 0, 1))
    stream += b"".join(record(0x208, struct.pack("<H10xI", n, flags)) for n, flags in ((3, 0x100), (4, 0x120)))
    found = inspect_xls(compound_file({"Workbook": stream}), ["S"])["S"]
    assert (found.hidden_rows, found.hidden_columns) == ([5], [2, 3])


def test_encrypted_and_cut_files_say_what_is_wrong():
    with pytest.raises(DocumentError, match="password"):
        read(compound_file({"EncryptedPackage": b"x", "EncryptionInfo": b"y"}), "a.xlsx")
    with pytest.raises(DocumentError, match="damaged or incomplete"):
        read(LEDGER[:400], "a.xlsx")


@pytest.mark.parametrize("last", [500, 1_048_576])
def test_a_stray_cell_far_below_adds_no_empty_rows(last):
    shown = text(xlsx({"S": [row(1, *"abcdef"), row(last, "stray")]}))
    assert "stray" in shown and shown.count("\n") < 9
