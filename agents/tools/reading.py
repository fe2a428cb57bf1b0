"""A document as a tool gives it to the model: its notes first, its pictures attached, and no known secret."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

from ...state.common.text import encode
from ..documents.reader import read_document
from ..documents.types import Document, Options
from .base import Harness

Scrub = Callable[[str], str]

MAX_TEXT = 64 * 2**20
"""The most characters of a document that are held as one text."""
TIMEOUT = 150.0
"""The seconds that a tool is given to wait for a conversion."""
_MARKDOWN_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
# Text and web pages are fetched again for another view of them, so that polling one stores nothing.
_NOT_KEPT = ("text", "html")


def scrubber_for(document: Document, scrub: Scrub) -> Scrub:
    """Return the function that redacts secrets in the document's text."""
    return scrub if document.kind == "text" else lambda text: _scrub_markdown(text, scrub)


def _scrub_markdown(text: str, scrub: Scrub) -> str:
    """Redact secrets, also where a conversion has put backslashes into one."""
    text = scrub(text)
    if "\\" not in text or scrub(plain := _MARKDOWN_ESCAPE.sub(r"\1", text)) == plain:
        return text
    lines = [(line, _MARKDOWN_ESCAPE.sub(r"\1", line)) for line in text.split("\n")]
    return "\n".join(line if (clean := scrub(plain)) == plain else clean for line, plain in lines)


def notes_of(document: Document, path: str = "") -> list[str]:
    """Return the document's notes as lines. `path` is what `read_file` knows it by, if the model has to be told."""
    notes = [f"[{note}]" for note in document.notes]
    if path and notes:
        notes.append(f'[To read this file with other arguments, use read_file(path="{path}").]')
    return notes


def attach_pictures(document: Document, harness: Harness) -> list[str]:
    """Attach the document's pictures to the call's result, and return a line that names them."""
    names = [encode(harness.attach(*picture)) for picture in document.pictures]
    return [f"[Attached: {', '.join(names)}]"] if names else []


def describe_download(
    content: bytes, name: str, media_type: str, harness: Harness, *, url: str = "", options: Options | None = None
) -> str:
    """Return all the text of a file that a call fetched. A file with more to it is kept for `read_file`."""
    document = read_document(content, name, media_type=media_type, url=url, options=options or Options())
    if document.kind == "html":
        harness.prefer_start()
    has_more = document.kind == "pdf" or (bool(document.notes) and document.kind not in _NOT_KEPT)
    path = harness.keep(PurePosixPath(name).suffix, content) if has_more else ""
    notes = notes_of(document, path) or [f'[read_file(path="{path}", pages="1") shows a page as a picture.]'] * has_more
    lines = [*notes, *attach_pictures(document, harness), document.text(MAX_TEXT)]
    return scrubber_for(document, harness.scrub)("\n".join(filter(None, lines)))
