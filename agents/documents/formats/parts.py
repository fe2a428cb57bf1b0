"""Names and lists the files inside a mail or an archive."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from .base import Part


def with_unique_names(parts: Iterable[Part]) -> list[Part]:
    """Give each part a name of one line that no other has."""
    named: dict[str, Part] = {}
    repeats: dict[str, int] = {}
    for part in parts:
        name = first = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]+", " ", part.name).strip(" /")[-200:] or "unnamed"
        while name in named:
            repeats[first] = repeats.get(first, 1) + 1
            suffix = PurePosixPath(first).suffix
            name = f"{first.removesuffix(suffix)} ({repeats[first]}){suffix}"
        named[name] = replace(part, name=name)
    return list(named.values())


def listing(parts: list[Part]) -> str:
    return "".join(f"- {part.name} ({part.size:,} bytes)\n" for part in parts)
