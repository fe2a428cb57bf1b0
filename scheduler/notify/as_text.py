"""Writes a notification as plain text, or in the small part of Markdown that every chat service shows."""

import re
import textwrap
from collections.abc import Iterable

from rich.cells import cell_len

from . import markdown
from .markdown import URL, Node
from .parts import Part, defuse

_MARKS = {"strong": ("**", "**"), "em": ("*", "*"), "code_inline": ("`", "`")}
# Text that is struck out must not read as if it stood.
_STRUCK = {"s": ("~~", "~~")}
_CODE_OR_URL = re.compile(rf"`[^`]*`|({URL.pattern})")


def plain_text(parts: Iterable[Part]) -> str:
    """The result is not safe for a chat until it is defused."""
    return _Plain().write(parts)


def chat_markdown(parts: Iterable[Part]) -> str:
    return _Chat().write(parts)


class _Plain:
    table_width = 100
    """A wider table would wrap, so each of its rows is written as a paragraph."""

    def write(self, parts: Iterable[Part]) -> str:
        return "\n\n".join(filter(None, map(self._part, parts)))

    def text(self, text: str) -> str:
        return text

    def inline(self, node: Node) -> str:
        return markdown.inline(node, _STRUCK)

    def heading(self, text: str) -> str:
        return f"{text}\n{'-' * min(cell_len(text), self.table_width)}"

    def code(self, text: str) -> str:
        return text

    def link(self, url: str) -> str:
        return url

    def _part(self, part: Part) -> str:
        if part.kind == "markdown" and (blocks := markdown.parse(part.text)) is not None:
            return self._blocks(blocks)
        return {"code": self.code, "link": self.link}.get(part.kind, self.text)(part.text)

    def _blocks(self, nodes: list[Node], between: str = "\n\n") -> str:
        return between.join(map(self._block, nodes))

    def _block(self, node: Node) -> str:
        match node.type:
            case "heading":
                return self.heading(markdown.inline(node, _STRUCK))
            case "bullet_list" | "ordered_list":
                return "\n".join(map(self._item, node.children, _markers(node)))
            case "blockquote":
                return textwrap.indent(self._blocks(node.children), "> ", lambda _: True)
            case "fence" | "code_block":
                return self.code(node.content.rstrip("\n"))
            case "table":
                return self._table(node)
            case "hr":
                return "\u2014" * 10
        return self.inline(node)

    def _item(self, item: Node, marker: str) -> str:
        return marker + self._blocks(item.children, "\n").replace("\n", "\n" + " " * len(marker))

    def _table(self, table: Node) -> str:
        rows = [[markdown.inline(cell, _STRUCK).replace("\n", " / ") for cell in row] for row in markdown.cells(table)]
        head, *body = rows
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        if sum(widths) + 2 * len(widths) > self.table_width:
            labels = [f"{name[:80]}: " if name else "" for name in head]
            records = ("\n".join(label + cell for label, cell in zip(labels, row, strict=True) if cell) for row in body)
            return self.text("\n\n".join(records) or "\n".join(head))
        sides, rule = markdown.alignments(table), ["-" * width for width in widths]
        return self.code("\n".join("  ".join(map(_pad, row, widths, sides)).rstrip() for row in (head, rule, *body)))


class _Chat(_Plain):
    """No backslash escapes anything, because several services would show it."""

    table_width = 72

    def text(self, text: str) -> str:
        # Angle brackets keep a service from fetching the address, which may be an image, for a preview.
        return _CODE_OR_URL.sub(
            lambda found: self.link(found[1]) if found[1] else found[0], defuse(text, markdown=True)
        )

    def inline(self, node: Node) -> str:
        return self.text(markdown.inline(node, _MARKS | _STRUCK))

    def heading(self, text: str) -> str:
        return text and f"**{self.text(text)}**"

    def code(self, text: str) -> str:
        return f"```\n{defuse(text, markdown=True)}\n```"

    def link(self, url: str) -> str:
        return f"<{url}>"


def _markers(items: Node) -> list[str]:
    if items.type == "bullet_list":
        return ["- "] * len(items.children)
    return [f"{number}. " for number in markdown.numbers(items)]


def _pad(text: str, width: int, side: str) -> str:
    gap = " " * (width - cell_len(text))
    return gap + text if side == "right" else text + gap
