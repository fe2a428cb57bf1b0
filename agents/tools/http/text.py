"""Turns an HTTP response into text for the model, within size limits."""

import asyncio
import contextlib
import re
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from ....state.common.media import is_binary_document
from ....state.common.multipart import file_name_in
from ....state.common.text import shorten
from ...documents.types import DocumentError, Options
from ..base import Harness
from ..reading import describe_download

if TYPE_CHECKING:
    import httpx

MAX_BODY = 5 * 1024 * 1024
MAX_DOCUMENT = 50 * 1024 * 1024
"""The limit for a PDF, an Office file, an archive or a picture, of which a part would be of no use."""
MAX_ERROR = 4000
_SHOWN_HEADERS = ("content-type", "location", "link", "etag", "last-modified", "retry-after", "x-ratelimit-remaining")
_ADVICE = {
    401: "The credentials are missing or were refused. Trying again will not help; tell the owner.",
    403: "Access was refused. Unless the answer names a rate limit, trying again will not help.",
    404: "Check the URL; do not repeat it unchanged.",
    429: "Too many requests. Wait before the next one.",
}
_TEXT = re.compile(r"(?i)text/|[^;]*json")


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
                while compressed and chunk and len(content) <= _limit(content):
                    if decompressor.eof:
                        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
                    content += decompressor.decompress(chunk, _limit(content) + 1 - len(content))
                    chunk = decompressor.unconsumed_tail or decompressor.unused_data
                if not compressed:
                    content += chunk
                if max(len(content), response.num_bytes_downloaded) > _limit(content):
                    incomplete_reason = f"only its first {_limit(content) >> 20} MB were read; ask for less"
                    break
    except TimeoutError:
        incomplete_reason = "it took too long"
    except (httpx.HTTPError, zlib.error) as error:
        incomplete_reason = f"it broke off ({error})"
    return ResponseBody(bytes(content[: _limit(content)]), incomplete_reason)


def _limit(content: bytearray) -> int:
    return MAX_DOCUMENT if is_binary_document(bytes(content[:1024])) else MAX_BODY


def describe(response: "httpx.Response", body: ResponseBody, url: str, options: Options, harness: Harness) -> str:
    lines = [f"HTTP {response.status_code} {response.reason_phrase} from {url}"]
    lines += [f"{name}: {response.headers[name]}" for name in _SHOWN_HEADERS if name in response.headers]
    if body.incomplete_reason:
        lines.append(f"[The body is incomplete: {body.incomplete_reason}.]")
    text = _text(response, body.content, url, options, harness) if body.content else ""
    if response.is_error:
        fallback = "The server failed; it may work later." if response.is_server_error else "Correct the request."
        lines.append(_ADVICE.get(response.status_code, fallback))
        text = shorten(text, MAX_ERROR)
    return "\n".join([*map(harness.scrub, lines), "", text]).rstrip()


def _text(response: "httpx.Response", content: bytes, url: str, options: Options, harness: Harness) -> str:
    content_type = response.headers.get("content-type", "")
    # The name says what a download is, but a server's label for text outranks it: /page.html may answer with JSON.
    is_text = bool(_TEXT.match(content_type)) and "html" not in content_type.lower()
    name = "" if is_text else file_name_in(response.headers.get("content-disposition", "")) or _last_segment(url)
    try:
        return describe_download(content, name, content_type, harness, url=url, options=options)
    except DocumentError as error:
        return f"[The body of {len(content):,} bytes cannot be shown. {error}]"


def _last_segment(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])
