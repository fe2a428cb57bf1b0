import time
from urllib.parse import quote_plus

import httpx
import pytest

from wakeful.triggers.webhook import bodies

MULTIPART = "multipart/form-data; boundary=b"


def test_a_multipart_form_keeps_its_bytes_and_names():
    content = b"\r\n--\r\n\xff\n\r\n"
    request = httpx.Request(
        "POST", "http://test", data={"größe": "1\r\n2", "e": ""}, files={"f": ("Käse.bin", content)}
    )
    parsed = bodies.parse(request.read(), request.headers["content-type"])
    upload = {"filename": "Käse.bin", "media_type": "application/octet-stream", "size": len(content)}
    assert (parsed.value, parsed.content) == ({"größe": "1\r\n2", "e": "", "f": upload}, content)


@pytest.mark.parametrize(
    ("raw", "label", "kept_as"),
    [
        (b"{\\rtf1 Total}", "application/x-www-form-urlencoded", "application/rtf"),
        (b"From: a@example.org\r\nMessage-ID: <1@example.org>\r\n\r\nHi", "", "message/rfc822"),
        (b"<p>Total</p>", "text/html", "text/html"),
        (b"PK\x03\x04", "text/plain; charset=latin-1", "text/plain"),
        (b"<order><id>5</id></order>", "text/html", None),
        (b"From: the night shift\nStatus: fine\n", "text/plain", None),
    ],
)
def test_a_document_is_kept_as_a_file_even_if_it_decodes_as_text(raw, label, kept_as):
    parsed = bodies.parse(raw, label)
    assert (parsed.content, parsed.media_type, parsed.parse_error) == (raw if kept_as else None, kept_as, None)


@pytest.mark.parametrize("shift", range(3))
def test_a_long_form_value_is_decoded_whole(shift):
    text = "x" * shift + "é €" * 30_000
    assert bodies.parse(f"a={quote_plus(text)}".encode(), "application/x-www-form-urlencoded").value == {"a": text}


@pytest.mark.parametrize(
    ("raw", "content_type"),
    [
        (b"--b\r\nContent-Disposition: form-data; " + b'a="(;";' * 9000 + b"\r\n\r\n1\r\n--b--", MULTIPART),
        (b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n' + b"\n" * 5_000_000 + b"--b--", MULTIPART),
        (b"a", 'text/plain; charset="' + ";" * 60_000),
        (b"a" * 500_000 + b"-" + b"a" * 500_000, "text/plain; charset=punycode"),
        (b"[" + b"1" * 1_000_000 + b"]", "application/json"),
    ],
    ids=range(5),
)
def test_an_awkward_body_is_parsed_quickly(raw, content_type):
    began = time.thread_time()
    parsed = bodies.parse(raw, content_type)
    assert (parsed.value or parsed.content) and time.thread_time() - began < 0.5
