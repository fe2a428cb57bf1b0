"""Turns bytes into text."""

import codecs
import re
from typing import NamedTuple

from ..types import DocumentError
from .base import Converted, Job, binary, quoted

_MARKS = {
    codecs.BOM_UTF32_LE: "utf_32_le",
    codecs.BOM_UTF32_BE: "utf_32_be",
    codecs.BOM_UTF16_LE: "utf_16_le",
    codecs.BOM_UTF16_BE: "utf_16_be",
    codecs.BOM_UTF8: "utf_8",
}
# Only markup declares its own encoding. Other text may quote a declaration.
_DECLARATION = re.compile(rb"""(?is)\s*(?=<).*?<(?:\?xml[^>]*?encoding|meta\s[^>]*?charset)\s*=\s*["']?([\w-]+)""")
# A label often names a subset of the encoding that is really used.
_SUPERSETS = {"iso8859_1": "cp1252", "iso8859_9": "cp1254", "tis_620": "cp874"}
_SUPERSETS |= {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949", "big5": "big5hkscs"}
# These are all but extinct, and would win over the usual ones on a text whose only clue is a "€" or a "°".
_RARE = """cp720 cp737 cp856 cp860 cp861 cp862 cp863 cp864 cp865 cp1006 cp1125 hp-roman8 iso8859-3 iso8859-4 iso8859-10
iso8859-14 iso8859-16 koi8-t mac-greek mac-iceland mac-latin2 mac-turkish"""
_WESTERN_LEAD = 0.015
"""What is added to the confidence in Windows-1252, the commonest legacy encoding, so that it wins a near tie."""
_CONTROL = re.compile(rb"[\0-\x06\x0e-\x19]")
_TELLING_WORD = re.compile(rb"[A-Za-z]{0,30}[\x80-\xff][@-\xff]*")


class Decoded(NamedTuple):
    text: str
    encoding: str
    notes: list[str]


def convert(job: Job) -> Converted:
    decoded = decode(job, job.data, job.label.charset)
    return Converted("text", decoded.text, decoded.notes, encoding=decoded.encoding)


def decode(job: Job, data: bytes, charset: str) -> Decoded:
    """Decode by the first that applies: the option, a byte order mark, the label, UTF-8, a declaration, a guess."""
    encoding, notes = _codec(job.options.encoding), []
    if job.options.encoding and not encoding:
        raise DocumentError(f'{quoted(job.options.encoding)} is not an encoding. Name one like "cp1252" or "utf-16".')
    encoding = encoding or _stated(data, charset)
    if not encoding:
        encoding = _guess(data)
        if not encoding.startswith("utf"):
            argument = job.argument(encoding="cp1250" if encoding == "cp1252" else "cp1252")
            notes.append(f"The encoding was guessed to be {encoding}. If letters look wrong, try one like {argument}.")
    text = data.decode(encoding, "replace").removeprefix("\ufeff")
    if "\ufffd" in text and (invalid := text.count("\ufffd") - data.decode(encoding, "ignore").count("\ufffd")):
        notes.append(f"Bytes that are not valid {encoding} are shown as \ufffd ({invalid:,} in all).")
    return Decoded(text, encoding, notes)


def _stated(data: bytes, charset: str) -> str:
    if marked := next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), ""):
        return marked
    # Programs claim ASCII and UTF-8 without looking, so those claims have to prove themselves.
    if (labelled := _codec(charset)) not in ("", "ascii", "utf_8"):
        return _widened(labelled, data)
    if _is_mostly_utf8(data):
        return "utf_8"
    declared = _codec(found[1].decode()) if (found := _DECLARATION.match(data[:4096])) else ""
    return "" if declared.startswith(("utf", "ascii")) else _widened(declared, data)


def _codec(name: str) -> str:
    """Return Python's name for an encoding, or nothing if it knows none such."""
    try:
        name = re.sub(r"(?i)^x-|(?<=8859-8)-i$", "", name.strip()).lower().replace("windows-874", "cp874")
        b"a".decode(name, "replace")
    except (LookupError, ValueError):
        return ""
    return codecs.lookup(name).name.replace("-", "_").removesuffix("_sig")


def _widened(encoding: str, data: bytes) -> str:
    if encoding not in _SUPERSETS:
        return encoding
    return _SUPERSETS[encoding] if re.search("[\x80-\x9f\ufffd]", data.decode(encoding, "replace")) else encoding


def _is_mostly_utf8(data: bytes) -> bool:
    """Whether the data is UTF-8 but for stray bytes, which would make any guess garble all the rest."""
    if b"\0" in data or b"\x1b$" in data:
        return False
    valid = data.decode(errors="ignore")
    return len(valid) - len(valid.encode("ascii", "ignore")) >= len(data) - len(valid.encode())


def _guess(data: bytes) -> str:
    import chardet

    # The detector gets only the words that tell encodings apart. In a table, the ASCII around them drowns them out.
    is_narrow_text = not (data.isascii() or _CONTROL.search(data))
    sample = b" ".join(dict.fromkeys(_TELLING_WORD.findall(data))) if is_narrow_text else data
    if sample.startswith(tuple(_MARKS)):  # These are stray bytes from within the text, and no byte order mark.
        sample = b" " + sample
    guesses = chardet.detect_all(sample, ignore_threshold=True, prefer_superset=True, exclude_encodings=_RARE.split())
    best = max(guesses, key=lambda guess: guess["confidence"] + _WESTERN_LEAD * (guess["encoding"] == "Windows-1252"))
    if not best["encoding"]:
        raise binary(data)
    return _codec(best["encoding"])
