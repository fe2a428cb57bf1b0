"""Writes a notification as HTML. Mail clients drop style sheets, so each element carries its own style."""

from collections.abc import Iterable
from html import escape

from . import markdown
from .markdown import URL, Node
from .parts import Part

# Text and background take the client's colours, so that its dark mode works.
_MONO = "font-family:Menlo,Consolas,monospace;font-size:13px"
_STYLES = {
    "div": "font-family:-apple-system,Segoe UI,Helvetica,Arial,sans-serif;font-size:15px;line-height:1.45",
    "h1": "font-size:22px;margin:16px 0 8px",
    "h2": "font-size:19px;margin:16px 0 8px",
    **dict.fromkeys(("h3", "h4", "h5", "h6"), "font-size:16px;margin:16px 0 8px"),
    "pre": f"{_MONO};white-space:pre-wrap;overflow-wrap:anywhere;border:1px solid #bbb;padding:10px",
    "blockquote": "margin:12px 0;padding-left:12px;border-left:3px solid #bbb",
}
_TABLE = '<table border="1" cellpadding="6" cellspacing="0" style="border-collapse:collapse;border:1px solid #bbb">'
_MARKS = {
    "strong": ("<b>", "</b>"),
    "em": ("<i>", "</i>"),
    "s": ("<s>", "</s>"),
    "code_inline": (f'<code style="{_MONO}">', "</code>"),
}


def html(parts: Iterable[Part]) -> str:
    return _element("div", "\n".join(map(_part, parts)))


def _part(part: Part) -> str:
    if part.kind == "markdown" and (blocks := markdown.parse(part.text)) is not None:
        return _blocks(blocks)
    if part.kind == "code":
        return _element("pre", escape(part.text, quote=False))
    if part.kind == "note":
        return f'<p style="color:#777;font-size:13px">{_text(part.text)}</p>'
    return _element("p", _link(part.text) if part.kind == "link" else _text(part.text))


def _blocks(nodes: list[Node]) -> str:
    return "\n".join(map(_block, nodes))


def _block(node: Node) -> str:
    match node.type:
        case "fence" | "code_block":
            return _element("pre", escape(node.content.rstrip("\n"), quote=False))
        case "table":
            return _table(node)
        case "hr":
            return "<hr>"
        case "ordered_list":
            items = zip(markdown.numbers(node), node.children, strict=True)
            return _element("ol", "\n".join(f'<li value="{n}">{_blocks(item.children)}</li>' for n, item in items))
        case "bullet_list" | "list_item" | "blockquote":
            return _element(node.tag, _blocks(node.children))
    # The paragraphs of a tight list are hidden: they have no element of their own.
    return _inline(node) if node.hidden else _element(node.tag, _inline(node))


def _table(table: Node) -> str:
    def cell(node: Node, side: str) -> str:
        # A date, an amount or an id reads badly across two lines.
        unbroken = " nowrap" if node.tag == "td" and len(markdown.inline(node, {})) <= 16 else ""
        return f'<{node.tag} align="{side}" valign="top"{unbroken}>{_inline(node)}</{node.tag}>'

    sides = markdown.alignments(table)
    rows = (f"<tr>{''.join(map(cell, row, sides))}</tr>" for row in markdown.cells(table))
    return "\n".join([_TABLE, *rows, "</table>"])


def _inline(node: Node) -> str:
    return markdown.inline(node, _MARKS, _text)


def _text(text: str) -> str:
    """Escape the text, and make each address in it a link that shows where it leads."""
    pieces, end = [], 0
    for found in URL.finditer(text):
        pieces += [escape(text[end : found.start()], quote=False), _link(found[0])]
        end = found.end()
    return "".join([*pieces, escape(text[end:], quote=False)]).replace("\n", "<br>\n")


def _link(url: str) -> str:
    return f'<a href="{escape(url)}" style="overflow-wrap:anywhere">{escape(url)}</a>'


def _element(tag: str, inner: str) -> str:
    style = f' style="{_STYLES[tag]}"' if tag in _STYLES else ""
    # Each block of a model's text runs in its own direction, as Arabic and Hebrew need.
    direction = ' dir="auto"' if tag not in ("div", "pre", "li") else ""
    return f"<{tag}{style}{direction}>{inner}</{tag}>"
