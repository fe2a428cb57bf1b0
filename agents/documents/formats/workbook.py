"""Finds what a workbook hides or has not calculated, which the converters would drop without a word."""

import re
import struct
from dataclasses import dataclass, field
from html import unescape

from .archive import open_ole
from .package import Package, attribute, text_of

_BOOK = "xl/workbook.xml"
_HIDDEN_LINE = re.compile(rb'<(?:\w+:)?(row|col) ([^>]*?)\bhidden="(?:1|true)"([^>]*)>')
_FORMULA_CELL = re.compile(
    rb"<(?P<prefix>\w+:|)c (?P<attributes>[^>]*)>\s*<(?P=prefix)f\b[^>]*?(?:/>|>(?P<formula>[^<]*)</(?P=prefix)f>)\s*"
    rb"(?:<(?P=prefix)v\s*/>|<(?P=prefix)v>(?P<value>[^<]*)</(?P=prefix)v>)?\s*</(?P=prefix)c>"
)
_BEGIN, _SHEET, _ROW, _COLUMNS = 0x809, 0x85, 0x208, 0x7D
"""The types of some records in an XLS file."""


@dataclass
class Findings:
    """What there is to say about one sheet. Rows and columns count from 1."""

    hidden_rows: list[int] = field(default_factory=list)
    hidden_columns: list[int] = field(default_factory=list)
    uncalculated: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    cells: int = 0


def is_xlsx(package: Package | None) -> bool:
    return package is not None and _BOOK in package.names


def prepare_xlsx(package: Package, shown: list[str], *, unhide: bool) -> dict[str, Findings]:
    """Change a workbook so that it shows only these sheets, with the formula in each cell that has no value."""
    files, book = package.relations(_BOOK), package.read(_BOOK)
    findings = {}
    for sheet in package.elements(_BOOK, "sheet"):
        if (name := sheet.get("name", "")) in shown:
            file = files.get(attribute(sheet, "id"), "")
            findings[name] = _prepare_sheet(package, file, unhide=unhide, recalculates=b'fullCalcOnLoad="1"' in book)

    def set_state(sheet: re.Match[bytes]) -> bytes:
        name = re.search(rb"""\bname=(["'])(.*?)\1""", sheet[0])
        is_shown = name is None or unescape(name[2].decode(errors="replace")) in shown
        stateless = re.sub(rb' state="(?:hidden|veryHidden|visible)"', b"", sheet[2])
        return sheet[1] + (b"" if is_shown else b' state="hidden"') + stateless

    if (changed := re.sub(rb"""(<(?:\w+:)?sheet)( (?:[^>"]|"[^"]*")*>)""", set_state, book)) != book:
        package.change(_BOOK, changed)
    return findings


def _prepare_sheet(package: Package, file: str, *, unhide: bool, recalculates: bool) -> Findings:
    xml = original = package.read(file)
    findings = Findings(cells=xml.count(b"c>"))
    if b'hidden="1"' in xml or b'hidden="true"' in xml:
        for line in _HIDDEN_LINE.finditer(xml):
            numbers = {key: int(value) for key, value in re.findall(rb'\b(r|min|max)="(\d+)"', line[0])}
            if line[1] == b"row":
                findings.hidden_rows.append(numbers.get(b"r", 0))
            else:
                findings.hidden_columns += range(numbers.get(b"min", 1), min(numbers.get(b"max", 0), 16384) + 1)
        xml = _HIDDEN_LINE.sub(lambda line: re.sub(rb'hidden="\w+"', b"", line[0]), xml) if unhide else xml
    if b"</f>" in xml or b":f>" in xml:
        xml = _with_formulas_shown(xml, findings, recalculates=recalculates)
    if xml != original:
        package.change(file, xml)
    for name in package.relations(file).values():
        if re.search(r"/comments?\d*\.xml$", name):
            findings.comments += [f"{one.get('ref')}: {text_of(one)}" for one in package.elements(name, "comment")]
    return findings


def _with_formulas_shown(xml: bytes, findings: Findings, *, recalculates: bool) -> bytes:
    # Some programs store 0 for every formula, and ask Excel to calculate on opening.
    zeros_are_blank = recalculates and all(cell["value"] in (None, b"", b"0") for cell in _FORMULA_CELL.finditer(xml))

    def show(cell: re.Match[bytes]) -> bytes:
        is_empty_text = b't="str"' in cell["attributes"]
        if is_empty_text or (cell["value"] and not zeros_are_blank):
            return cell[0]
        place = re.search(rb'\br="(\w+)"', cell["attributes"])
        findings.uncalculated.append(place[1].decode() if place else "?")
        attributes, prefix = re.sub(rb'\bt="\w+"', b"", cell["attributes"]), cell["prefix"]
        content = b"<%bis><%bt>=%b</%bt></%bis>" % (prefix, prefix, cell["formula"] or b"(formula)", prefix, prefix)
        return b'<%bc %b t="inlineStr">%b</%bc>' % (prefix, attributes, content, prefix)

    return _FORMULA_CELL.sub(show, xml)


def inspect_xls(data: bytes, names: list[str]) -> dict[str, Findings]:
    """Find the hidden rows and columns of an XLS file. `names` are its sheets in order."""
    ole = open_ole(data)
    stream = ole.openstream("Workbook" if ole.exists("Workbook") else "Book").read()
    starts: list[int] = []
    findings = {name: Findings() for name in names}
    current, position = Findings(), 0
    while position + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, position)
        record = stream[position + 4 : position + 4 + size]
        if kind == _SHEET:
            starts.append(int.from_bytes(record[:4], "little"))
        elif kind == _BEGIN and position in starts[: len(names)]:
            current = findings[names[starts.index(position)]]
        elif kind == _ROW and len(record) > 12 and record[12] & 0x20:
            current.hidden_rows.append(int.from_bytes(record[:2], "little") + 1)
        elif kind == _COLUMNS and len(record) > 8 and record[8] & 0x1:
            first, last = struct.unpack_from("<HH", record)
            current.hidden_columns += range(first + 1, last + 2)
        position += 4 + size
    return findings
