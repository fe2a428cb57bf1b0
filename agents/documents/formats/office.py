"""Converts Word, PowerPoint, OpenDocument, RTF and EPUB files to Markdown."""

import anydoc

from .base import Converted, Job

_KINDS = {"ppt": "slides", "pptx": "slides", "odp": "slides", "epub": "book"}


def convert(job: Job) -> Converted:
    return Converted(_KINDS.get(anydoc.format_from_bytes(job.data) or "", "word"), anydoc.to_markdown_bytes(job.data))
