"""Converts a web page to Markdown."""

from html_to_markdown import ConversionOptions, PreprocessingOptions
from html_to_markdown import convert as to_markdown

from .base import Converted, Job
from .text import decode


def convert(job: Job) -> Converted:
    decoded = decode(job, job.data, job.label.charset)
    options = ConversionOptions(
        base_url=job.url or None,
        compact_tables=True,
        extract_metadata=False,
        sup_symbol="^",
        inline_data_media="alt_text_only",
        preprocessing=PreprocessingOptions(enabled=False),
        exclude_selectors=[] if job.options.whole else ["nav", "aside", "[role=navigation]"],
    )
    return Converted("html", to_markdown(decoded.text, options).content or "", decoded.notes)
