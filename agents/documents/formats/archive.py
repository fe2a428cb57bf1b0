"""Lists the members of a ZIP archive, and unpacks a gzip file. Nothing is written to disk."""

import gzip
import io
import re
import zipfile
import zlib
from functools import partial
from typing import Any

from ..limits import MAX_BYTES, MAX_MEMBERS, MB
from ..types import DocumentError
from .base import Converted, Job, Part, encrypted
from .parts import listing, with_unique_names

_CLUTTER = re.compile(r"(^|/)(__MACOSX/|\.DS_Store$|Thumbs\.db$)")
_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800
_TOO_LARGE = f"It unpacks to over {MAX_BYTES // MB} MB, too large to read."


def convert(job: Job) -> Converted:
    if job.data.startswith(b"\x1f\x8b"):
        content = gzip.GzipFile(fileobj=io.BytesIO(job.data)).read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise DocumentError(_TOO_LARGE)
        parts = [Part("content", len(content), lambda: content)]
    else:
        archive = open_zip(job.data)
        members = [member for member in archive.infolist() if not (member.is_dir() or _CLUTTER.search(member.filename))]
        parts = with_unique_names(Part(_name(one), one.file_size, partial(unpack, archive, one)) for one in members)
    return Converted("zip", f"Files in this archive: {len(parts):,}\n{listing(parts)}", parts=parts)


def open_zip(data: bytes) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except zipfile.BadZipFile:
        raise DocumentError("This ZIP archive or office file is damaged or incomplete.") from None
    if len(archive.infolist()) > MAX_MEMBERS:
        raise DocumentError(f"This archive has {len(archive.infolist()):,} members; the limit is {MAX_MEMBERS:,}.")
    return archive


def unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.flag_bits & _ENCRYPTED:
        raise encrypted()
    if member.file_size > MAX_BYTES:
        raise DocumentError(_TOO_LARGE)
    try:
        with archive.open(member) as file:
            return file.read(member.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError, OSError) as error:
        raise DocumentError(f"It cannot be unpacked: {error}.") from None


def _name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if member.flag_bits & _NAME_IS_UTF8:
        return name
    try:  # macOS writes UTF-8 without saying so.
        return name.encode("cp437").decode()
    except UnicodeError:
        return name


def open_ole(data: bytes) -> Any:
    """Open the container of an older office file. The library's annotations are wrong, hence `Any`."""
    import olefile

    return olefile.OleFileIO(data)
