"""Tells the kind of a file from its first bytes. The name and the label decide only among kinds of text."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from ...state.common.media import MAIL_HEADERS, is_mail

HEAD_BYTES = 8192
_SIGNATURES = {
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "ole": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "gzip": rb"\x1f\x8b\x08",
    "rtf": rb"(\xef\xbb\xbf)?\s*\{\\rtf",
    "heif": rb"(?s)....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "image": rb"(?s)\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|....ftypavi[fs]",
    # Some servers put a few lines before the header. A text that only quotes a header has no object right after it.
    "pdf": rb"(?s)(\xef\xbb\xbf)?\s*%PDF-\d|.{0,1024}?%PDF-\d\.\d\s*[\r\n]%[\x80-\xff]{4}",
}
_HTML_START = re.compile(
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*+"
    rb"<(!doctype html|html|head|table(?=\s|>)(?=.*<t[dh][\s>]))[\s>]"
)
# Some servers label every answer as HTML: JSON, a feed or other XML. A template is no page either.
_NOT_HTML = re.compile(
    rb"""(?isx)(\xef\xbb\xbf)?\s*(\{ | \[\s*([\[\]{"] | -?[\d.]+\s*(,|\]\s*$)) | <(rss|feed)[\s>]
    | (<\?xml[^>]*>\s*)++(<!--.*?-->\s*)*+<(?!!doctype|html|head|body|div|p\b|table))"""
)
_CONTROL = re.compile("[\0-\x08]")
_HTML_SUFFIXES = {".html", ".htm", ".xhtml", ".shtml"}
# Many programs export a web page under the name of an office file.
_SUFFIXES_OF_DISGUISED_HTML = {"", ".xls", ".xlsx", ".doc", ".docx", ".pdf"}
_SUFFIXES_THAT_QUOTE_MAIL = {".log", ".md", ".yaml", ".yml", ".patch", ".diff"}
_MAIL_SUFFIXES = {".eml", ".mht", ".mhtml"}


class Label(NamedTuple):
    """What a file's name and media type claim."""

    suffix: str = ""
    media_type: str = ""
    charset: str = ""


def label_of(name: str, media_type: str) -> Label:
    charset = re.search(r"""(?i);\s*charset\s*=\s*["']?([\w.:-]+)""", media_type)
    media_type = media_type.partition(";")[0].strip().lower()
    media_type = "" if media_type == "application/octet-stream" else media_type
    return Label(PurePosixPath(name).suffix.lower(), media_type, charset[1].lower() if charset else "")


def format_of(head: bytes, label: Label) -> str:
    """Return a key of `_SIGNATURES`, or else mail, html or text. Text may still prove to be binary."""
    if found := next((name for name, signature in _SIGNATURES.items() if re.match(signature, head)), None):
        return found
    if label.media_type == "text/plain":
        return "text"
    if _is_mail(head, label):
        return "mail"
    if label.media_type in ("text/html", "application/xhtml+xml") or (
        not label.media_type and label.suffix in _HTML_SUFFIXES
    ):
        return "text" if _NOT_HTML.match(head) else "html"
    disguised = label.suffix in _SUFFIXES_OF_DISGUISED_HTML and not re.search("^text/|[/+]xml$", label.media_type)
    return "html" if disguised and _HTML_START.match(head) else "text"


def _is_mail(head: bytes, label: Label) -> bool:
    if label.suffix in _MAIL_SUFFIXES or label.media_type in ("message/rfc822", "multipart/signed"):
        return bool(MAIL_HEADERS.match(head))
    # A mailbox holds many mails, which would pass for the body of the first.
    return is_mail(head) and not head.startswith(b"From ") and label.suffix not in _SUFFIXES_THAT_QUOTE_MAIL


def is_binary(head: bytes) -> bool:
    """Whether a file of no known format is surely no text. A worker would take long to find that out."""
    if b"\0" not in head or head.count(0) < len(head) / 50:
        return False
    return all(_CONTROL.search(head.decode(wide, "replace")) for wide in ("utf_16_le", "utf_16_be")) and all(
        re.search("[\0\ufffd]", head[: len(head) // 4 * 4].decode(wide, "replace"))
        for wide in ("utf_32_le", "utf_32_be")
    )
