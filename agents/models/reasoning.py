"""Separates reasoning that a server left in a reply's text from the answer. A text that quotes a tag stays whole."""

import re
from collections.abc import Callable
from itertools import islice

# Each pair holds the patterns that open and close reasoning in a family of models.
_TAGS = (
    (r"<(?:\w+:)?think(?:ing)?>", r"</(?:\w+:)?think(?:ing)?>"),
    (r"<thought>", r"</thought>"),
    (r"<reasoning>", r"</reasoning>"),
    (r"\[THINK\]", r"\[/THINK\]"),
    (r"◁think▷", r"◁/think▷"),
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|channel>thought", r"<channel\|>"),
    (
        r"(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>",
        r"(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>|assistantfinal",
    ),
)
_PAIRS = [(re.compile(opening), re.compile(closing)) for opening, closing in _TAGS]
_ANY_TAG = re.compile("|".join(pattern for pair in _TAGS for pattern in pair))
_SENTENCE_GOES_ON = re.compile(r" +[a-z(]|[.,;:!?)]|\s*\Z")
_QUOTES = ('""', "''", "“”", "‘’", "()")  # noqa: RUF001
_MAX_BLOCKS = _MAX_QUOTES = 20
_LONGEST_OPENING = 60


def split_reasoning(text: str) -> tuple[str, int]:
    """Return the reasoning that the text begins with, and the index at which the answer begins."""
    blocks, start = [], 0
    while len(blocks) < _MAX_BLOCKS and (found := _first_block(text[start:], may_be_open=not blocks)):
        blocks.append(found[0].strip())
        start = len(text) - len(text[start + found[1] :].lstrip())
    return "\n\n".join(filter(None, blocks)), start


def _first_block(text: str, *, may_be_open: bool) -> tuple[str, int] | None:
    if not _ANY_TAG.search(text):
        return None
    indent = len(text) - len(text.lstrip())
    for opening, closing in _PAIRS:
        if opened := opening.match(text, indent):
            if closed := _unquoted(closing, text) or (not _is_subject(opened) and closing.search(text)):
                return text[opened.end() : closed.start()], closed.end()
            return None if _is_subject(opened) else (text[opened.end() :], len(text))
    # Many chat templates write the opening tag themselves, so that the reply has only the closing one.
    for opening, closing in _PAIRS if may_be_open else ():
        if (closed := _unquoted(closing, text)) and not opening.search(text, 0, closed.start()):
            return text[: closed.start()], closed.end()
    return None


def _is_subject(tag: re.Match[str]) -> bool:
    """Whether a sentence begins with the tag, as in "<think> is a tag"."""
    return bool(re.match(r" [a-z]", tag.string[tag.end() : tag.end() + 2]))


def _unquoted(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """Return the first tag that is not in code, between quotation marks or a word of a sentence."""
    for tag in islice(pattern.finditer(text), _MAX_QUOTES):
        before, after = text[: tag.start()], text[tag.end() :]
        line = before.rpartition("\n")[2]
        in_code = (before.count("```") % 2 and "```" in after) or (line.count("`") % 2 and "`" in after)
        is_word = line.strip() and line.endswith(" ") and _SENTENCE_GOES_ON.match(after)
        if not (in_code or is_word or before[-1:] + after[:1] in _QUOTES):
            return tag
    return None


def without_reasoning(on_text: Callable[[str], None]) -> Callable[[str], None]:
    """Wrap a listener to a stream, so that it does not hear tagged reasoning at the start."""
    held: str | None = ""

    def hear(piece: str) -> None:
        nonlocal held
        if held is None:
            on_text(piece)
            return
        held += piece
        begun = held.lstrip()
        if closing := next((closing for opening, closing in _PAIRS if opening.match(begun)), None):
            if not (closed := closing.search(begun, max(len(begun) - len(piece) - _LONGEST_OPENING, 0))):
                return
            held = begun[closed.end() :].lstrip()
        elif not begun or (begun[0] in "<[◁" and " " not in begun and len(begun) < _LONGEST_OPENING):
            return
        answer, held = held, None
        if answer:
            on_text(answer)

    return hear
