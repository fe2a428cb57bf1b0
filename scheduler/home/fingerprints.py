"""Tells whether files have changed, without reading them."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

MAX_DEPTH = 4
_GENERATED_FOLDERS = ("__pycache__", "node_modules")


class Fingerprint(NamedTuple):
    inode: int
    size: int
    ctime_ns: int


Fingerprints = dict[str, Fingerprint]
"""The fingerprint of each file, by its path."""


def fingerprint_files(path: Path | str, depth: int = MAX_DEPTH) -> Fingerprints:
    """Fingerprint one file, or all files under a folder except hidden ones. Symbolic links are followed."""
    try:
        info = os.stat(path)
        if not stat.S_ISDIR(info.st_mode):
            return {str(path): Fingerprint(info.st_ino, info.st_size, info.st_ctime_ns)}
        names = os.listdir(path) if depth else []
    except OSError:
        return {}
    fingerprints: Fingerprints = {}
    for name in names:
        if not name.startswith(".") and name not in _GENERATED_FOLDERS:
            fingerprints |= fingerprint_files(f"{path}/{name}", depth - 1)
    return fingerprints
