"""Turns an HTTP response into text for the model, within size limits."""

import asyncio
import contextlib
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ....state.common.text import shorten
from .html import html_to_text

if TYPE_CHECKING:
    import httpx

MAX_BODY = 5 * 1024 * 1024
MAX_ERROR = 4000
_SHOWN_HEADERS = ("content-type", "location", "link", "etag", "last-modified", "retry-after", "x-ratelimit-remaining")
_ADVICE = {
    401: "The credentials are missing or were refused. Trying again will not help; tell the owner.",
    403: "Access was refused. Unless the answer names a rate limit, trying again will not help.",
    404: "Check the URL; do not repeat it unchanged.",
    429: "Too many requests. Wait before the next one.",
}
_BINARY = re.compile(r"(image|audio|video|font)/(?!svg)|application/(pdf|zip|gzip)")


@dataclass(frozen=True)
class ResponseBody:
    content: bytes
    incomplete_reason: str
    """Why only a part of the body was read. It is empty if the body is complete."""


async def read_body(response: "httpx.Response", deadline: float) -> ResponseBody:
    """Read as much of the body as possible. This never raises, since for a write the status is what counts."""
    import httpx

    # The body is decompressed here, since httpx would decompress each chunk whole, however large it becomes.
    compressed = response.headers.get("content-encoding", "").strip().lower() in ("gzip", "x-gzip", "deflate")
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
    content, incomplete_reason = bytearray(), ""
    try:
        async with asyncio.timeout_at(deadline), contextlib.aclosing(response):
            async for chunk in response.aiter_raw():
                while compressed and chunk and len(content) <= MAX_BODY:
                    if decompressor.eof:
                        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
                    content += decompressor.decompress(chunk, MAX_BODY + 1 - len(content))
                    chunk = decompressor.unused_data
                if not compressed:
                    content += chunk
                if max(len(content), response.num_bytes_downloaded) > MAX_BODY:
                    incomplete_reason = f"only its first {MAX_BODY >> 20} MB were read; ask for less"
                    break
    except TimeoutError:
        incomplete_reason = "it took too long"
    except (httpx.HTTPError, zlib.error) as error:
        incomplete_reason = f"it broke off ({error})"
    return ResponseBody(bytes(content[:MAX_BODY]), incomplete_reason)


def describe(response: "httpx.Response", body: ResponseBody, url: str, scrub: Callable[[str], str]) -> str:
    lines = [f"HTTP {response.status_code} {response.reason_phrase} from {url}"]
    lines += [f"{name}: {response.headers[name]}" for name in _SHOWN_HEADERS if name in response.headers]
    if body.incomplete_reason:
        lines.append(f"[The body is incomplete: {body.incomplete_reason}.]")
    text = _text(response, body.content, url, scrub)
    if response.is_error:
        fallback = "The server failed; it may work later." if response.is_server_error else "Correct the request."
        lines.append(_ADVICE.get(response.status_code, fallback))
        text = shorten(text, MAX_ERROR)
    return "\n".join([*map(scrub, lines), "", text]).rstrip()


def _text(response: "httpx.Response", content: bytes, url: str, scrub: Callable[[str], str]) -> str:
    from w3lib.encoding import html_to_unicode

    content_type = response.headers.get("content-type", "").lower()
    is_html = "html" in content_type or (not content_type and b"<html" in content[:1000].lower())
    _, text = html_to_unicode(content_type, content)
    if _BINARY.match(content_type) or "\0" in text:
        return f"[{len(content):,} bytes of binary data, which cannot be shown.]"
    # Scrub before the conversion too. It might alter a secret so that the scrubber misses it but the model can read it.
    text = scrub(text)
    return scrub(html_to_text(text, url)) if is_html else text
