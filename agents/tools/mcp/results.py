"""An MCP result as the model gets it: its data once, images attached, documents as text, and no base64."""

import base64
import json
import re
from typing import TYPE_CHECKING, Any

from ....state.common.media import attachable
from ....state.common.text import encode, map_strings
from ...documents.reader import read_document
from ...documents.types import DocumentError
from ..base import Harness
from ..reading import describe_download

if TYPE_CHECKING:
    from mcp import types

MAX_FILES = 8
_DATA_URL = re.compile(r"data:[\w.+/-]*(?:;[\w=.-]+)*;base64,")
# PNG, JPEG, GIF, WebP and PDF begin like this in base64.
_ENCODED_FILE = re.compile(r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi0)[A-Za-z0-9+/=\r\n]{40,}")
# A shorter text is repeated, since that costs less than a note, and its key may say what it means.
_MIN_REPEATED_TEXT = 80
_NOT_JSON = object()


class RenderedResult:
    def __init__(self, result: "types.CallToolResult", harness: Harness) -> None:
        self._harness, self._files_read = harness, 0
        self._notes: dict[str, str] = {}
        """The words that stand for each file, by its base64."""
        # Files come first, so that their repeats in other blocks are recognised.
        files = [self._file_block(block) for block in result.content]
        parts = [file or self._text_block(block) for file, block in zip(files, result.content, strict=True)]
        if (structured := result.structured_content) is not None:
            parts = _with_structured(parts, map_strings(self._without_base64, structured), set(self._notes.values()))
        self.text = "\n".join(parts) or "[No content.]"

    def _file_block(self, block: Any) -> str | None:
        if block.type in ("image", "audio"):
            return self._file(block.data, block.mime_type)
        if block.type == "resource" and hasattr(resource := block.resource, "blob"):
            return self._file(resource.blob, resource.mime_type or "binary", resource.uri)
        return None

    def _text_block(self, block: Any) -> str:
        if block.type == "resource_link":
            return f"[Resource {block.name}: {block.uri}] {block.description or ''}".rstrip()
        text = block.text if block.type == "text" else block.resource.text
        if (data := _parse(text)) is not _NOT_JSON and (changed := map_strings(self._without_base64, data)) != data:
            return encode(changed)
        return self._without_base64(text)

    def _without_base64(self, text: str) -> str:
        """Replace a text that is a file, and repeats of the result's files. Other files in a document stay."""
        if text in self._notes and text:
            return self._notes[text]
        data = _without_prefix(text.strip())
        if _ENCODED_FILE.fullmatch(data) or (data != text.strip() and re.fullmatch(r"[A-Za-z0-9+/=]{200,}", data)):
            return self._file(data, "binary")
        for known, note in self._notes.items():
            if len(known) >= 40:
                text = text.replace(known, note)
        return text

    def _file(self, data: str, label: str, uri: str = "") -> str:
        data = _without_prefix(data)
        if data not in self._notes:
            self._notes[data] = self._describe(_decoded(data), label, uri)
        return self._notes[data]

    def _describe(self, content: bytes, label: str, uri: str) -> str:
        media_type = attachable(content)
        what = f"{f'{uri} ' if uri else ''}{media_type or label} content of {len(content):,} bytes"
        if not content or label.startswith(("audio/", "video/")):
            return f"[{what}, which cannot be shown.]"
        if self._files_read == MAX_FILES:
            return f'[{what}, which is left out. read_file(path="{self._harness.keep("", content)}") reads it.]'
        self._files_read += 1
        try:
            if not (media_type or label).startswith("image/") or "svg" in label:
                return describe_download(content, uri, label, self._harness)
            picture = read_document(content, uri, media_type=label).pictures[0]
        except (DocumentError, IndexError) as error:
            return f"[{what}, which cannot be shown.{f' {error}' * isinstance(error, DocumentError)}]"
        name = f"{self._files_read}.{picture.media_type.partition('/')[2]}"
        return f"[{uri or picture.media_type}, attached as {self._harness.attach(name, *picture[1:])}]"


def _with_structured(parts: list[str], structured: dict[str, Any], notes: set[str]) -> list[str]:
    """Add the structured content unless the parts hold all of it, and leave out what would then stand there twice."""
    values = [_parse(part) for part in parts]
    shown = [*parts, *values, *(_embedded_json(part) for part in parts), parts, values, "\n".join(parts)]

    def is_shown(value: Any) -> bool:
        if isinstance(value, list) and value and all(map(is_block, value)):
            return True
        if value in shown or is_block(value):
            return True
        # SDKs wrap a result that is no object, as in {"result": …}.
        return isinstance(value, dict) and len(value) == 1 and is_shown(next(iter(value.values())))

    def is_block(value: Any) -> bool:
        if not isinstance(value, dict) or not value.keys() <= {"type", "text", "data", "mimeType", "resource"}:
            return False
        resource = value.get("resource")
        inner = resource if isinstance(resource, dict) else value
        return "type" in value and any(inner.get(key) in parts for key in ("text", "data", "blob"))

    if parts and (not structured or is_shown(structured)):
        return parts
    kept = [
        part
        for part, value in zip(parts, values, strict=True)
        if not (value in structured.values() and part[:1] in "[{")
    ]
    long_parts = {part for part in kept if len(part) >= _MIN_REPEATED_TEXT} - notes
    return [*kept, encode(map_strings(lambda text: "[the text above]" if text in long_parts else text, structured))]


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _embedded_json(text: str) -> Any:
    """Return the object that stands in a sentence or a code block."""
    return _parse(text[text.find("{") : text.rfind("}") + 1])


def _without_prefix(data: str) -> str:
    return data[prefix.end() :] if (prefix := _DATA_URL.match(data)) else data


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(f"{data}==", altchars=b"-_" if "-" in data or "_" in data else None)
    except ValueError:
        return b""
