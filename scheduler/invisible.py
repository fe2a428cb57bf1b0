"""Spelling out characters that cannot be seen, while ordinary text in any script and emoji stay as they are."""

import json
import re
from collections.abc import Iterator
from typing import Any

# Controls other than tab and newline, Unicode's default-ignorable characters, blank glyphs, surrogates and private use.
_INVISIBLE = (
    r"\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    r"\u2060-\u206f\u2800\u3164\ud800-\uf8ff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffc\ufffe\uffff\U00013430-\U0001343f"
    r"\U0001bca0-\U0001bca3\U0001d159\U0001d173-\U0001d17a\U000e0000-\U0010ffff"
)
# These look like a plain space. The ideographic space does not, and is ordinary in its scripts.
_ODD_SPACES = r"\xa0\u1680\u2000-\u200a\u202f\u205f"
_EMOJI = (
    r"[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23ff\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
    r"\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
)
# The letters of the Arabic script and of the scripts of India, whose spelling uses joiners.
_JOINING = r"[\u0620-\u065f\u066e-\u06d3\u0750-\u077f\u0900-\u0dff]"
_FLAG_TAGS = "|".join("".join(chr(0xE0000 + ord(letter)) for letter in code) for code in ("gbeng", "gbsct", "gbwls"))
# The invisible characters that are part of something visible. Each alternative begins with the character itself.
_ORDINARY = re.compile(
    rf"(?<={_EMOJI})[\ufe0e\ufe0f]|(?<=[0-9#*])\ufe0f(?=\u20e3)|(?:(?<={_EMOJI})|(?<={_EMOJI}\ufe0f))\u200d(?={_EMOJI})"
    rf"|(?<={_JOINING})[\u200c\u200d](?={_JOINING})|(?<=\U0001f3f4)(?:{_FLAG_TAGS})\U000e007f"
)
_CANDIDATES = re.compile(f"[{_INVISIBLE}]+")
_CANDIDATES_AND_SPACES = re.compile(f"[{_INVISIBLE}{_ODD_SPACES}]+")
_TRAILING_BLANK = re.compile(r"[ \t]\n")
_MAX_INLINE = 60


def escape_controls(text: str) -> str:
    """Replace each character that is invisible, or that a terminal would act on, with its escape sequence in JSON."""
    return _CANDIDATES.sub(_spell, text.replace("\r\n", "\n"))


def reveal(text: str) -> str:
    """Like `escape_controls`, for text that the owner decides on: unusual spaces and line ends are spelled out too."""
    return _CANDIDATES_AND_SPACES.sub(_spell, text)


def _spell(found: re.Match[str]) -> str:
    kept, end = "", found.start()
    while end < found.end() and (ordinary := _ORDINARY.match(found.string, end)):
        kept, end = kept + ordinary[0], ordinary.end()
    units = found.string[end : found.end()].encode("utf-16-be", "surrogatepass").hex()
    return kept + "".join(f"\\u{units[at : at + 4]}" for at in range(0, len(units), 4))


def exact_json(value: Any, indent: int | None = None) -> str:
    return reveal(json.dumps(value, indent=indent, ensure_ascii=False))


def exact_text(value: Any, indent: int | None = None) -> str:
    """Return an argument so that no other value looks the same: plain text as it is, and all else as JSON."""
    if isinstance(value, str) and _is_plain(value):
        return value
    return exact_json(value, indent)


def exact_key(name: str) -> str:
    return name if re.fullmatch(r"[\w.-]+", name) and reveal(name) == name else exact_json(name)


def exact_call(tool: str, arguments: dict[str, Any]) -> str:
    """Return a call with each argument on its own line. As in YAML, a text of several lines is indented under `|`."""
    return "\n".join([tool, *_fields(arguments, "  ")])


def _fields(values: dict[str, Any] | list[Any], indent: str) -> Iterator[str]:
    labels = [f"{exact_key(name)}:" for name in values] if isinstance(values, dict) else ["-"] * len(values)
    for label, value in zip(labels, values.values() if isinstance(values, dict) else values, strict=True):
        text = exact_text(value)
        if "\n" in text:
            yield indent + label + (" |" if text.endswith("\n") else " |-")
            yield from (f"{indent}  {line}" for line in text.removesuffix("\n").split("\n"))
        elif isinstance(value, dict | list) and value and ("\\n" in text or len(text) > _MAX_INLINE):
            yield indent + label
            yield from _fields(value, indent + "  ")
        else:
            yield f"{indent}{label} {exact_json(value) if text.startswith('|') else text}"


def _is_plain(text: str) -> bool:
    # Text of several lines usually ends with a line break.
    body = text.removesuffix("\n") if "\n" in text[:-1] else text
    if not body or body != body.strip() or reveal(text) != text or _TRAILING_BLANK.search(text):
        return False
    try:
        json.loads(text)
    except ValueError:
        return True
    except RecursionError:
        pass
    return False
