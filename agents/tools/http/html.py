"""Converts a web page to plain text that keeps its headings, lists, table rows and links.

It makes one pass over the tags and builds no tree, so no nesting can make it slow or overflow the stack.
"""

import contextlib
import re
from html.parser import HTMLParser
from urllib.parse import urljoin

_HIDDEN_TAGS = {"script", "style", "template", "svg", "iframe"}
_BLOCKS = """address article aside blockquote br dd details div dl dt fieldset figcaption figure footer form header
hr main nav ol option p pre section summary table title tr ul"""
_PREFIXES = (
    dict.fromkeys(_BLOCKS.split(), "\n")
    | {f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)}
    | {"li": "\n- ", "td": " | ", "th": " | "}
)
_MAX_LINK = 2000
_PIECE = 32_768
_TAG_NAME = re.compile(r"</?[A-Za-z][\w-]{0,30}")
_ENDLESS_NUMBER = re.compile(r"&#\d{20,}+;?")


def html_to_text(html: str, url: str) -> str:
    extractor = _TextExtractor(url)
    with contextlib.suppress(AssertionError):  # The parser raises this at a malformed declaration.
        # A last tag flushes the text. `close` would too, but takes quadratic time on unclosed tags.
        _feed(extractor, _ENDLESS_NUMBER.sub("\ufffd", html) + "<p>")
    lines = (line.rstrip() for line in "".join(extractor.parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _feed(parser: HTMLParser, html: str) -> None:
    """Parse the page in pieces, and skip the attributes of a huge tag, which would take seconds and gigabytes."""
    position = 0
    while position < len(html):
        # The parser searches an unfinished script or comment again with each piece.
        size = _PIECE * (8 if len(parser.rawdata) > _PIECE else 1)
        parser.feed(html[position : position + size])
        position += size
        if len(parser.rawdata) > _PIECE and not parser.cdata_elem and (tag := _TAG_NAME.match(parser.rawdata)):
            parser.reset()
            parser.feed(f"{tag[0]}>")
            position = html.find(">", position) + 1 or len(html)


class _TextExtractor(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.parts = ["\n"]
        self._base = url
        self._hidden_tag: str | None = None
        self._preformatted = False
        self._link: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._hidden_tag:
            return
        attributes = dict(attrs)
        if tag in _HIDDEN_TAGS:
            self._hidden_tag = tag
        elif tag == "base":
            self._base = self._absolute(attributes.get("href")) or self._base
        elif tag == "a":
            self._link = self._absolute(attributes.get("href"))
        elif tag == "img" and attributes.get("alt"):
            self.handle_data(f" [image: {attributes['alt']}] ")
        elif tag in _PREFIXES:
            self._preformatted |= tag == "pre"
            self._add_separator(_PREFIXES[tag])

    def handle_endtag(self, tag: str) -> None:
        if self._hidden_tag:
            self._hidden_tag = None if tag == self._hidden_tag else self._hidden_tag
        elif tag == "a" and self._link:
            self.parts.append(f" ({self._link})")
            self._link = None
        elif _PREFIXES.get(tag, "").startswith("\n"):
            self._preformatted &= tag != "pre"
            self._add_separator("\n")

    def handle_data(self, data: str) -> None:
        if not self._preformatted:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1][-1].isspace() else data
        if data and not self._hidden_tag:
            self.parts.append(data)

    def _add_separator(self, separator: str) -> None:
        if self.parts[-1].endswith("\n"):
            separator = separator.removeprefix("\n").lstrip(" ")
        if separator:
            self.parts.append(separator)

    def _absolute(self, href: str | None) -> str | None:
        if not href or href.startswith("#"):
            return None
        try:
            target = urljoin(self._base, href.strip())
        except ValueError:
            return None
        return target if target.startswith(("http", "mailto:")) and len(target) <= _MAX_LINK else None
