"""The files that came with a run's events, as text and attachments for the prompt."""

import hashlib
import io
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...state.common.blocking import in_thread
from ...state.common.media import PDF
from ...state.common.multipart import MULTIPART, file_name_in, form_parts
from ...state.common.text import clean, decode, encode
from ...state.queue.batch import Batch, event_with_file
from ...state.queue.entries import AttachmentRef
from ..documents.reader import read_document
from ..documents.types import BinaryError, Document, DocumentError, Options, Picture
from ..models.attachments import fits_one_request
from ..models.info import ModelInfo
from ..models.messages import Attachment
from ..tools.base import StoredFile
from ..tools.reading import MAX_TEXT, Scrub, notes_of, scrubber_for
from .style import Event

MAX_FILES_SHOWN = 40
MAX_READING_TIME = 60.0
"""After this many seconds, the remaining files of a prompt are only named."""
_MAX_NAME = 200


class EventFile(NamedTuple):
    path: str
    """What `read_file` knows it by."""
    name: str
    media_type: str
    content: bytes


class FileText(NamedTuple):
    text: str
    dropped: int = 0
    """How many characters are missing from its middle."""


def files_of(event: Event, content: bytes) -> list[EventFile]:
    """Return the event's file, or each upload of its form."""
    # Senders label much as plain text, and so does the name of a mail that was saved as `.txt`.
    return [
        file._replace(media_type=file.media_type.removeprefix("text/plain")) if file.name else file
        for file in _as_labelled(event, content)
    ]


def _as_labelled(event: Event, content: bytes) -> list[EventFile]:
    path, media_type = f"result:{event['id']}", event.get("media_type") or ""
    headers = event.get("headers") or {}
    content_type = headers.get("content-type", "")
    if media_type == MULTIPART and (uploads := _uploads(content, content_type)):
        return [EventFile(f"{path}/{number}", *upload) for number, upload in enumerate(uploads, 1)]
    if isinstance(body := event.get("body"), dict):
        return [EventFile(f"{path}/1", _upload_name(body), media_type, content)]
    # The sender's own label may have a charset.
    label = content_type if content_type.lower().startswith(media_type) else media_type
    return [EventFile(path, event.get("path") or file_name_in(headers.get("content-disposition", "")), label, content)]


def _uploads(form: bytes, content_type: str) -> list[tuple[str, str, bytes]]:
    try:
        parts = [part for part in form_parts(form, content_type) if part.filename is not None]
    except Exception:  # A malformed form is kept whole, and is read as one file.
        return []
    return [(part.filename or "", part.media_type, part.content) for part in parts if part.filename or part.content]


def _upload_name(form: dict[str, Any]) -> str:
    values = (item for value in form.values() for item in (value if isinstance(value, list) else [value]))
    return next((str(value.get("filename", "")) for value in values if isinstance(value, dict)), "")


