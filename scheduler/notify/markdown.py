"""Reads a model's Markdown. Its HTML is only text, its images are only named, and its links show their address."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode as Node

# An address ends before the punctuation of the sentence around it.
URL = re.compile(r"https?://(?:[^\s<>|`\"()\u200b]|\([^\s<>|`\"()]*\))+(?<![.,;:!?*_~'\]])")
_NUMBER = re.compile(r"[^\w\s]{0,2}\s?(?:[A-Z]{3}\s?)?\d[\d\s.,'\u2019]*(?:[^\w\s]{0,2}|[A-Z]{3})")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_BREAK_TAG = re.compile(r"(?i)<br ?/?>")
# This begins at the first backslash. A path whose backslashes are doubled is left to Markdown.
_WINDOWS_PATH = re.compile(r"(?:(?<=\b[A-Za-z]:)\\(?!\\)|(?<![\w:\\])\\\\(?=\w))(?:\\[*\]]|[^\s*`\]])*+")
_MAX_NESTING = 40


@cache
def _parser() -> MarkdownIt:
    # A line such as `[1]: https://…` would otherwise vanish as the definition of a link.
    parser = MarkdownIt("js-default", {"maxNesting": _MAX_NESTING}).disable("reference")
    parser.inline.ruler.before("escape", "windows_path", _windows_path)
    return parser


def _windows_path(state: StateInline, silent: bool) -> bool:
    """Take a Windows path as text, since its backslashes would pass for escapes."""
    if not (path := _WINDOWS_PATH.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += path[0]
    state.pos = path.end()
    return True


def parse(text: str) -> list[Node] | None:
    """Return the blocks, or None if the text nests so deeply that some of it would be lost."""
    tokens = _parser().parse(text)
    levels = (each.level for token in tokens for each in (token, *(token.children or ())))
    if max(levels, default=0) >= _MAX_NESTING - 1:
        return None
    for token in tokens:
        _keep_signs(token.children or [])
    return Node(list(_without_lossy_tables(tokens, text.split("\n")))).children


def _keep_signs(tokens: list[Token]) -> None:
    """Turn emphasis back into text where its signs are part of the words, as in `2*3*4` and `__init__.py`."""
    are_literal = []
    for before, token in pairwise([Token("text", "", 0), *tokens]):
        if token.tag not in ("em", "strong"):
            continue
        if token.nesting == 1:
            follows_word = before.type == "text" and before.content[-1:].isascii() and before.content[-1:].isalnum()
            are_literal.append(token.markup == "__" or (token.markup == "*" and follows_word))
        if are_literal[-1] if token.nesting == 1 else are_literal.pop():
            token.type, token.nesting, token.content = "text", 0, token.markup


def _without_lossy_tables(tokens: list[Token], lines: list[str]) -> Iterator[Token]:
    """A row's cells beyond those of the heading would be dropped, so a table that has any is shown as it was typed."""
    remaining = iter(tokens)
    for token in remaining:
        if token.type == "table_open" and token.map:
            rows = lines[slice(*token.map)]
            heading, *others = (len(_CELL_BORDER.findall(row.lstrip(" >").strip(" \t|"))) for row in rows)
            if max(others) > max(heading, others[0]):
                next(each for each in remaining if each.type == "table_close")
                token = Token("code_block", "code", 0, content="\n".join(rows))
        yield token


def inline(node: Node, marks: Mapping[str, tuple[str, str]], write: Callable[[str], str] = str) -> str:
    """Return a node's text, passed through `write`, with the `marks` around each kind of emphasis that has any."""
    if node.type in ("softbreak", "hardbreak"):
        return write("\n")
    if node.type == "text":  # A tag is the only way to break a line in a table's cell.
        return write(_BREAK_TAG.sub("\n", node.content))
    inner = "".join(inline(child, marks, write) for child in node.children) if node.children else write(node.content)
    if node.type == "image":
        return f"[image: {inner}]" if inner else "[image]"
    if node.type == "link" and node.markup != "autolink":
        address = str(node.attrs["href"])
        is_shown = "".join(child.content for child in node.children) in (address, address.removeprefix("mailto:"))
        return inner if is_shown or not address else f"{inner} ({write(address)})"
    before, after = marks.get(node.type, ("", ""))
    return f"{before}{inner}{after}"


def numbers(items: Node) -> list[int]:
    """Return the numbers of an ordered list as they were typed, unless they are all the same."""
    typed = [int(item.info) for item in items.children]
    return typed if len(set(typed)) > 1 else [typed[0] + index for index in range(len(typed))]


def cells(table: Node) -> list[list[Node]]:
    """Return the rows of a table, of which the first is its heading."""
    return [row.children for section in table.children for row in section.children]


def alignments(table: Node) -> list[str]:
    """Return `left`, `center` or `right` for each column. Unless the table says otherwise, numbers stand right."""
    found = []
    for head, *body in zip(*cells(table), strict=True):
        values = [text for cell in body if (text := inline(cell, {})).strip("-\u2013\u2014")]
        is_numeric = values and all(len(value) < 40 and _NUMBER.fullmatch(value) for value in values)
        found.append(str(head.attrs.get("style", "")).partition(":")[2] or ("right" if is_numeric else "left"))
    return found


def first_line(text: str) -> str:
    """Return the words of the first line, if the text begins with a heading or a paragraph."""
    blocks = parse(text[:2000])
    if not blocks or blocks[0].type not in ("heading", "paragraph"):
        return ""
    return inline(blocks[0], {}).partition("\n")[0].rstrip(" :")
