"""Converts workbooks to Markdown tables."""

import anydoc

from .base import Converted, Job


def convert(job: Job) -> Converted:
    return Converted("sheet", anydoc.to_markdown_bytes(job.data))
