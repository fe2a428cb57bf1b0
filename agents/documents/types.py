"""What the reader takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from .lines import Lines, Text


class DocumentError(Exception):
    """The file cannot be read. The message is a sentence for the model, without the file's name."""


class BinaryError(DocumentError):
    """The file is neither text nor of a format that the reader knows."""


class Picture(NamedTuple):
    """A picture that is ready for a model: upright, scaled and without EXIF."""

    name: str
    media_type: str
    content: bytes


class Options(NamedTuple):
    encoding: str = ""
    """Overrides the guessed or declared encoding."""
    part: str = ""
    """An attachment, archive member, sheet or embedded picture. Nested parts are joined with "/"."""
    pages: str = ""
    """The pages of a PDF or frames of an image to read and show, such as "3" or "2-5"."""
    whole: bool = False
    """Whether to include a web page's menus, or a workbook's hidden rows, columns and sheets."""
    pictures: bool = True


@dataclass(frozen=True)
class Document:
    """A file as a model can read it. Threads may share it."""

    kind: str
    """One of text, html, pdf, image, word, slides, book, sheet, mail and zip."""
    body: Text = field(repr=False)
    pages: int = 0
    """The number of pages of a PDF."""
    notes: tuple[str, ...] = ()
    """What is not shown or was guessed, each with the argument of `read_file` that gets it."""
    encoding: str = ""
    """The codec of a text file. It names the byte order, so that a byte order mark survives an edit."""
    load_pictures: Callable[[], tuple[Picture, ...]] = field(default=tuple, repr=False)

    @property
    def pictures(self) -> tuple[Picture, ...]:
        """The photo itself, the first few scanned pages, or the pages that were asked for."""
        return self.load_pictures()

    def lines(self, start: int = 1) -> Lines:
        """Yield numbered lines, from `start` or a little before it. A huge line comes in pieces with one number."""
        try:
            yield from self.body.lines(start)
        except TimeoutError as error:
            raise DocumentError(str(error)) from None

    def text(self, limit: int) -> str:
        """Return the first `limit` characters."""
        return self.body.head(limit)
