"""Converts an Outlook `.msg` file."""

from collections.abc import Iterator
from email import policy
from email.utils import format_datetime
from functools import partial

from oxmsg.properties import Properties
from oxmsg.storage import Storage

from .archive import open_ole
from .base import Converted, Job, Part, binary, encrypted
from .mail import body_text, compose, is_logo

# These are the ids of MAPI properties.
_SUBJECT, _SENT, _SENDER_NAME, _SENDER_ADDRESS, _SENDER_SMTP = 0x37, 0x39, 0xC1A, 0xC1F, 0x5D01
_BODY, _RTF, _HTML = 0x1000, 0x1009, 0x1013
_NAME, _ADDRESS, _SMTP, _RECIPIENT_KIND = 0x3001, 0x3003, 0x39FE, 0xC15
_DATA, _SHORT_FILE_NAME, _FILE_NAME, _MEDIA_TYPE, _CONTENT_ID = 0x3701, 0x3704, 0x3707, 0x370E, 0x3712
_FORWARDED = "__substg1.0_3701000D"
_PROPERTIES = "__properties_version1.0"
# The properties begin at one of these offsets.
_IN_FILE, _IN_FORWARDED, _IN_PART = 32, 24, 8


def convert(job: Job) -> Converted:
    ole = open_ole(job.data)
    if ole.exists("EncryptedPackage"):
        raise encrypted()
    if not ole.exists(_PROPERTIES):
        raise binary(job.data)
    return _message(Storage.from_ole(ole), _IN_FILE, job)


def _message(storage: Storage, offset: int, job: Job) -> Converted:
    properties = Properties(storage, offset)
    sent = properties.date_prop_value(_SENT)
    recipients = [Properties(recipient, _IN_PART) for recipient in storage.iter_recipient_storages()]
    headers = [("From", _address(properties, _SENDER_NAME, _SENDER_SMTP, _SENDER_ADDRESS))]
    for kind, header in enumerate(("To", "Cc", "Bcc"), 1):
        named = [one for one in recipients if (one.int_prop_value(_RECIPIENT_KIND) or 1) & 3 == kind]
        headers.append((header, ", ".join(_address(one, _NAME, _SMTP, _ADDRESS) for one in named)))
    headers += [
        ("Date", format_datetime(sent) if sent and sent.year > 1601 else ""),
        ("Subject", _text(properties, _SUBJECT)),
    ]
    body = _body(job, properties)
    return compose(headers, body.text, list(_attachments(storage)), body.notes)


def _text(properties: Properties, *ids: int) -> str:
    """Return the first of these properties that is set."""
    return next(filter(None, ((properties.str_prop_value(one) or "").rstrip("\0") for one in ids)), "")


def _address(properties: Properties, name_id: int, *address_ids: int) -> str:
    name = str(policy.default.header_factory("comments", _text(properties, name_id)))  # This decodes "=?UTF-8?B?".
    address = _text(properties, *address_ids)
    return f"{name} <{address}>" if name and "@" in address and address != name else name or address


def _body(job: Job, properties: Properties) -> Converted:
    if html := properties.binary_prop_value(_HTML):
        return body_text(job, html, properties.body_encoding, is_html=True)
    if html_text := _text(properties, _HTML):
        return body_text(job, html_text.encode(), "utf-8", is_html=True)
    text = _text(properties, _BODY)
    if not text.strip() and (rtf := properties.binary_prop_value(_RTF)):
        from compressed_rtf import decompress

        from .office import markdown

        text = markdown(decompress(rtf), "rtf")
    return Converted("text", text)


def _attachments(storage: Storage) -> Iterator[Part]:
    for attachment in storage.iter_attachment_storages():
        properties = Properties(attachment, _IN_PART)
        name = _text(properties, _FILE_NAME, _SHORT_FILE_NAME, _NAME) or "attachment"
        inner = next((inner for inner in attachment.storages if inner.name == _FORWARDED), None)
        if inner and any(stream.name == _PROPERTIES for stream in inner.streams):
            size = sum(len(stream.bytes_) for stream in inner.streams)
            yield Part(name, size, bytes, converter=partial(_message, inner, _IN_FORWARDED))
            continue
        data, media_type = properties.binary_prop_value(_DATA) or b"", _text(properties, _MEDIA_TYPE)
        logo = is_logo(media_type, len(data), inline=bool(_text(properties, _CONTENT_ID)))
        yield Part(name, len(data), data.__bytes__, media_type.replace("text/plain", ""), decorative=logo)
