"""Telling whether files have changed without reading them."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

DEEPEST = 4
_NOT_THE_OWNERS = ("__pycache__", "node_modules")


class Fingerprint(NamedTuple):
    inode: int
    size: int
    changed: int


Stamps = dict[str, Fingerprint]


def stamps(path: Path | str, depth: int = DEEPEST) -> Stamps:
    """Of a file, or of the files in a folder that are not hidden. Links are followed."""
    try:
        info = os.stat(path)
        if not stat.S_ISDIR(info.st_mode):
            return {str(path): Fingerprint(info.st_ino, info.st_size, info.st_ctime_ns)}
        names = os.listdir(path) if depth else []
    except OSError:
        return {}
    found: Stamps = {}
    for name in names:
        if not name.startswith(".") and name not in _NOT_THE_OWNERS:
            found |= stamps(f"{path}/{name}", depth - 1)
    return found
