"""Converts a web page to Markdown as its reader sees it, with the article first."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import urljoin

from html_to_markdown import ConversionOptions, PreprocessingOptions
from html_to_markdown import convert as to_markdown
from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from ..limits import MAX_HTML_BYTES, MB
from ..types import DocumentError
from .base import Converted, Job
from .text import decode

_MENUS = "nav, [role=navigation], [role=menubar]"
_PAGING = re.compile(r"(?i)\b(next|older|pagination|pager)\b")
_HIDING = re.compile(r"(?i)(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)")
_SHOWING = re.compile(r"(?i)(?<![\w-])(display\s*:\s*(?!none)\w|visibility\s*:\s*visible)")
_NESTING_TAG = re.compile(
    r"(?i)<(/?)(?!(?:a|br|d[dt]|hr|img|input|li|option|p|t[dhr]|wbr)\b)([a-z][\w-]*+)[^<>]*+(?<!/)>"
)
_MAX_DEPTH = 1100
_MANY_LINKS = 25
_MAX_RULES = 2000
_MAX_DESCENT = 40


def convert(job: Job) -> Converted:
    if len(job.data) > MAX_HTML_BYTES:
        raise DocumentError(f"This web page is over {MAX_HTML_BYTES // MB} MB, too large to read.")
    decoded = decode(job, job.data, job.label.charset)
    page, notes = LexborHTMLParser(_within_depth(decoded.text)), decoded.notes
    title = " ".join(node.text().split()) if (node := page.css_first("head title")) else ""
    if (body := page.body) is None:  # The page is a set of frames.
        frames = [f"[Frame: {urljoin(job.url, frame.attributes.get('src') or '')}]" for frame in page.css("frame")]
        return Converted("html", "\n".join([title, *frames]) + "\n", notes)
    base, has_scripts = _base(page, job.url), page.css_first("script") is not None
    styles = [style.text() for style in page.css("style") if "print" not in (style.attributes.get("media") or "")]
    page.strip_tags(["script", "style", "template", "svg"])
    hidden = _hidden(body, styles)
    if job.options.whole:
        _reveal(hidden)
    else:
        menus = [menu for menu in body.css(_MENUS) if not _is_worth_keeping(menu)]
        left_out = [name for name, nodes in (("menus", menus), ("hidden text", hidden)) if any(map(_length, nodes))]
        for node in hidden + menus:
            node.decompose(recursive=False)
        if left_out:
            notes.append(
                f"This page is shown without its {' and '.join(left_out)}. {job.argument(whole=True)} has all."
            )
        _put_article_first(body)
    _trim(body)
    result = to_markdown(body.html or "", _options(base))
    text = (result.content or "").strip()
    if any("depth" in warning.message.lower() for warning in result.warnings):
        text = body.text(separator=" ", strip=True)
        notes.append("The page is nested too deeply to keep its layout.")
    if has_scripts and len(text) < 200 and len(job.data) > 5 * len(text) + 200:
        notes.append("The page has little text. It may need JavaScript, which is not run.")
    return Converted("html", (text if title in text[:2000] else f"{title}\n\n{text}") + "\n", notes)


def _within_depth(html: str) -> str:
    """Leave out the tags that open too deep inside their like. The parser's time grows with the square of the depth."""
    depths: Counter[str] = Counter()

    def limited(tag: re.Match[str]) -> str:
        name = tag[2].lower()
        depths[name] = max(depths[name] + (-1 if tag[1] else 1), 0)
        return " " if depths[name] > _MAX_DEPTH and name not in ("script", "style") else tag[0]

    return _NESTING_TAG.sub(limited, html) if html.count("<") > 10 * _MAX_DEPTH else html


def _options(base: str) -> ConversionOptions:
    return ConversionOptions(
        base_url=base or None,
        compact_tables=True,
        extract_metadata=False,
        sup_symbol="^",
        inline_data_media="alt_text_only",
        preprocessing=PreprocessingOptions(enabled=False),  # It would delete forms and headers, with their prices.
    )


def _base(page: LexborHTMLParser, url: str) -> str:
    with contextlib.suppress(ValueError):
        url = urljoin(url, node.attributes.get("href") or "") if (node := page.css_first("base[href]")) else url
    return url if "://" in url else ""


def _length(node: LexborNode) -> int:
    return len(node.text(strip=True))


def _link_length(node: LexborNode) -> int:
    return sum(map(_length, node.css("a[href]")))


