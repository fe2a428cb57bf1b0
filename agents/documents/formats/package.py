"""The ZIP package in which a modern office file keeps its XML and its pictures."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath
from xml.etree import ElementTree

from ..limits import MAX_UNPACKED_BYTES, MB
from ..types import DocumentError
from .archive import open_zip, unpack
from .base import Part
from .parts import with_unique_names

_EMBEDDED = re.compile(r"(?i)(.*/)?(media|embeddings|pictures)/[^/]+|(?!docProps|Thumbnails).*\.(png|jpe?g|gif)")
_CHART_DATA = re.compile(r".*/embeddings/Microsoft_(Office_)?Excel_(Work)?[Ss]heet\d*\.xlsx")


class Package:
    def __init__(self, data: bytes) -> None:
        self._data, self._archive = data, open_zip(data)
        self._changed: dict[str, bytes] = {}
        self.names = self._archive.namelist()
        self.unpacked_bytes = sum(member.file_size for member in self._archive.infolist())
        if self.unpacked_bytes > MAX_UNPACKED_BYTES:
            raise DocumentError(f"This file unpacks to over {MAX_UNPACKED_BYTES // MB} MB, too large to read.")

    def read(self, name: str) -> bytes:
        """Return a member, or nothing if there is none such."""
        if name not in self._archive.NameToInfo:
            return b""
        with self._archive.open(name) as file:
            return file.read(MAX_UNPACKED_BYTES)

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self.names if re.fullmatch(pattern, name)]

    def elements(self, name: str, *tags: str) -> Iterator[ElementTree.Element]:
        """Yield the elements of a member that have one of these tags, in any namespace."""
        try:
            root = ElementTree.fromstring(self.read(name))
        except ElementTree.ParseError:
            return
        yield from (element for element in root.iter() if tag_of(element) in tags)

    def relations(self, name: str) -> dict[str, str]:
        """Return the members to which a member refers, by the id of the reference."""
        folder, _, file = name.rpartition("/")
        return {
            relation.get("Id", ""): posixpath.normpath(posixpath.join(folder, relation.get("Target", ""))).lstrip("/")
            for relation in self.elements(f"{folder}/_rels/{file}.rels", "Relationship")
        }

    def change(self, name: str, content: bytes) -> None:
        self._changed[name] = content

    def data(self) -> bytes:
        """Return the file with its changes."""
        if not self._changed:
            return self._data
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as changed:
            for name in dict.fromkeys(self.names):
                changed.writestr(name, self._changed.get(name) or self.read(name))
        return output.getvalue()

    def embedded(self) -> list[Part]:
        """Return the pictures and files that are embedded."""
        has_charts = bool(self.matching(r".*/charts/.*"))
        return with_unique_names(
            Part(PurePosixPath(member.filename).name, member.file_size, partial(unpack, self._archive, member))
            for member in self._archive.infolist()
            if _EMBEDDED.fullmatch(member.filename) and not (has_charts and _CHART_DATA.fullmatch(member.filename))
        )


def tag_of(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def attribute(element: ElementTree.Element, name: str) -> str:
    """Return an attribute in any namespace. One that has a namespace comes first."""
    return next((value for key, value in element.items() if key.endswith("}" + name)), element.get(name, ""))


def text_of(element: ElementTree.Element) -> str:
    """Return the text of an element on one line."""
    paragraphs = [inner for inner in element.iter() if tag_of(inner) == "p"] or [element]
    for inner in element.iter():
        if tag_of(inner) in ("instrText", "delText", "posOffset", "align"):
            inner.text = ""
        elif tag_of(inner) in ("tab", "br", "s", "line-break"):
            inner.text = " "
    return " ".join(" ".join(dict.fromkeys("".join(paragraph.itertext()) for paragraph in paragraphs)).split())
