"""Splits a multipart form into its fields and uploads."""

import base64
import quopri
import re
from collections.abc import Iterator
from email.header import decode_header, make_header
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from typing import NamedTuple

MULTIPART = "multipart/form-data"
# The email library takes quadratic time to parse a header's parameters.
MAX_CONTENT_TYPE, MAX_PART_HEADERS, MAX_ALL_PART_HEADERS = 1000, 8192, 2_000_000
_HEADERS_END = re.compile(rb"\n\r?\n")


class FormPart(NamedTuple):
    field: str
    filename: str | None
    """It is None if the part is no upload."""
    media_type: str
    content: bytes


def content_type_header(content_type: str) -> Message:
    header = Message()
    header["content-type"] = content_type[:MAX_CONTENT_TYPE]
    return header


def file_name_in(disposition: str) -> str:
    """Return the file name in a Content-Disposition header, if it has one."""
    header = Message()
    header["content-disposition"] = disposition[:MAX_CONTENT_TYPE]
    return header.get_filename("")


def form_parts(raw: bytes, content_type: str) -> Iterator[FormPart]:
    """Yield each part. The email parser raises errors of many types for a malformed form."""
    for headers, payload in _parts(raw, content_type):
        if (filename := headers.get_filename()) and filename.startswith("=?"):
            filename = str(make_header(decode_header(filename)))
        name = headers.get_param("name", "", "content-disposition")
        field = name if isinstance(name, str) else collapse_rfc2231_value(name)
        yield FormPart(field, filename, headers.get_content_type(), payload)


def _parts(raw: bytes, content_type: str) -> Iterator[tuple[Message, bytes]]:
    """Yield the headers and the bytes of each part. The email parser would keep an object for each line of them."""
    boundary = re.escape((content_type_header(content_type).get_boundary() or "").encode("latin-1"))
    pieces = re.split(rb"\n--" + boundary + rb"(--)?[ \t]*+(?=\r?\n|\Z)", b"\n" + raw) if boundary else []
    header_bytes = 0
    for closing, part in zip(pieces[1::2], pieces[2::2], strict=True):
        if closing:
            return
        end = _HEADERS_END.search(part, 0, MAX_PART_HEADERS)
        head, payload = (part[: end.start()], part[end.end() :].removesuffix(b"\r")) if end else (part, b"")
        header_bytes += len(head)
        if len(head) > MAX_PART_HEADERS or header_bytes > MAX_ALL_PART_HEADERS:
            raise ValueError("the headers of the parts are too long")
        headers = HeaderParser().parsestr(head.decode(errors="replace").strip())
        match headers.get("content-transfer-encoding", "").strip().lower():
            case "base64":
                payload = base64.b64decode(payload + b"==")
            case "quoted-printable":
                payload = quopri.decodestring(payload)
        yield headers, payload
