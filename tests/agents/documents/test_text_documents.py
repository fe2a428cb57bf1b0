"""Text in any encoding, and its lines."""

import io
import itertools
import random

import pytest

from support.document_samples import notes, read, text
from support.office_files import image
from wakeful.agents.documents.encodings import as_text, encoding_of
from wakeful.agents.documents.lines import MAX_PIECE, Text
from wakeful.agents.documents.reader import read_document
from wakeful.agents.documents.types import BinaryError, DocumentError
from wakeful.agents.documents.workers import WORKERS


def table(word):
    return "date,item,amount\n" + "".join(f"2026-01-05,{'Chair' if n % 3 else word},{n}.50\n" for n in range(300))


LEGACY = {
    "cp1252": ["5 €", "21 °C", "Total: £3", "Muñoz", "it’s “ok”", "Müller GmbH", "Città"],
    "cp1250": ["Opłata za usługę", "Příliš žluťoučký"],
    "cp1251": ["Счёт на оплату"],
    "cp932": ["佐藤太郎"],
}


@pytest.mark.parametrize(("encoding", "word"), [(name, word) for name, words in LEGACY.items() for word in words])
def test_a_legacy_encoding_is_guessed_and_named(encoding, word):
    for content in (f"{word}\n", table(word)):
        assert text(content.encode(encoding)) == content
        assert "guessed" in notes(content.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf_8", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"])
def test_a_byte_order_mark_beats_the_label_and_is_not_shown(encoding):
    data = "\ufeff€5\r\nzwölf\rend".encode(encoding)
    assert text(data, media_type="text/csv; charset=iso-8859-1") == "€5\nzwölf\nend"
    assert notes(data) == ""
    assert encoding_of(io.BytesIO(data)) == encoding
    assert as_text(io.BytesIO(data)).read() == "€5\nzwölf\nend"


def test_a_stray_byte_spoils_only_itself():
    data = "Grüße, 5 € ".encode() + b"\x92 end"
    assert text(data) == "Grüße, 5 € \ufffd end"
    assert "not valid utf_8" in notes(data)


def test_a_legacy_letter_is_found_after_megabytes_of_ascii():
    assert text(b"a,b\n" * 600_000 + "Muñoz\n".encode("cp1252")).endswith("Muñoz\n")


def test_labels_and_the_option_decide_the_encoding():
    assert text(b"\xb3", media_type="text/plain; charset=windows-1250") == "ł"
    assert text(b"5 \x80", media_type="text/plain; charset=ISO-8859-1") == "5 €"
    assert text(b"caf\xe9", media_type="text/plain; charset=utf-8") == "café"
    assert text("café".encode(), media_type="text/plain; charset=nonsense") == "café"
    assert text(b"\xb3", media_type="text/plain; charset=latin1", encoding="cp1250") == "ł"
    with pytest.raises(DocumentError, match="not an encoding"):
        read(b"x", encoding="base64")


@pytest.mark.parametrize("encoding", ["utf_8", "cp1252"])
@pytest.mark.parametrize("media_type", ["application/json", "text/html"])
def test_json_that_quotes_a_charset_is_left_alone(encoding, media_type):
    content = '{"page": "<meta charset=koi8-r>", "city": "Köln"}'
    assert text(content.encode(encoding), media_type=media_type) == content


def test_text_that_mentions_a_signature_is_text():
    for content in ("A PDF begins with %PDF-1.4\n", "BMW,3\n", "From: me\nTo: you\nSubject: notes\n\nHi\n", ""):
        assert (read(content.encode(), "a.txt").kind, text(content.encode(), "a.txt")) == ("text", content)


def test_binary_files_are_refused():
    noise = random.Random(1).randbytes(5000)
    with pytest.raises(BinaryError, match="5,000 bytes"):
        read(noise, "a.txt")
    assert encoding_of(io.BytesIO(noise)) is None
    assert as_text(io.BytesIO(image())) is None


def test_utf8_of_any_size_needs_no_worker_and_other_files_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(WORKERS, "convert", None)
    with (tmp_path / "huge").open("w+b") as file:
        file.write(b"line\n" * 300_000)
        file.truncate(2**32)
        assert read_document(file, "huge").text(7) == "line\nli"
        file.write(b"%PDF-1.4\n")
        with pytest.raises(DocumentError, match="over 128 MB"):
            read_document(file, "huge")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_keep_their_numbers_from_any_start(ending):
    # With CRLF, a line has 17 bytes, so that the first block ends between the two.
    document = read("".join(f"{n:015}{ending}" for n in range(1, 20_001)).encode())
    for start in (20_000, 1, 3855, 3856, 4096, 4097, 12_345, 20_001, 10**9):
        lines = list(itertools.islice(document.lines(start), 10_000))
        assert all(line == f"{number:015}\n" for number, line in lines)
        assert min(start, 20_000) in dict(lines)


def test_a_late_line_is_reached_without_reading_all_before_it_again():
    data, sizes = b"0123456789\n" * 500_000, []
    body = Text(lambda size, offset: sizes.append(size) or data[offset : offset + size])
    next(body.lines(490_000))
    sizes.clear()
    assert next(body.lines(480_000))[0] > 470_000
    assert sum(sizes) < 200_000


def test_a_huge_line_comes_in_pieces():
    lines = read(b"x" * (MAX_PIECE + 5) + b"\ny").lines()
    assert [(number, len(piece)) for number, piece in lines] == [(1, MAX_PIECE), (1, 6), (2, 1)]
