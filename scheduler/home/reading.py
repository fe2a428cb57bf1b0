"""The text of a file in the home."""

import json
import os

from .problems import refusal

LARGEST = 2**20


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
