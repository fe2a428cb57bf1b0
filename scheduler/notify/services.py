"""Sends through Apprise: in the format that each service reads, and with the files that it can take.

Importing this module is slow, and its functions block.
"""

import logging
import mimetypes
import re
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar

import structlog
from apprise import Apprise, NotifyBase, NotifyFormat, OverflowMode
from apprise.attachment.memory import AttachMemory
from apprise.conversion import convert_between
from apprise.plugins.email import base as email_plugin

from ...state.queue.run_files import RunFile
from .as_html import html
from .as_text import chat_markdown, plain_text
from .parts import MAX_TEXT, Notification, Part, defuse, defuse_mentions

MAX_MAIL_TEXT = 100_000
# Base64 adds a third, and common mail servers take 20 MB or more.
MAX_MAIL_FILES = 14_000_000
MAX_CHAT_FILES = 8_000_000
MAX_PIECES = 8
"""Apprise sends about one piece of a long message a second, and all must leave before the timeout."""
UPLOAD_TIMEOUT = 25
# These show Markdown, although Apprise would give them plain text or, for Telegram, an HTML without lists and tables.
_SHOW_MARKDOWN = ("Discord", "Guilded", "Fluxer", "Mattermost", "Telegram")
# A client may show these within the message, remote images and all. Mail cannot carry the last two as Base64.
_UNLABELLED = re.compile(r"html$|[/+]xml$|^message/|^multipart/")

log = structlog.get_logger()
# Apprise's log lines quote URLs and whatever the service answered. Any `dictConfig` would undo `disabled`.
logging.getLogger("apprise").addFilter(lambda _: False)

# Apprise makes a mail's plain alternative from its HTML, which puts each cell of a table on a line of its own.
_plain_alternative: ContextVar[str] = ContextVar("plain_alternative", default="")


def _convert_for_mail(source: NotifyFormat, target: NotifyFormat, body: str) -> str:
    return _plain_alternative.get() or convert_between(source, target, body)


email_plugin.convert_between = _convert_for_mail  # pyright: ignore[reportPrivateImportUsage, reportAttributeAccessIssue]


def services_at(url: str) -> list[NotifyBase]:
    """Return the services that the URL names, or none if Apprise does not know it."""
    found = Apprise()
    return list(found) if found.add(url) else []


def deliver(
    service: NotifyBase, notification: Notification, read: Callable[[RunFile], bytes | None], timeout: float
) -> bool:
    """Return whether the service took the message, with its files or without them."""
    sending = _Sending(service, notification)
    contents = {file.position: content for file in sending.attachable() if (content := read(file))}
    attachments = [
        _attachment(file, contents[file.position]) for file in notification.files if file.position in contents
    ]
    left_out = [file for file in notification.files if file.position not in contents]
    if not attachments:
        return sending.send(left_out, timeout)
    if sending.uploads_apart:
        if not sending.send(left_out, timeout):
            return False
        is_attached = _notify(service, body="", attach=attachments, timeout=UPLOAD_TIMEOUT)
    else:
        # The second try keeps a passing fault from costing the files.
        deadline = time.monotonic() + UPLOAD_TIMEOUT
        time_left = (deadline - time.monotonic() for _ in range(2))
        is_attached = any(left > 1 and sending.send(left_out, left, attachments) for left in time_left)
        if not is_attached and not sending.send(notification.files, timeout):
            return False
    if not is_attached:
        log.warning(
            "a notification left without its files", service=str(service.service_name), run=notification.payload["id"]
        )
    return True


class _Sending:
    def __init__(self, service: NotifyBase, notification: Notification) -> None:
        self._service, self._notification = service, notification
        name, preferred = str(service.service_name), service.resolve_format(None)
        self._format = service.resolve_format(NotifyFormat.MARKDOWN) if name in _SHOW_MARKDOWN else preferred
        self._is_chat = self._format == NotifyFormat.MARKDOWN or name in _SHOW_MARKDOWN
        self._is_smtp = isinstance(service, email_plugin.NotifyEmail)
        # Apprise gives its default length to the services that have no real limit, such as those that send mail.
        self._is_mail = self._is_smtp or (
            preferred == NotifyFormat.HTML and service.body_maxlen == NotifyBase.body_maxlen
        )
        if service.overflow_mode == OverflowMode.UPSTREAM and not self._is_mail:
            service.overflow_mode = OverflowMode.SPLIT

    @property
    def uploads_apart(self) -> bool:
        """Whether files are posts of their own, so that trying the whole again would repeat the text."""
        return self._is_chat or str(self._service.service_name) in ("Matrix", "Pushbullet")

    def attachable(self) -> list[RunFile]:
        """Return the files that fit the service's limit together."""
        chosen, room = [], MAX_MAIL_FILES if self._is_mail else MAX_CHAT_FILES
        for file in self._notification.files if _takes_files(self._service) else ():
            if file.size <= room:
                chosen.append(file)
                room -= file.size
        return chosen

    def send(self, left_out: Sequence[RunFile], timeout: float, attach: list[AttachMemory] | None = None) -> bool:
        service, notification = self._service, self._notification
        limit = MAX_MAIL_TEXT if self._is_mail else min(MAX_TEXT, MAX_PIECES * service.body_maxlen or MAX_TEXT)
        parts = notification.parts(limit, left_out)
        title = notification.title if self._is_chat or service.title_maxlen <= 0 else notification.subject
        token = _plain_alternative.set(plain_text(parts) if self._is_smtp else "")
        try:
            return _notify(
                service,
                body=self._body(parts),
                title=self._title(title),
                notify_type=notification.tone,
                body_format=self._format,
                attach=attach,
                timeout=timeout,
            )
        finally:
            _plain_alternative.reset(token)

    def _title(self, title: str) -> str:
        # Only a mail's subject is sure to be read as plain text.
        return title if self._is_smtp else defuse(title, markdown=True)

    def _body(self, parts: list[Part]) -> str:
        if self._format == NotifyFormat.HTML:
            return html(parts) if self._is_mail else defuse_mentions(html(parts))
        if self._is_chat:
            return chat_markdown(parts)
        return plain_text(parts) if self._is_smtp else defuse(plain_text(parts))


def _takes_files(service: NotifyBase) -> bool:
    # Slack takes them only from a bot, and not through a webhook.
    is_slack_webhook = str(service.service_name) == "Slack" and not getattr(service, "access_token", None)
    return bool(service.attachment_support) and not is_slack_webhook


def _notify(service: NotifyBase, **message: object) -> bool:
    with Apprise(service).notify(**message) as outcome:  # pyright: ignore[reportArgumentType]
        return bool(outcome)


def _attachment(file: RunFile, content: bytes) -> AttachMemory:
    media_type, compression = mimetypes.guess_type(file.name)
    is_labelled = media_type and not compression and not _UNLABELLED.search(media_type)
    return AttachMemory(content, name=file.name, mimetype=media_type if is_labelled else None)
