"""Keeps a copy of a file that a tool replaces although the run has not seen what it holds.

A copy is on disk before the file is replaced, at `state/replaced/CALL/DIGEST-NAME` in the home. CALL is the call's
idempotency key, so an attempt after a crash finds the copy that the first attempt made.
"""

import hashlib
import io
import os
import re
import shutil
from collections import OrderedDict
from pathlib import Path
from typing import BinaryIO

from ....state.common.blocking import in_thread
from ...documents.encodings import as_text
from ..base import Context, ToolError
from .access import open_file, replace_file

FOLDER = "state/replaced"
RESULT_PREFIX = "result:replaced/"
MAX_KEPT = 32 * 1024 * 1024
MAX_IN_JOURNAL = 200_000
MAX_REMEMBERED = 10_000
_COPY = re.compile(r"\w[\w.-]*/\w[\w.-]*")

Version = tuple[int, int, int, int]


def version_of(status: os.stat_result) -> Version:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class SeenFiles:
    """The version of each file whose whole content a run has read or written. Forgetting one only costs a copy."""

    def __init__(self) -> None:
        self._versions: OrderedDict[tuple[str, Path], Version] = OrderedDict()

    def get(self, context: Context, resolved: Path) -> Version | None:
        return self._versions.get((_run_id(context.idempotency_key), resolved))

    def add(self, context: Context, resolved: Path, version: Version) -> None:
        self._versions[_run_id(context.idempotency_key), resolved] = version
        if len(self._versions) > MAX_REMEMBERED:
            self._versions.popitem(last=False)


async def replace_and_keep(
    context: Context, home: Path, resolved: Path, content: bytes, seen: Version | None
) -> tuple[Version, str]:
    """Replace a file, and keep its old content unless that is the version `seen`.

    Return the new version, and what the model must be told.
    """
    folder = home / FOLDER / context.idempotency_key

    def replace() -> tuple[Version, list[tuple[str, int, str]]]:
        _keep(resolved, content, seen, folder)
        replace_file(resolved, content)
        copies = sorted(folder.glob("[!.]*")) if folder.exists() else []
        return version_of(resolved.lstat()), [(copy.name, copy.stat().st_size, _text_of(copy)) for copy in copies]

    version, copies = await in_thread(replace)
    notice = ""
    for name, size, text in copies:
        place = f"{folder.name}/{name}"
        notice += (
            f"\nThis overwrote {size:,} bytes that you may not have seen. If they are still needed, put them back: "
            f'read_file(path="{RESULT_PREFIX}{place}") has the old content, and the owner has it in {FOLDER}/{place}.'
        )
        if text:
            context.harness.add_to_record(f"\n\nThe old content:\n{text}")
    return version, notice


def open_copy(home: Path, path: str) -> BinaryIO:
    """Open the copy that a `result:replaced/…` path names."""
    if not _COPY.fullmatch(place := path.removeprefix(RESULT_PREFIX).strip()):
        raise FileNotFoundError(path)
    return open(home / FOLDER / place, "rb")


def runs_with_copies(home: Path) -> set[str]:
    return {_run_id(folder.name) for folder in (home / FOLDER).glob("*-*")}


def delete_copies(home: Path, run_ids: set[str]) -> None:
    for folder in (home / FOLDER).glob("*-*"):
        if _run_id(folder.name) in run_ids:
            shutil.rmtree(folder, ignore_errors=True)


def _run_id(idempotency_key: str) -> str:
    return idempotency_key.partition("-")[0]


def _keep(resolved: Path, content: bytes, seen: Version | None, folder: Path) -> None:
    try:
        file = open_file(resolved)
    except FileNotFoundError:
        return
    with file:
        status = os.fstat(file.fileno())
        if version_of(status) == seen:
            return
        old = file.read(MAX_KEPT + 1)
    if content.startswith(old):  # Nothing is lost.
        return
    if len(old) > MAX_KEPT:
        raise ToolError(
            f"{resolved.name} was not replaced: it holds {status.st_size:,} bytes that you have not seen, and no copy "
            f"is kept of more than {MAX_KEPT >> 20} MB. Move it away with move_file first, or choose another name."
        )
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    name = re.sub(r"[^A-Za-z0-9._-]", "_", resolved.name)[-100:]
    replace_file(folder.resolve() / f"{hashlib.sha256(old).hexdigest()[:12]}-{name}", old)


def _text_of(copy: Path) -> str:
    """Return the text of a copy that is small enough to be shown with the run."""
    text = as_text(io.BytesIO(copy.read_bytes())) if copy.stat().st_size <= MAX_IN_JOURNAL else None
    return text.read() if text else ""
