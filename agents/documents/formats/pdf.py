"""Converts a PDF: its text as laid out, its form values and comments, and pictures of its scanned pages."""

import io
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from liteparse.parser import LiteParse
from liteparse.types import ParsedPage, ParseError, ParseResult

from ..limits import MAX_PAGES, MAX_PICTURES, PICTURE_SIDE
from ..types import DocumentError, Picture
from .base import Converted, Job, Part, chosen_pages, encrypted, ranges
from .forms import field_lines, xfa_lines
from .parts import with_unique_names

_BATCH = 50
_UNMAPPED = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
"""A font that does not say what its letters are yields these."""
_MAX_DPI = 200
_FEW_CHARACTERS = 200
"""A scan may carry this much text, such as a stamp or the scanner's name."""


def convert(job: Job) -> Converted:
    first = _parse(job, [1], extract_xfa_packets=True)
    result = Converted("pdf", "", pages=first.total_pages, parts=_attachments(job))
    if job.options.part:
        return result
    wanted = chosen_pages(job.options.pages or "1-", result.pages)
    texts, sparse, garbled, longer_sides = [], [], [], {}
    for number, page in _pages(job, wanted):
        lines = list(_page_lines(page)) if page else ["[This page is damaged.]"]
        texts.append("\n".join([f"[Page {number}]", *(lines or ["[No text; it may be a scan.]"])]))
        if page:
            longer_sides[number] = max(page.width, page.height, 1)
            sparse += [number] if len("".join(page.text.split())) < _FEW_CHARACTERS else []
            garbled += [number] if len(_UNMAPPED.findall(page.text)) > len(page.text) / 5 else []
    result.text = "\n".join([*texts, *xfa_lines(first)]) + "\n"
    if unread := wanted[len(texts) :]:
        argument = job.argument(pages=f"{unread[0]}-{unread[-1]}")
        result.notes.append(f"There is too much to read at once. Read the remaining pages with {argument}.")
    to_show = list(longer_sides) if job.options.pages else sorted({*_scanned(job, sparse), *garbled})
    if to_show and not job.options.pages:
        result.notes.append(f"These pages are scans or pictures, with little or no readable text: {ranges(to_show)}.")
    shown = to_show[:MAX_PICTURES] if job.options.pictures else []
    result.pictures = [_picture(job, number, longer_sides[number]) for number in shown]
    result.has_pictures = bool(to_show)
    if rest := to_show[len(shown) :]:
        argument = job.argument(pages=ranges(rest[:MAX_PICTURES]))
        result.notes.append(f"These pages are not shown as pictures: {ranges(rest)}. See the next with {argument}.")
    return result


def _attachments(job: Job) -> list[Part]:
    """Return the files inside the PDF, such as the XML of an electronic invoice."""
    if b"/EmbeddedFile" not in job.data and b"/FileAttachment" not in job.data:
        return []
    from pypdf import PdfReader

    try:
        files = [(file.name, file.content) for file in PdfReader(io.BytesIO(job.data)).attachment_list]
    except Exception:  # The pages are still worth reading, and the error is told to whoever asks for the part.
        return [Part("attachments", 0, _unreadable)]
    return with_unique_names(Part(name, len(content), content.__bytes__) for name, content in files)


def _unreadable() -> bytes:
    raise DocumentError("The attachments of this PDF are damaged or encrypted.")


def _parser(numbers: list[int], **options: Any) -> LiteParse:
    # With OCR, which is its default, liteparse would download language data.
    pages = ",".join(map(str, numbers))
    return LiteParse(ocr_enabled=False, quiet=True, output_format="text", target_pages=pages, **options)


def _parse(job: Job, numbers: list[int], **options: Any) -> ParseResult:
    try:
        # The library tells the format from the first bytes.
        return _parser(numbers, continue_on_page_error=True, **options).parse(_from_header(job))
    except ParseError as error:
        if "password" in str(error).lower():
            raise encrypted() from None
        raise DocumentError(f"This PDF is damaged or incomplete ({str(error)[:200]}).") from None


def _from_header(job: Job) -> bytes:
    return job.data[job.data.index(b"%PDF-") :]


def _pages(job: Job, wanted: list[int]) -> Iterator[tuple[int, ParsedPage | None]]:
    """Parse a few pages at a time, to bound memory, for as long as the limits allow."""
    for start in range(0, min(len(wanted), MAX_PAGES), _BATCH):
        if start and job.allowance.is_spent():
            return
        batch = wanted[start : start + _BATCH]
        parsed = _parse(job, batch, extract_form_fields=True, extract_annotations=True, preserve_very_small_text=True)
        by_number = {page.page_num: page for page in parsed.pages}
        yield from ((number, by_number.get(number)) for number in batch)


def _page_lines(page: ParsedPage) -> Iterator[str]:
    if text := re.sub(r"\n{3,}", "\n\n", textwrap.dedent(page.text)).strip("\n").rstrip():
        yield text
    yield from field_lines(page)
    for annotation in page.annotations or ():
        if annotation.uri and annotation.uri not in page.text:
            yield f"[Link: {annotation.uri}]"
        elif annotation.contents and annotation.subtype.lower() not in ("widget", "popup", "link"):
            author = f" by {annotation.title}" if annotation.title else ""
            yield f"[Comment{author}: {' '.join(annotation.contents.split())}]"


def _scanned(job: Job, sparse: list[int]) -> list[int]:
    """Return those of the pages with little text that have something else to see."""
    if not sparse:
        return []
    return [
        page.page_number
        for page in _parser(sparse, max_pages=MAX_PAGES).is_complex(_from_header(job))
        if page.full_page_image or page.image_coverage > 0.2 or page.is_garbled or page.uncovered_vector_area
    ]


def _picture(job: Job, number: int, longer_side: float) -> Picture:
    from PIL import Image

    from .image import prepare

    dpi = min(PICTURE_SIDE * 72 / longer_side, _MAX_DPI)
    (screenshot,) = _parse(job, [number], extract_screenshots=True, render_form_fields=True, dpi=dpi).screenshots
    return prepare(Image.open(io.BytesIO(screenshot.image_bytes)), f"page {number}")
