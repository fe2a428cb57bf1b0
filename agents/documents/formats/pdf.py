"""Converts a PDF: its text as laid out, its form values and comments, and pictures of its scanned pages."""

import io
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from liteparse import LiteParse, ParseError
from liteparse.types import FormField, ParsedPage, ParseResult

from ..limits import MAX_PAGES, MAX_PICTURES, PICTURE_SIDE
from ..types import DocumentError, Picture
from .base import Converted, Job, chosen_pages, ranges

_BATCH = 100
_MAX_DPI = 200
_FEW_CHARACTERS = 200
"""A scan may carry this much text, such as a stamp or the scanner's name."""


def convert(job: Job) -> Converted:
    count = _parse(job, [1]).total_pages
    wanted = chosen_pages(job.options.pages or "1-", count)
    result = Converted("pdf", "", pages=count, has_pictures=bool(job.options.pages))
    texts, scans, longer_sides = [], [], {}
    for number, page in _pages(job, wanted):
        lines = list(_page_lines(page)) if page else ["[This page is damaged.]"]
        if page:
            longer_sides[number] = max(page.width, page.height, 1)
        if page and len("".join(page.text.split())) < _FEW_CHARACTERS:
            scans.append(number)
        texts.append("\n".join([f"[Page {number}]", *(lines or ["[No text; it may be a scan.]"])]))
    result.text = "\n".join(texts) + "\n"
    if unread := wanted[len(texts) :]:
        argument = job.argument(pages=f"{unread[0]}-{unread[-1]}")
        result.notes.append(f"Pages {ranges(unread)} are too many to read at once. Read them with {argument}.")
    to_show = list(longer_sides) if job.options.pages else _scanned(job, scans)
    if to_show:
        result.has_pictures = True
        shown = to_show[:MAX_PICTURES] if job.options.pictures else []
        result.pictures = [_picture(job, number, longer_sides[number]) for number in shown]
        if not job.options.pages:
            result.notes.append(f"Pages {ranges(to_show)} are scans or pictures, with little or no text.")
        if rest := to_show[len(shown) :]:
            argument = job.argument(pages=ranges(rest[:MAX_PICTURES]))
            result.notes.append(f"Pages {ranges(rest)} are not shown as pictures. See the next with {argument}.")
    return result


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
            raise DocumentError("This PDF is encrypted, and needs a password to open.") from None
        raise DocumentError(f"This PDF is damaged or incomplete ({str(error)[:200]}).") from None


def _from_header(job: Job) -> bytes:
    return job.data[job.data.index(b"%PDF-") :]


def _pages(job: Job, wanted: list[int]) -> Iterator[tuple[int, ParsedPage | None]]:
    """Parse a few pages at a time, to bound memory, for as long as the limits allow."""
    for start in range(0, min(len(wanted), MAX_PAGES), _BATCH):
        if start and job.allowance.is_spent():
            return
        batch = wanted[start : start + _BATCH]
        parsed = _parse(job, batch, extract_form_fields=True, extract_annotations=True)
        by_number = {page.page_num: page for page in parsed.pages}
        yield from ((number, by_number.get(number)) for number in batch)


def _page_lines(page: ParsedPage) -> Iterator[str]:
    if text := re.sub(r"\n{3,}", "\n\n", textwrap.dedent(page.text)).strip("\n").rstrip():
        yield text
    yield from dict.fromkeys(filter(None, map(_field_line, page.form_fields or ())))
    for annotation in page.annotations or ():
        if annotation.uri and annotation.uri not in page.text:
            yield f"[Link: {annotation.uri}]"
        elif annotation.contents and annotation.subtype.lower() not in ("widget", "popup", "link"):
            author = f" by {annotation.title}" if annotation.title else ""
            yield f"[Comment{author}: {' '.join(annotation.contents.split())}]"


def _field_line(field: FormField) -> str | None:
    name = field.name or field.alternate_name or field.id
    if field.alternate_name and field.alternate_name != name:
        name += f" ({field.alternate_name})"
    if field.type in ("pushbutton", "button"):
        return None
    if field.type in ("checkbox", "radio", "radiobutton"):
        choice = f", choice {field.export_value}" if (field.control_count or 1) > 1 and field.export_value else ""
        return f"[Form field {name}{choice}: {'ticked' if field.checked else 'not ticked'}]"
    return f"[Form field {name}: {', '.join(field.selected_options) or field.value or '(empty)'}]"


def _scanned(job: Job, sparse: list[int]) -> list[int]:
    """Return those of the pages with little text that have something else to see."""
    if not sparse:
        return []
    return [
        page.page_number
        for page in _parser(sparse, max_pages=MAX_PAGES).is_complex(_from_header(job))
        if page.full_page_image or page.image_coverage > 0.2 or page.text_length == 0
    ]


def _picture(job: Job, number: int, longer_side: float) -> Picture:
    from PIL import Image

    from .image import prepare

    dpi = min(PICTURE_SIDE * 72 / longer_side, _MAX_DPI)
    (screenshot,) = _parse(job, [number], extract_screenshots=True, render_form_fields=True, dpi=dpi).screenshots
    return prepare(Image.open(io.BytesIO(screenshot.image_bytes)), f"page {number}")
