"""A web page as plain text that keeps its headings, lists, table rows and links.

It is one pass over the tags and builds no tree, so no nesting can make it slow or overflow the stack.
"""

import contextlib
import re
from html.parser import HTMLParser
from urllib.parse import urljoin

_UNSEEN = {"script", "style", "template", "svg", "iframe"}
_BLOCKS = """address article aside blockquote br dd details div dl dt fieldset figcaption figure footer form header
hr main nav ol option p pre section summary table title tr ul"""
_OPENINGS = (
    dict.fromkeys(_BLOCKS.split(), "\n")
    | {f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)}
    | {"li": "\n- ", "td": " | ", "th": " | "}
)
_MAX_LINK = 2000


def readable(html: str, url: str) -> str:
    page = _Page(url)
    with contextlib.suppress(AssertionError):  # The parser's way to give up on a malformed declaration.
        page.feed(html + "<p>")  # A last tag flushes the text; `close` takes quadratic time on unclosed ones.
    lines = (line.rstrip() for line in "".join(page.parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


class _Page(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.parts = ["\n"]
        self._base = url
        self._unseen: str | None = None
        self._preformatted = False
        self._link: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen:
            return
        named = dict(attrs)
        if tag in _UNSEEN:
            self._unseen = tag
        elif tag == "base":
            self._base = self._absolute(named.get("href")) or self._base
        elif tag == "a":
            self._link = self._absolute(named.get("href"))
        elif tag == "img" and named.get("alt"):
            self.handle_data(f" [image: {named['alt']}] ")
        elif tag in _OPENINGS:
            self._preformatted |= tag == "pre"
            self._break(_OPENINGS[tag])

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            self._unseen = None if tag == self._unseen else self._unseen
        elif tag == "a" and self._link:
            self.parts.append(f" ({self._link})")
            self._link = None
        elif _OPENINGS.get(tag, "").startswith("\n"):
            self._preformatted &= tag != "pre"
            self._break("\n")

    def handle_data(self, data: str) -> None:
        if not self._preformatted:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1][-1].isspace() else data
        if data and not self._unseen:
            self.parts.append(data)

    def _break(self, mark: str) -> None:
        if self.parts[-1].endswith("\n"):
            mark = mark.removeprefix("\n").lstrip(" ")
        if mark:
            self.parts.append(mark)

    def _absolute(self, href: str | None) -> str | None:
        if not href or href.startswith("#"):
            return None
        try:
            target = urljoin(self._base, href.strip())
        except ValueError:
            return None
        return target if target.startswith(("http", "mailto:")) and len(target) <= _MAX_LINK else None
