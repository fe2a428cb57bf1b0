"""Converts an Outlook `.msg` file."""

from oxmsg import Message

from .base import Converted, Job, Part
from .mail import compose


def convert(job: Job) -> Converted:
    message = Message.load(job.data)
    headers = [("From", message.sender or ""), ("Subject", message.subject)]
    files = [(one.file_name or "attachment", one.file_bytes or b"") for one in message.attachments]
    return compose(headers, message.body or "", [Part(name, len(data), data.__bytes__) for name, data in files], [])