def _hidden(body: LexborNode, styles: list[str]) -> list[LexborNode]:
    """Return the elements that an attribute or the page's own style sheets hide, and that nothing shows again."""
    rules = [rule for style in styles for rule in _rules(style)][:_MAX_RULES]
    hidden = {node.mem_id: node for node in body.css("[hidden], dialog:not([open])")}
    for selector, declarations, conditional in rules:
        if not conditional and _HIDING.search(declarations):
            hidden |= {node.mem_id: node for node in _select(body, selector)}
    for selector, declarations, _ in rules if hidden else ():
        # A rule for a bare tag is weaker than the one that hides.
        if _SHOWING.search(declarations) and (specific := [s for s in selector.split(",") if re.search(r"[.#\[]", s)]):
            for node in _select(body, ",".join(specific)):
                if "hidden" not in node.attributes:
                    hidden.pop(node.mem_id, None)
    for node in body.css("[style]"):
        if _HIDING.search(style := node.attributes.get("style") or ""):
            hidden[node.mem_id] = node
        elif _SHOWING.search(style):
            hidden.pop(node.mem_id, None)
    # Some pages hide all that they have until a script has run.
    total = _length(body)
    is_everything = {key for key, node in hidden.items() if node.tag == "body" or 500 < _length(node) > 0.9 * total}
    for key in is_everything:
        _unhide(hidden.pop(key))
    return list(hidden.values())


def _rules(sheet: str) -> Iterator[tuple[str, str, bool]]:
    """Yield the selector and declarations of each rule about visibility, and whether it lies inside another rule."""
    around: list[str] = []
    for text, brace in re.findall(r"([^{}]*+)([{}]|$)", re.sub(r"(?s)/\*.*?(\*/|$)", "", sheet)):
        if brace == "{":
            around.append(text.rpartition(";")[2].strip())
        elif around:
            selector = around.pop()
            if ("display" in text or "visibility" in text) and not any("print" in outer for outer in around):
                yield selector, text, bool(around)


def _select(body: LexborNode, selector: str) -> list[LexborNode]:
    try:
        return body.css(selector) if selector and "::" not in selector else []
    except SelectolaxError:
        return []


def _unhide(node: LexborNode) -> None:
    for attribute in {"hidden", "style"} & set(node.attributes):
        del node.attrs[attribute]


def _reveal(hidden: list[LexborNode]) -> None:
    for node in hidden:
        _unhide(node)
        texts = [text for text in node.traverse(include_text=True) if text.is_text_node and _length(text)]
        if texts:
            texts[0].insert_before("(hidden: ")
            texts[-1].insert_after(")")


def _is_worth_keeping(menu: LexborNode) -> bool:
    """Whether a menu leads to the next page of a list, or holds more than links, as when its end tag is missing."""
    if _length(menu) - _link_length(menu) > 300 or menu.css_first("main, article"):
        return True
    return len(menu.css("a")) < _MANY_LINKS and bool(_PAGING.search(menu.html or ""))


def _put_article_first(body: LexborNode) -> None:
    """Move side bars and long lists of links from before the page's prose to the end. Nothing is removed."""
    before: list[LexborNode] = []
    node = body
    for _ in range(_MAX_DESCENT):
        children = list(node.iter())
        prose = [_length(child) - _link_length(child) for child in children]
        if not prose or max(prose) < 40:
            break
        # The article begins at the first child that has a fair share of the prose, and more prose than links.
        substantial = (i for i, size in enumerate(prose) if size >= max(prose) / 4 and size > _link_length(children[i]))
        start = next(substantial, prose.index(max(prose)))
        before += children[:start]
        if (node := children[start]).tag in ("p", "table", "pre", "ul", "ol", "dl"):
            break
    clutter = [block for sibling in before for block in _clutter(sibling)]
    if sum(len(block.css("a[href]")) for block in clutter) >= _MANY_LINKS:
        for block in clutter:
            body.insert_child(block)
            body.insert_child(" ")
            block.decompose(recursive=False)


def _clutter(node: LexborNode, depth: int = 0) -> Iterator[LexborNode]:
    """Yield the node, or the blocks in it, if they are mostly links."""
    if node.tag in ("h1", "p") or not (links := _link_length(node)):
        return
    is_list = node.tag in ("ul", "ol", "table")
    if not node.css_first("h1") and (node.tag == "aside" or links > (0.5 if is_list else 0.9) * _length(node)):
        yield node
    elif depth < _MAX_DESCENT and not is_list:
        for child in node.iter():
            yield from _clutter(child, depth + 1)


def _trim(body: LexborNode) -> None:
    """Remove what takes room and tells a model nothing, and spell out what a form shows."""
    for image in body.css("img"):
        if not (image.attributes.get("alt") or "").strip():
            image.decompose(recursive=False)
    for icon in body.css("a[href]"):
        if not (_length(icon) or icon.css_first("img")):
            if name := icon.attributes.get("aria-label") or icon.attributes.get("title"):
                icon.insert_child(name)
            elif _PAGING.search(icon.html or "") is None:
                icon.decompose(recursive=False)
    for item in body.css("ul > li"):
        if not (_length(item) or item.css_first("img, a, input")):
            item.decompose(recursive=False)
    for node in body.css("a[title], img[title]"):
        del node.attrs["title"]
    for link in body.css("a[href^='#'], a[href^='javascript:']"):
        del link.attrs["href"]
    for field in body.css("input[value]"):
        if (field.attributes.get("type") or "text").lower() in ("text", "number", "date", "email", "tel", "url"):
            field.insert_after(f" {field.attributes['value'] or ''} ")
    for option in body.css("option[selected]"):
        option.insert_child(" (selected)")
