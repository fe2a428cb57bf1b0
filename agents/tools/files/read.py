"""A page of any file for `read_file`, and the form of that tool for agents that may not read the workspace."""

import os
from functools import cache
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

from pydantic import Field

from ....state.common.blocking import in_thread
from ....state.common.text import encode, shorten
from ...documents.reader import read_document
from ...documents.types import Document, DocumentError, Options
from ..base import Context, Harness, Tool, ToolError
from ..python.functions import as_tool
from ..reading import MAX_TEXT, TIMEOUT, attach_pictures, notes_of, scrubber_for
from .text import is_partial, paginate

Position = Annotated[int, Field(ge=0)]

SOURCE_TYPE = "text/plain"
_HAS_SOURCE = {"html": "HTML", "mail": "source"}
_WEB_PAGES = (".html", ".htm", ".xhtml")
_CODE = (".css", ".scss", ".js", ".jsx", ".ts", ".tsx")


class View(NamedTuple):
    """What a call of `read_file` asks to see."""

    offset: int
    limit: int
    column: int
    options: Options
    source: bool | None

    def repeated_arguments(self) -> str:
        """Return the arguments that the call for the next page needs again, each after a comma."""
        options = self.options
        given = {"encoding": options.encoding, "part": options.part, "pages": options.pages, "whole": options.whole}
        given = {name: value for name, value in given.items() if value}
        given |= {} if self.source is None else {"source": self.source}
        return "".join(f", {name}={encode(value)}" for name, value in given.items())


class Page(NamedTuple):
    text: str
    is_whole: bool
    """Whether the page holds exactly what the file does."""


def open_document(file: BinaryIO, name: str, media_type: str, options: Options, *, source: bool) -> Document:
    """Read the file as a document. For its `source`, nothing that is text gets converted."""
    return read_document(file, name, media_type=SOURCE_TYPE if source else media_type, options=options)


def read_page(
    file: BinaryIO, name: str, view: View, harness: Harness, *, media_type: str = "", is_code: bool = False
) -> Page:
    """Return one page. The first has the document's notes and pictures."""
    is_first = view.offset <= 1 and not view.column
    source = (is_code and not view.options.part) if view.source is None else view.source
    document = open_document(file, name, media_type, view.options, source=source)
    scrub = scrubber_for(document, harness.scrub)
    heading = notes_of(document) if is_first else []
    if is_first and view.options.pages and "[secret " in scrub(document.text(MAX_TEXT)):
        heading.append("[These pages are not shown as pictures, because a secret stands on them.]")
    elif is_first:
        heading += attach_pictures(document, harness)
    if is_first and document.kind in _HAS_SOURCE and not view.options.part and not name.lower().endswith(".msg"):
        heading.append(f"[This is its text. source=true gives its {_HAS_SOURCE[document.kind]}, to edit it.]")
    head = shorten(harness.scrub("".join(f"{line}\n" for line in heading)), harness.page_size // 2)
    offset, size, again = max(view.offset, 1), harness.page_size - len(head), view.repeated_arguments()
    text = paginate(document.lines(offset), offset, view.limit, view.column, size, scrub, again)
    is_exact = document.kind == "text" and not (view.options.part or "[secret " in text)
    # A guessed or named encoding may be wrong, and so may what was read in it.
    is_exact = is_exact and document.encoding.startswith("utf") and not view.options.encoding
    return Page(head + text, is_first and is_exact and not is_partial(text))


class Projects:
    """Tells the HTML that someone works on from a saved page. It remembers each folder, so it serves one call."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._folders: dict[Path, bool] = {}

    def has_page(self, resolved: Path) -> bool:
        """Whether the file is HTML that lies in a repository, or beside style sheets or scripts."""
        if resolved.suffix.lower() not in _WEB_PAGES:
            return False
        if (folder := resolved.parent) not in self._folders:
            outer = (parent for parent in resolved.parents if parent.is_relative_to(self._workspace))
            self._folders[folder] = any(os.path.lexists(parent / ".git") for parent in outer) or any(
                entry.suffix in _CODE or entry.name in ("css", "js") for entry in folder.glob("*")
            )
        return self._folders[folder]


async def read_stored(harness: Harness, path: str, view: View) -> str:
    """Return a page of what a `result:` path names."""
    stored = await harness.stored_result(path)
    if stored is None:
        raise ToolError(f"There is no stored {path}. Use the path exactly as it was given to you.")
    try:
        with stored.file:
            page = await in_thread(read_page, stored.file, stored.name, view, harness, media_type=stored.media_type)
    except DocumentError as error:
        raise ToolError(f"{path} cannot be read. {error}") from None
    return page.text


@cache
def result_reader() -> Tool:
    """Return a `read_file` that takes only `result:` paths."""

    async def read_file(
        ctx: Context,
        path: str,
        offset: Position = 1,
        limit: Position = 0,
        column: Position = 0,
        encoding: str = "",
        part: str = "",
        pages: str = "",
        whole: bool = False,
        source: bool | None = None,
    ) -> str:
        """Read a `result:` path that you were given. offset: first line; limit: lines (0: a page)."""
        if not path.startswith("result:"):
            raise ToolError("You can read only `result:` paths that you were given, and no other files.")
        view = View(offset, limit, column, Options(encoding, part, pages, whole), source)
        return await read_stored(ctx.harness, path, view)

    return as_tool(read_file, effect="read", timeout=TIMEOUT)
