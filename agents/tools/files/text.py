"""Reads files as text: detects their encoding, and returns a page at a time."""

import codecs
import contextlib
import io
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO, TextIO

from ....state.common.deadlines import DeadlineError, seconds_left, with_deadline
from ..base import ToolError

if TYPE_CHECKING:
    from pypdf import PageObject

Lines = Iterator[tuple[int, str]]

MAX_PDF = 64 * 1024 * 1024
MAX_PDF_PAGE = 4 * 1024 * 1024
SAMPLE_BYTES = 1024 * 1024
MAX_PIECE = 1024 * 1024
"""A longer line is read in pieces, to bound memory."""
SCAN_TIME = 20.0
_FOOTER_LENGTH = 160
_WIDE_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_CODE_PAGES = ["cp1252", "cp1251", "cp932", "gb18030", "cp949", "big5"]


def encoding_of(file: BinaryIO) -> str | None:
    """Detect the file's encoding. Returns None for a binary file."""
    sample = file.read(SAMPLE_BYTES)
    file.seek(0)
    wide = b"\0" in sample or sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not wide:
        # Valid UTF-8 is never left to a guess, which reads "€5" as UTF-16.
        with contextlib.suppress(UnicodeDecodeError):
            codecs.utf_8_decode(sample, "strict", len(sample) < SAMPLE_BYTES)
            return "utf_8"
    from charset_normalizer import from_bytes

    guess = from_bytes(sample, cp_isolation=_WIDE_ENCODINGS if wide else _CODE_PAGES).best()
    if guess is None or "\0" in str(guess):
        return None
    if guess.encoding in ("utf_16", "utf_32"):  # Naming the byte order keeps the BOM through an edit.
        return guess.encoding + ("_le" if sample.startswith(codecs.BOM_UTF16_LE) else "_be")
    return guess.encoding


def as_text(file: BinaryIO) -> TextIO | None:
    """Open the file as text, without a byte order mark and with line feeds as line endings. None if it is binary."""
    encoding = encoding_of(file)
    if encoding is None:
        return None
    text = io.TextIOWrapper(file, encoding, errors="replace")
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def numbered_lines(text: TextIO) -> Lines:
    """Yield each line with its number. A huge line comes as several pieces with the same number."""
    number = 1
    while piece := text.readline(MAX_PIECE):
        yield number, piece
        number += piece.endswith("\n")


def pdf_lines(file: BinaryIO) -> Lines:
    """Yield the numbered lines of a PDF's text layer, which is extracted only as far as it is read."""
    from pypdf import PdfReader

    if os.fstat(file.fileno()).st_size > MAX_PDF:
        raise ToolError(f"This PDF is over {MAX_PDF >> 20} MB, too large to read.")
    numbers = itertools.count(1)
    try:
        for index, pdf_page in enumerate(PdfReader(file).pages, 1):
            lines = _page_text(pdf_page).strip().splitlines() or ["[No text; it may be a scan.]"]
            yield from ((next(numbers), line + "\n") for line in [f"[Page {index}]", *lines])
    except Exception as error:  # A damaged file can raise nearly anything.
        raise ToolError(f"This PDF is damaged or encrypted: {error}") from None


def _page_text(page: "PageObject") -> str:
    """Extract the text of a page, unless its drawing commands would take too much memory or time."""

    def check_deadline(*_: object) -> None:
        seconds_left()

    too_complex = "[The page is too complex to read.]"
    contents = page.get_contents()
    if contents is not None and len(contents.get_data()) > MAX_PDF_PAGE:
        return too_complex
    try:
        return with_deadline(SCAN_TIME / 4, lambda: page.extract_text(visitor_operand_before=check_deadline))
    except DeadlineError:
        return too_complex


def paginate(lines: Lines, offset: int, limit: int, column: int, size: int, scrub: Callable[[str], str]) -> str:
    """Return the whole lines from `offset` that fit in `size` characters, with a footer that says how to read on.

    If the first line alone does not fit, return a part of it.
    """
    chars_left = max(size - _FOOTER_LENGTH, size // 2)
    deadline = time.monotonic() + SCAN_TIME
    shown: list[str] = []
    to_skip, number = column, 0
    for number, piece in lines:
        if number < offset:
            if time.monotonic() > deadline:
                raise ToolError(f"Line {offset:,} is too far into this file; only {number:,} could be reached.")
            continue
        if limit and number >= offset + limit:
            return _with_footer(shown, offset, number)
        piece = scrub(piece)
        if number == offset:
            piece, to_skip = piece[to_skip:], max(to_skip - len(piece), 0)
        if len(piece) > chars_left:
            if number > offset:
                return _with_footer(shown, offset, number)
            part = "".join(shown) + piece[:chars_left]
            return f"{part}\n[Line {number} goes on. Read on with offset={number}, column={column + len(part)}.]"
        shown.append(piece)
        chars_left -= len(piece)
    if number == 0:
        return "[The file is empty.]"
    if number < offset:
        raise ToolError(f"offset={offset} is past the end: the last line is {number}.")
    return "".join(shown)


def is_partial(page: str) -> bool:
    """Whether a page ends with the footer that says how to read on."""
    return page.endswith(".]") and "Read on with offset=" in page[-_FOOTER_LENGTH:]


def _with_footer(shown: list[str], first: int, next_line: int) -> str:
    return f"{''.join(shown)}[Lines {first} to {next_line - 1}. Read on with offset={next_line}.]"
