"""What a notification is made of, before it is written in the format of any one service."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ...state.common.text import shorten
from ...state.queue.run_files import RunFile
from ..formatting import describe_file, save_command

MAX_TEXT = 12_000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Chat services act on these even in plain text.
_MENTION = r"@(?=(?:everyone|here|channel|all|room)\b)|(?<![\w/])@(?=\S)"
_HIDDEN_LINK = r"\](?=[(\[:])|<(?=[!@#]|users/|(?i:at|a|img)[\s>/]|\w++:[^\s|>]*+\|)"
_MENTIONS = re.compile(_MENTION)
_CHAT_MARKUP = re.compile(f"{_MENTION}|{_HIDDEN_LINK}")
# Where Markdown is read, so are tags, and an entity can spell any of the above.
_MARKDOWN_MARKUP = re.compile(rf"{_MENTION}|{_HIDDEN_LINK}|<(?=[a-zA-Z/?\\])|&(?=#?\w++;)|`(?=``)")


class Part(NamedTuple):
    """`markdown` is a model's result, `code` keeps its spaces, and a `link` is Wakeful's own. A `note` is faint."""

    kind: Literal["markdown", "text", "code", "link", "note"]
    text: str


class Notification(NamedTuple):
    id: str
    """The id is the same for every attempt, so that a receiver can detect repeats."""
    title: str
    """The line above the message in a chat."""
    subject: str
    """What stands for the message where only one line is seen, as in a mailbox. It may repeat the body's first line."""
    tone: str
    payload: dict[str, Any]
    content: Sequence[Part] = ()
    next_steps: Sequence[Part] = ()
    files: Sequence[RunFile] = ()

    def parts(self, limit: int = MAX_TEXT, left_out: Sequence[RunFile] = ()) -> list[Part]:
        """Return the message, with each part cut to `limit`. The files `left_out` are named as not attached."""
        run_id = self.payload.get("id")
        hint = f"; `wakeful show {run_id}` has them" if run_id else ""
        parts = [part._replace(text=shorten(without_controls(part.text), limit, hint)) for part in self.content]
        for label, is_left_out in (("Files", False), ("Files, not attached", True)):
            names = [describe_file(file.name, file.size) for file in self.files if (file in left_out) == is_left_out]
            parts += [Part("text", f"{label}: {', '.join(names)}")] if names else []
        if self.files and run_id:
            parts.append(Part("note", f"To get the files: {save_command(run_id)}"))
        return [*parts, *self.next_steps]


def without_controls(text: str) -> str:
    return _CONTROL.sub("", text)


def defuse(text: str, *, markdown: bool = False) -> str:
    """Put a zero-width space into whatever would alert people, hide where a link leads, or load an image."""
    return (_MARKDOWN_MARKUP if markdown else _CHAT_MARKUP).sub("\\g<0>\u200b", text)


def defuse_mentions(text: str) -> str:
    return _MENTIONS.sub("@\u200b", text)
