"""What every converter takes and gives, and the wording that their notes share."""

import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ..limits import MAX_NESTING, MAX_UNPACKED_BYTES, SOFT_SECONDS
from ..sniffing import Label, label_of
from ..types import BinaryError, DocumentError, Options, Picture

_MAX_NAMED = 20


@dataclass
class Allowance:
    """What one conversion may still spend, over all the files nested in it."""

    deadline: float = field(default_factory=lambda: time.monotonic() + SOFT_SECONDS)
    unpacked_bytes: int = MAX_UNPACKED_BYTES

    def is_spent(self) -> bool:
        return time.monotonic() > self.deadline or self.unpacked_bytes < 0


@dataclass(frozen=True)
class Job:
    data: bytes
    label: Label
    options: Options
    url: str = ""
    path: tuple[str, ...] = ()
    """The names of the parts that lead to this one."""
    allowance: Allowance = field(default_factory=Allowance)

    def argument(self, part: str = "", **others: str | bool) -> str:
        """Spell the arguments of `read_file` that get something in this file."""
        path = "/".join(filter(None, (*self.path, part)))
        arguments = ({"part": path} if path else {}) | others
        return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())

    def inner(self, part: "Part", options: Options) -> "Job":
        if len(self.path) >= MAX_NESTING:
            raise DocumentError(f"This file lies inside more than {MAX_NESTING} others, too deep to read.")
        data = part.load()
        self.allowance.unpacked_bytes -= len(data)
        label = label_of(part.name, part.media_type)
        return replace(self, data=data, label=label, options=options, url="", path=(*self.path, part.name))


@dataclass(frozen=True)
class Part:
    """A file inside another: an attachment, a member or an embedded picture."""

    name: str
    size: int
    load: Callable[[], bytes]
    media_type: str = ""
    decorative: bool = False
    """Whether it is likely to be a logo, which is shown only on request."""
    converter: "Callable[[Job], Converted] | None" = None
    """Converts a part that has no bytes of its own."""


@dataclass
class Converted:
    kind: str
    text: str
    notes: list[str] = field(default_factory=list)
    pages: int = 0
    encoding: str = ""
    pictures: list[Picture] = field(default_factory=list)
    has_pictures: bool = False
    """Whether there are pictures, or would be if the options allowed them."""
    parts: list[Part] = field(default_factory=list)
    is_the_part: bool = False
    """Whether the converter has picked the part that the options name, as it does for a sheet."""


def binary(data: bytes) -> BinaryError:
    return BinaryError(f"This is a binary file of {len(data):,} bytes, which cannot be read as text.")


def encrypted() -> DocumentError:
    return DocumentError("This file is encrypted, and needs a password to open.")


def quoted(name: str) -> str:
    return json.dumps(name[:200], ensure_ascii=False)


def listed(names: Sequence[str]) -> str:
    """Join names for a note, which has to stay short."""
    rest = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + rest


def ranges(numbers: Iterable[int], spell: Callable[[int], str] = str) -> str:
    """Spell rising numbers as "1-3, 7"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return listed([spell(first) if first == last else f"{spell(first)}-{spell(last)}" for first, last in runs])


def chosen_pages(pages: str, count: int) -> list[int]:
    """Return the numbers that an option such as "1,3-5" names. A range may run past the last page."""
    chosen: set[int] = set()
    for piece in pages.split(","):
        found = re.fullmatch(r"\s*(\d{1,9})\s*(?:(-)\s*(\d{1,9})?\s*)?", piece)
        first = int(found[1]) if found else 0
        last = int(found[3] or max(count, first)) if found and found[2] else first
        if not 1 <= first <= last:
            raise DocumentError(f'pages={quoted(pages)} is not valid. Write it like "3" or "2-5".')
        if first > count:
            raise DocumentError(f"There is no page {first}: the last page is {count}.")
        chosen.update(range(first, min(last, count) + 1))
    return sorted(chosen)


def no_such_part(wanted: str, names: Sequence[str]) -> DocumentError:
    known = f"Its parts are {listed([quoted(name) for name in names])}." if names else "It has no parts."
    return DocumentError(f"This file has no part {quoted(wanted)}. {known}")
