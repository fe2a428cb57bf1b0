"""Reads the text files of a home, in whichever encoding and with whichever line ends an editor saved them."""

import json
import os
import re

from .problems import error_at

MAX_FILE_SIZE = 2**20
_INDENT_AND_KEY = re.compile(r"^[ \xa0-]*(?:[\w.-]+[ \xa0]*[:=][ \xa0]*)?", re.MULTILINE)


def read_text(home: os.PathLike[str], file: str) -> str:
    """Return a file's text with Unix line ends and no byte order mark, or raise `ConfigurationError`."""
    path = os.path.join(home, file)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise error_at(file, None, "this is not a regular file")
        if os.path.getsize(path) > MAX_FILE_SIZE:
            raise error_at(file, None, "the file is larger than 1 MB")
        with open(path, "rb") as stream:
            content = stream.read()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise error_at(file, None, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise error_at(file, line, "this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise error_at(file, text.count("\n", 0, text.index("\0")) + 1, "this is not text; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def replace_no_break_spaces(text: str) -> str:
    """Replace no-break spaces in indentation and around keys. Text copied from a web page often has them."""
    return _INDENT_AND_KEY.sub(lambda match: match[0].replace("\xa0", " "), text) if "\xa0" in text else text
