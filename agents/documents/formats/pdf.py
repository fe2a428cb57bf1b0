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

_DETAILS = dict.fromkeys(
    ["extract_form_fields", "extract_annotations", "include_complexity", "preserve_very_small_text"], True
)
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
    texts, scans, illustrated, longer_sides = [], [], [], {}
    for number, page in _pages(job, wanted):
        lines = list(_page_lines(page)) if page else ["[This page is damaged.]"]
        texts.append("\n".join([f"[Page {number}]", *(lines or ["[No text; it may be a scan.]"])]))
        if page:
            longer_sides[number] = max(page.width, page.height, 1)
            if _must_be_seen(page):
                scans.append(number)
            elif _has_pictures(page):
                illustrated.append(number)
    result.text = "\n".join([*texts, *xfa_lines(first)]) + "\n"
    if unread := wanted[len(texts) :]:
        argument = job.argument(pages=f"{unread[0]}-{unread[-1]}")
        result.notes.append(f"There is too much to read at once. Read the remaining pages with {argument}.")
    to_show = list(longer_sides) if job.options.pages else scans
    if to_show and not job.options.pages:
        result.notes.append(f"These pages are scans or pictures, with little or no readable text: {ranges(to_show)}.")
    if illustrated and not job.options.pages:
        argument = job.argument(pages=str(illustrated[0]))
        result.notes.append(
            f"These pages have pictures beside their text: {ranges(illustrated)}. See one with {argument}."
        )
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


def _parse(job: Job, numbers: list[int], **options: Any) -> ParseResult:
    # With OCR, which is its default, liteparse would download language data.
    options |= {"ocr_enabled": False, "quiet": True, "output_format": "text", "continue_on_page_error": True}
    try:
        # The library tells the format from the first bytes.
        data = job.data[job.data.index(b"%PDF-") :]
        return LiteParse(target_pages=",".join(map(str, numbers)), **options).parse(data)
    except ParseError as error:
        if "password" in str(error).lower():
            raise encrypted() from None
        raise DocumentError(f"This PDF is damaged or incomplete ({str(error)[:200]}).") from None


def _pages(job: Job, wanted: list[int]) -> Iterator[tuple[int, ParsedPage | None]]:
    """Parse a few pages at a time, to bound memory, for as long as the limits allow."""
    for start in range(0, min(len(wanted), MAX_PAGES), _BATCH):
        if start and job.allowance.is_spent():
            return
        batch = wanted[start : start + _BATCH]
        parsed = _parse(job, batch, **_DETAILS)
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


def _has_pictures(page: ParsedPage) -> bool:
    """Whether a page has more to see than a logo."""
    return bool(page.complexity and (page.complexity.full_page_image or page.complexity.image_coverage > 0.15))


def _must_be_seen(page: ParsedPage) -> bool:
    """Whether a page is a scan, or has its text as outlines or in a font that cannot be read."""
    if len(_UNMAPPED.findall(page.text)) > len(page.text) / 5 or (page.complexity and page.complexity.is_garbled):
        return True
    is_drawn = page.complexity and (page.complexity.uncovered_vector_area or page.complexity.image_block_count)
    characters = len("".join(page.text.split()))
    return (characters < _FEW_CHARACTERS and _has_pictures(page)) or bool(is_drawn and not characters)


def _picture(job: Job, number: int, longer_side: float) -> Picture:
    from PIL import Image

    from .image import prepare

    dpi = min(PICTURE_SIDE * 72 / longer_side, _MAX_DPI)
    (screenshot,) = _parse(job, [number], extract_screenshots=True, render_form_fields=True, dpi=dpi).screenshots
    return prepare(Image.open(io.BytesIO(screenshot.image_bytes)), f"page {number}")