@dataclass(slots=True)
class EventFiles:
    """Reads the files of one prompt, and gathers what is attached to it."""

    run: int
    scrub: Scrub
    models: list[ModelInfo]
    """The run's models. With none, nothing is attached."""
    window: int
    tokens_for_pdfs: int
    """How many tokens may be reserved for PDFs, whose text the prompt has anyway."""
    refs: list[AttachmentRef] = field(default_factory=list)
    attached: list[Attachment] = field(default_factory=list)
    _shown: int = 0
    _deadline: float = field(default_factory=lambda: time.monotonic() + MAX_READING_TIME)

    async def read(self, batch: Batch, max_size: int) -> dict[str, FileText]:
        """Return the text of each event's files by the event's id, with as much kept as may be shown."""
        texts = {}
        for stored in batch.events:
            if stored.content_size is None:
                continue
            if self._is_full:
                texts[stored.id] = FileText(_left_out(f"result:{stored.id}"))
                continue
            event, content = await batch.read(lambda tx, stored=stored: (decode(stored.json(tx)), stored.content(tx)))
            text = await in_thread(self.text_of, event, content)
            kept = head_and_tail(text, max_size)
            texts[stored.id] = FileText(kept, len(text) - len(kept))
        return texts

    def text_of(self, event: Event, content: bytes) -> str:
        files = files_of(event, content)
        if len(files) == 1:
            return self._file_text(event["id"], files[0])
        return "\n\n".join(
            self.scrub(f'[The upload {encode(file.name[:_MAX_NAME])}, which is read_file(path="{file.path}"):]\n')
            + self._file_text(event["id"], file)
            for file in files
        )

    @property
    def _is_full(self) -> bool:
        return self._shown >= MAX_FILES_SHOWN or time.monotonic() > self._deadline

    def _file_text(self, event_id: str, file: EventFile) -> str:
        if self._is_full:
            return _left_out(file.path)
        self._shown += 1
        try:
            return self._read(event_id, file)
        except BinaryError as error:
            return f"[{error}]"
        except DocumentError as error:  # It may only have taken too long, or be readable in parts.
            return self.scrub(f'[{error} The file is read_file(path="{file.path}").]')

    def _read(self, event_id: str, file: EventFile) -> str:
        sees = any("image" in model.attachments for model in self.models)
        document = read_document(file.content, file.name, media_type=file.media_type, options=Options(pictures=sees))
        raw = document.text(MAX_TEXT)
        text = scrubber_for(document, self.scrub)(raw)
        # A secret cannot be taken out of the PDF itself.
        attached = self._attach_pdf(event_id, file, document) if document.kind == "pdf" and text == raw else []
        if sees:
            attached = attached or self._attach_pictures(event_id, file, document.pictures)
        elif document.kind == "image" or (not attached and any("picture" in note for note in document.notes)):
            reason = "this model does not take such files" if self.models else f'see read_file(path="{file.path}")'
            attached = [f"[Pictures are not shown: {reason}.]"]
        return "\n".join(filter(None, [*map(self.scrub, [*notes_of(document, file.path), *attached]), text]))

    def _attach_pdf(self, event_id: str, file: EventFile, document: Document) -> list[str]:
        """Attach a PDF itself where that is cheap, since its text lacks its logos, stamps and charts."""
        # A scan goes as pictures if one of the models could otherwise see nothing of it.
        if not self.models or (any(model.attachments == {"image"} for model in self.models) and document.pictures):
            return []
        pdf, model = Attachment(self._label(file.name, file), PDF, file.content, document.pages), self.models[0]
        tokens = model.attachment_tokens(pdf)
        if model.why_not_attached(pdf) or tokens > self.tokens_for_pdfs:
            return []
        if not self._attach(event_id, pdf, is_content=file.path == f"result:{event_id}"):
            return []
        self.tokens_for_pdfs -= tokens
        return [f"[The PDF itself is attached as {encode(pdf.name)}.]"]

    def _attach_pictures(self, event_id: str, file: EventFile, pictures: tuple[Picture, ...]) -> list[str]:
        names = []
        for picture in pictures:
            name = self._label(picture.name, file)
            if self._attach(event_id, Attachment(name, picture.media_type, picture.content)):
                names.append(encode(name))
        lines = [f"[Attached: {', '.join(names)}]"] if names else []
        if len(names) < len(pictures):
            lines.append(f'[No more pictures fit here. read_file(path="{file.path}") shows those of this file.]')
        return lines

    def _attach(self, event_id: str, attachment: Attachment, *, is_content: bool = False) -> bool:
        if not fits_one_request([*self.attached, attachment], self.window):
            return False
        self.attached.append(attachment)
        self.refs.append(
            AttachmentRef(
                run=self.run,
                event=event_id,
                name=attachment.name,
                media_type=attachment.media_type,
                pages=attachment.pages,
                file="" if is_content else hashlib.sha256(attachment.content).hexdigest()[:16],
            )
        )
        return True

    def _label(self, name: str, file: EventFile) -> str:
        """Return a name that no other attachment of the prompt has."""
        name = self.scrub(name)[-_MAX_NAME:]
        is_taken = any(other.name == name for other in self.attached)
        if not file.name:
            return ", ".join(filter(None, (file.path, name)))
        return f"{name} ({file.path})" if is_taken else name


async def open_event_file(batch: Batch, run_id: str, name: str, scrub: Scrub) -> StoredFile | None:
    """Open an event's file, or a form with the text of its uploads, by the name in its `result:` path."""

    def find(event: Event, content: bytes) -> StoredFile | None:
        if file := next((file for file in files_of(event, content) if file.path == f"result:{name}"), None):
            return StoredFile(io.BytesIO(file.content), file.name, file.media_type)
        if name != event["id"]:
            return None
        uploads = EventFiles(0, scrub, [], 0, 0).text_of(event, content)
        return StoredFile(io.BytesIO(f"{encode(event)}\n{uploads}".encode()))

    stored = await batch.read(lambda tx: event_with_file(tx, run_id, clean(name).partition("/")[0]))
    return await in_thread(find, decode(stored[0]), stored[1]) if stored else None


def head_and_tail(text: str, limit: int) -> str:
    return text if len(text) <= 2 * limit else text[:limit] + text[-limit:]


def _left_out(path: str) -> str:
    return f'[It is left out here, as there are too many files. read_file(path="{path}") reads it.]'
