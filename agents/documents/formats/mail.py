"""Converts a mail: its headers, its body, and the list of its attachments."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import replace
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import cast

from .base import Converted, Job, Part
from .parts import listing, with_unique_names
from .text import decode

HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_SUFFIXES = {"message/rfc822": ".eml", "text/calendar": ".ics", "text/html": ".html", "application/pdf": ".pdf"}
_MAX_LOGO_BYTES = 30_000
_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature")


def convert(job: Job) -> Converted:
    message = cast(EmailMessage, message_from_bytes(job.data.removeprefix(codecs.BOM_UTF8), policy=policy.default))
    bodies, parts, notes = [], [], []
    for leaf in _leaves(message):
        media_type, content = leaf.get_content_type(), _content(leaf)
        if media_type in ("text/plain", "text/html") and not (leaf.is_attachment() or leaf.get_filename()):
            body = body_text(job, content, leaf.get_content_charset() or "", is_html=media_type == "text/html")
            bodies.append(body.text.strip())
            notes += body.notes
        elif media_type not in _SIGNATURES:
            parts.append(_attachment(leaf, content))
    headers = [(name, value) for name in HEADERS for value in _header(message, name)]
    return compose(headers, "\n\n".join(filter(None, bodies)), parts, list(dict.fromkeys(notes)))


def compose(headers: Iterable[tuple[str, str]], body: str, attachments: list[Part], notes: list[str]) -> Converted:
    parts = with_unique_names(attachments)
    text = "".join(f"{name}: {' '.join(value.split())}\n" for name, value in headers if value)
    text += f"Attachments:\n{listing(parts)}" if parts else ""
    return Converted("mail", f"{text}\n{body.strip()}\n", notes, parts=parts)


def body_text(job: Job, content: bytes, charset: str, *, is_html: bool) -> Converted:
    if is_html:
        from . import html

        return html.convert(replace(job, data=content, label=job.label._replace(charset=charset)))
    decoded = decode(job, content, charset)
    return Converted("text", decoded.text, decoded.notes)


def is_logo(media_type: str, size: int, *, inline: bool) -> bool:
    return inline and media_type.startswith("image/") and size < _MAX_LOGO_BYTES


def _header(message: EmailMessage, name: str) -> list[str]:
    try:
        values = [str(value) for value in message.get_all(name, [])]
    except Exception:  # The parser of addresses raises all sorts of errors at malformed ones.
        values = [value for key, value in message.raw_items() if key.lower() == name.lower()]
    return [value.encode(errors="surrogateescape").decode(errors="replace") for value in values]


def _leaves(message: EmailMessage) -> Iterator[EmailMessage]:
    """Yield the bodies and attachments in order. Of the alternative forms of a body, only the richest is kept."""
    if message.get_content_maintype() != "multipart" or not message.is_multipart():
        yield message
        return
    children = [list(_leaves(cast(EmailMessage, child))) for child in message.iter_parts()]
    if message.get_content_subtype() == "alternative":
        richest = next((leaves for leaves in reversed(children) if any(map(_is_body, leaves))), None)
        children = [[leaf for leaf in leaves if leaves is richest or not _is_body(leaf)] for leaves in children]
    for leaves in children:
        yield from leaves


def _is_body(leaf: EmailMessage) -> bool:
    is_text = leaf.get_content_type() in ("text/plain", "text/html")
    return is_text and not (leaf.is_attachment() or leaf.get_filename()) and bool(_content(leaf).strip())


def _content(leaf: EmailMessage) -> bytes:
    if leaf.is_multipart():  # It is a forwarded mail or a delivery report.
        unfolded = policy.default.clone(refold_source="none")
        return b"".join(inner.as_bytes(policy=unfolded) for inner in cast(list[EmailMessage], leaf.get_payload()))
    return cast(bytes, leaf.get_payload(decode=True) or b"")


def _attachment(leaf: EmailMessage, content: bytes) -> Part:
    media_type = leaf.get_content_type()
    name = leaf.get_filename() or "attachment" + _SUFFIXES.get(media_type, "")
    logo = is_logo(media_type, len(content), inline=not leaf.is_attachment() and "content-id" in leaf)
    charset = leaf.get_content_charset()
    # Mail programs label much as plain text, so the name decides whether that is a web page or a mail.
    label = ("" if media_type == "text/plain" else media_type) + (f"; charset={charset}" if charset else "")
    return Part(name, len(content), lambda: content, label, decorative=logo)
