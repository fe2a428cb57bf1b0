"""The text of a file in the home."""

import json
import os
import re

from .problems import refusal

LARGEST = 2**20
_LAYOUT = re.compile(r"^[ \xa0-]*(?:[\w.-]+[ \xa0]*[:=][ \xa0]*)?", re.MULTILINE)


def read_text(home: os.PathLike[str], file: str) -> str:
    """With plain line ends and no byte order mark."""
    path = os.path.join(home, file)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise refusal(file, None, "this is not a regular file")
        if os.path.getsize(path) > LARGEST:
            raise refusal(file, None, "the file is larger than 1 MB")
        with open(path, "rb") as stream:
            content = stream.read()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise refusal(file, None, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(file, line, "this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise refusal(file, text.count("\n", 0, text.index("\0")) + 1, "this is not text; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def plain_layout(text: str) -> str:
    """Text copied from a web page has no-break spaces in its indentation and around its keys."""
    return _LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), text) if "\xa0" in text else text
