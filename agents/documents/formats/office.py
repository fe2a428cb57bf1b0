"""Converts Word, PowerPoint, OpenDocument, RTF and EPUB files to Markdown, and adds what the library leaves out."""

import re
import struct
from collections.abc import Iterator

import anydoc

from ..types import DocumentError
from .archive import open_ole
from .base import Converted, Job, Part, encrypted, ranges
from .package import Package, attribute, tag_of, text_of

_KINDS = {"ppt": "slides", "pptx": "slides", "odp": "slides", "epub": "book"}
_RUN = re.compile(rb"(?s)<w:r[ >](?:(?!<w:r[ >]).)*?</w:r>")
_HIDDEN = re.compile(rb'<w:vanish\s*(?:w:val="(?:1|true|on)"\s*)?/>')
_RUN_TEXT = re.compile(rb"(<w:t(?: [^>]*)?>)([^<]+)")
_ANNOTATION = re.compile(rb"(?s)<office:annotation[ >].*?</office:annotation>")
_WORD_BODY = "word/document.xml"


def convert(job: Job) -> Converted:
    found = anydoc.format_from_bytes(job.data) or "rtf"
    result = Converted(_KINDS.get(found, "word"), "")
    if job.data.startswith(b"PK"):
        package = Package(job.data)
        result.parts = package.embedded()
        result.notes += _mend_word(job, package) + _hidden_slides(package)
        if b"<office:annotation" in (content := package.read("content.xml")):  # It would run into the text around it.
            package.change("content.xml", _ANNOTATION.sub(b"", content))
        texts = [markdown(package.data(), found), *dict.fromkeys(_margins(package)), *comments(package)]
    else:
        data = job.data[job.data.index(b"{") :] if found == "rtf" else job.data
        texts = [markdown(data, found)]
        result.parts = [
            Part(f"image{asset.id + 1}.{asset.media_type.rpartition('/')[2]}", len(asset.data), asset.data.__bytes__)
            for asset in anydoc.to_document(data, found).assets
        ]
        if _has_old_margins(data, found):
            result.notes.append("Headers, footers and comments are not read from this old format, but are from DOCX.")
    result.text = "\n".join(texts).strip("\n") + "\n"
    return result


def markdown(data: bytes, found: anydoc.Format) -> str:
    try:
        return anydoc.to_markdown_bytes(data, found)
    except anydoc.EncryptedError:
        raise encrypted() from None
    except anydoc.ResourceLimitError as error:
        raise DocumentError(f"This file is too large or too deeply nested to read ({error.limit}).") from None


def comments(package: Package) -> Iterator[str]:
    """Yield the comments of a Word, PowerPoint or OpenDocument file."""
    for name in package.matching(r"word/comments\.xml|ppt/comments/[^/]+\.xml"):
        for comment in package.elements(name, "comment", "cm"):
            author = attribute(comment, "author")
            yield f"[Comment{f' by {author}' if author else ''}: {text_of(comment)}]"
    if b":annotation" in package.read("content.xml"):
        yield from (f"[Comment: {text_of(comment)}]" for comment in package.elements("content.xml", "annotation"))


def _margins(package: Package) -> Iterator[str]:
    for name in package.matching(r"word/(header|footer)\d*\.xml|styles\.xml"):
        for margin in package.elements(name, "hdr", "ftr", "header", "footer", "header-first", "footer-first"):
            if text := text_of(margin):
                yield f"[{'Header' if tag_of(margin).startswith('h') else 'Footer'}: {text}]"


def _mend_word(job: Job, package: Package) -> list[str]:
    """Mark raised text and take out hidden text, both of which would pass for ordinary text. Return notes."""
    body, notes = package.read(_WORD_BODY), []
    hidden: list[bytes] = []

    def mend(run: re.Match[bytes]) -> bytes:
        if _HIDDEN.search(run[0]) and _RUN_TEXT.search(run[0]):
            hidden.append(run[0])
            return _RUN_TEXT.sub(rb"\1(hidden: \2)", run[0]) if job.options.whole else b""
        return _RUN_TEXT.sub(rb"\1^\2^", run[0]) if b'"superscript"' in run[0] else run[0]

    if b"<w:vanish" in body or b'"superscript"' in body:
        package.change(_WORD_BODY, _RUN.sub(mend, body))
    if hidden and not job.options.whole:
        notes.append(f"Hidden text is left out. Read it with {job.argument(whole=True)}.")
    if b"<w:del " in body or b"<w:ins " in body or b"<text:changed-region" in package.read("content.xml"):
        notes.append("The document has tracked changes, which are shown as if they were accepted.")
    return notes


def _hidden_slides(package: Package) -> list[str]:
    files = package.relations("ppt/presentation.xml")
    slides = [files.get(attribute(slide, "id"), "") for slide in package.elements("ppt/presentation.xml", "sldId")]
    is_hidden = re.compile(rb'<p:sld [^>]*\bshow="(0|false)"').search
    hidden = [number for number, slide in enumerate(slides, 1) if is_hidden(package.read(slide))]
    return [f"These slides are hidden in the presentation, but included here: {ranges(hidden)}."] if hidden else []


def _has_old_margins(data: bytes, found: str) -> bool:
    """Whether a DOC or RTF file has headers, footers or comments."""
    if found != "doc":
        return found == "rtf" and bool(re.search(rb"\{\\(header[lrf]?|footer[lrf]?|\*\\annotation)\b", data))
    # The file's header counts the characters of each. A few characters are only paragraph marks.
    margins, remarks = struct.unpack_from("<I4xI", open_ole(data).openstream("WordDocument").read(96), 0x54)
    return margins > 16 or remarks > 0
