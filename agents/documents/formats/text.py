"""Turns bytes into text."""

import codecs
from typing import NamedTuple

from ..types import BinaryError, DocumentError
from .base import Converted, Job, quoted


class Decoded(NamedTuple):
    text: str
    encoding: str
    notes: list[str]


def convert(job: Job) -> Converted:
    decoded = decode(job, job.data, job.label.charset)
    return Converted("text", decoded.text, decoded.notes, encoding=decoded.encoding)


def decode(job: Job, data: bytes, declared: str) -> Decoded:
    import chardet

    encoding = (
        job.options.encoding or declared or chardet.detect(data, prefer_superset=True, max_bytes=len(data))["encoding"]
    )
    if not encoding:
        raise BinaryError(f"This is a binary file of {len(data):,} bytes, which cannot be read as text.")
    try:
        encoding = codecs.lookup(encoding).name.replace("-", "_")
        text = data.decode(encoding, "replace")
    except LookupError:
        raise DocumentError(f"{quoted(encoding)} is not an encoding.") from None
    if encoding in ("utf_16", "utf_32"):
        encoding += "_le" if data.startswith(codecs.BOM_UTF16_LE) else "_be"
    guessed = not (job.options.encoding or declared or encoding.startswith("utf"))
    notes = [f"The encoding was guessed to be {encoding}. If letters look wrong, pass another as `encoding`."]
    return Decoded(text.removeprefix("\ufeff"), encoding, notes if guessed else [])
