"""Tells from its two ends whether a file is half written. Scanners and file servers close a file and write on later."""

import os
import re
from collections.abc import Callable

_HEAD = 64
_TAIL = 66_000
"""A ZIP file's closing record may be followed by a comment of 64 kB."""
_NEVER_EMPTY = re.compile(
    r"(?i)\.(pdf|(doc|xls|ppt)[xmb]?|od[tsp]|rtf|epub|zip|eml|msg|jpe?g|png|gif|tiff?|webp|bmp|hei[cf]|csv|json|xml)$"
)
"""Any other empty file may be a signal, such as `export.done`."""
_PADDING = b"\0 \t\r\n"


def _ends_pdf(tail: bytes) -> bool:
    # A PDF that is saved in steps has several end marks.
    _, mark, rest = tail.rpartition(b"%%EOF")
    return bool(mark) and b" obj" not in rest


def _ends_jpeg(tail: bytes) -> bool:
    # The preview inside a photo has an end mark too. Samsung's phones add a trailer.
    return b"\xff\xd9" in tail[-64:] or tail.endswith(b"SEFT")


_IS_WHOLE: dict[bytes, Callable[[bytes], bool]] = {
    rb"\s*%PDF": _ends_pdf,
    rb"\xff\xd8\xff": _ends_jpeg,
    rb"PK\x03\x04": lambda tail: b"PK\x05\x06" in tail,
    rb"\x89PNG": lambda tail: b"IEND" in tail,
    rb"GIF8[79]a": lambda tail: tail.endswith(b";"),
    rb"\{\\rtf": lambda tail: tail.endswith(b"}"),
}
"""By the bytes that a format begins with: whether a file's last bytes, without padding, end it."""


def looks_unfinished(descriptor: int, name: str, size: int) -> bool:
    head = os.pread(descriptor, _HEAD, 0)
    if not head.strip(b"\0"):  # A copy over SMB sets the length first.
        return bool(_NEVER_EMPTY.search(name))
    if head.startswith((b"II*\0", b"MM\0*")):  # A TIFF file's directory is usually written last.
        return not 0 < int.from_bytes(head[4:8], "little" if head.startswith(b"II") else "big") < size
    if head.startswith(b"RIFF"):
        return int.from_bytes(head[4:8], "little") + 8 > size
    is_whole = next((test for start, test in _IS_WHOLE.items() if re.match(start, head)), None)
    return bool(is_whole and not is_whole(os.pread(descriptor, _TAIL, max(size - _TAIL, 0)).rstrip(_PADDING)))
