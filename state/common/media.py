"""Detects media types from content, because labels can be wrong and providers refuse a mislabelled attachment."""

import re

UNKNOWN = "application/octet-stream"
PDF = "application/pdf"
ATTACHABLE = {
    PDF: rb"\s*%PDF-",
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
"""The media types that can go to a model as attachments, each with the bytes that such a file begins with."""

# ZIP and the older Office container, TIFF, HEIC and its relatives, and gzip. Some of these would decode as text.
_BINARY = re.compile(rb"(?s)PK\x03\x04|\xd0\xcf\x11\xe0|II\*\0|MM\0\*|\0...ftyp|\x1f\x8b\x08")
_RTF = b"{\\rtf"
MAIL_HEADERS = re.compile(rb"(?:\xef\xbb\xbf)?(?:From .*\n)?(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*+)++")
_SENDER = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?(?:from|return-path|delivered-to):")
# A note or a YAML file may have fields of these names, but not with such values.
_TRANSPORT = re.compile(rb"(?im)^(?:mime-version:\s*1\.0|message-id:\s*<|received:\s*(?:from|by)\s[^;]{1,1000}+;)")
_WEB_PAGE = re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)")
# Some senders label any text as HTML, and a conversion would strip XML of its tags.
_HTML_TAG = re.compile(rb"(?i)<(?:html|body|div|p|br|table|h[1-6])[\s/>]")
MARKUP = ("text/html", "application/xhtml+xml", "message/rfc822", "application/rtf", "text/rtf")
"""The media types of documents that are text, but are not read as they stand."""


def is_binary_document(content: bytes) -> bool:
    return bool(attachable(content) or _BINARY.match(content))


def is_editable(head: bytes) -> bool:
    """Whether a file that begins like this may be changed as text. A PDF can be all ASCII, as RTF always is."""
    return not (is_binary_document(head) or head.startswith(_RTF))


def is_mail(head: bytes) -> bool:
    """Whether a text begins with headers that only a mail program writes."""
    headers = MAIL_HEADERS.match(head)
    return bool(headers and _SENDER.search(headers[0]) and _TRANSPORT.search(headers[0]))


def markup_type(content: bytes, label: str) -> str | None:
    """Return the media type of a text that is a web page, a mail or RTF."""
    if content.startswith(_RTF):
        return "application/rtf"
    if label in MARKUP and ("html" not in label or _HTML_TAG.search(content, 0, 65536)):
        return label
    if is_mail(content[:65536]):
        return "message/rfc822"
    return "text/html" if label != "text/plain" and _WEB_PAGE.match(content[:1024]) else None


def attachable(content: bytes) -> str | None:
    """Return the content's media type if it can go to a model as an attachment."""
    return next((kind for kind, magic in ATTACHABLE.items() if re.match(magic, content[:1024])), None)


def type_of(content: bytes, label: str | None) -> str:
    """Return the content's media type. The label is trusted only if it does not claim an attachable type."""
    return attachable(content) or (label if label and label not in ATTACHABLE else UNKNOWN)
