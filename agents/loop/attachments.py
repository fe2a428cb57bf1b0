"""The pictures and PDFs of a conversation: loading them, and doing without those that the budget cannot reserve."""

import contextlib

from ...state.common.blocking import in_thread
from ...state.common.media import PDF
from ...state.queue import inbox
from ...state.queue.entries import AttachmentRef, Withheld
from ...state.tools import result_files
from ..documents.reader import read_document
from ..documents.types import DocumentError, Options
from ..models.attachments import attachments_of, withhold
from ..models.info import ModelInfo
from ..models.messages import Attachment, Turn
from .stretch import Stretch

_UNAFFORDABLE = "the run's budget cannot pay for it"


async def load(stretch: Stretch) -> None:
    """Read the content of the conversation's new attachments from the database."""
    store, unloaded = stretch.runtime.store, stretch.transcript.conversation.unloaded
    await stretch.recorder.commit()  # The latest files are only staged.
    while unloaded:
        source, attachment = unloaded.pop()
        if not isinstance(source, AttachmentRef):
            content = await store.read(result_files.content_of, source.run, source.call, source.name)
        elif source.file:
            content = await store.read(result_files.content_of, source.run, source.event, source.file)
        else:
            content = await store.read(inbox.content_of, source.run, source.event)
        attachment.content = content or b""
        if attachment.media_type == PDF and not attachment.pages:  # Earlier releases stored no count.
            with contextlib.suppress(DocumentError):
                document = await in_thread(read_document, attachment.content, "", options=Options(pictures=False))
                attachment.pages = document.pages


def withhold_one(turns: list[Turn], model: ModelInfo) -> bool:
    """Do without one attachment of these turns, if any is sent. A PDF goes first, since the prompt has its text."""
    sent = [attachment for attachment in attachments_of(turns) if not model.why_not_attached(attachment)]
    if sent:
        withhold(turns, [max(reversed(sent), key=lambda attachment: attachment.pages)], _UNAFFORDABLE)
    return bool(sent)


def newly_withheld(stretch: Stretch) -> list[Withheld]:
    """Return what the reply's entry must say of attachments that were given up, and tell the owner."""
    conversation = stretch.transcript.conversation
    found: list[tuple[int, Attachment]] = [
        (place, attachment)
        for place, attachment in enumerate(conversation.attachments, -len(conversation.attachments))
        if attachment.withheld and not attachment.is_recorded
    ]
    for _, attachment in found:
        if attachment.media_type != PDF or attachment.withheld != _UNAFFORDABLE:
            text = f"the model was not shown {attachment.name}: {attachment.withheld}"
            stretch.recorder.warn("attachments", stretch.scrub(text))
    return [Withheld(place, attachment.withheld) for place, attachment in found]
