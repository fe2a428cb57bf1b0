"""Sample files with the features that converters tend to lose."""

import io
import struct
import zipfile

from wakeful.agents.documents.reader import read_document
from wakeful.agents.documents.types import Options

from .office_files import archive

SCHEMAS = "http://schemas.openxmlformats.org"
RELATION = f"{SCHEMAS}/officeDocument/2006/relationships"
SHEET = f'xmlns="{SCHEMAS}/spreadsheetml/2006/main"'


def read(data, name="file", media_type="", url="", **options):
    return read_document(data, name, media_type=media_type, url=url, options=Options(**options))


def text(data, name="file", **options):
    return read(data, name, **options).text(10**8)


def notes(data, name="file", **options):
    return " ".join(read(data, name, **options).notes)


def with_members(package, members):
    with zipfile.ZipFile(io.BytesIO(package)) as opened:
        return archive({name: opened.read(name) for name in opened.namelist()} | members)


def relations(*targets):
    lines = (
        f'<Relationship Id="r{n}" Type="{RELATION}/{kind}" Target="{to}"/>' for n, (kind, to) in enumerate(targets)
    )
    return f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{"".join(lines)}</Relationships>'


def row(number, *values, hidden=False):
    """A value is text, a number, or a pair of a cell's further attributes and its XML."""

    def cell(place, value):
        if isinstance(value, str):
            value = ('t="inlineStr"', f"<is><t>{value}</t></is>")
        attributes, content = value if isinstance(value, tuple) else ("", f"<v>{value}</v>")
        return f'<c r="{place}" {attributes}>{content}</c>'

    cells = "".join(cell(f"{chr(65 + index)}{number}", value) for index, value in enumerate(values))
    return f'<row r="{number}" hidden="{hidden:d}">{cells}</row>'


def xlsx(sheets, hidden=(), columns="", settings=""):
    """`sheets` has the rows of each sheet. Style 1 is a percentage, and style 2 a date."""
    main = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml"
    entries = "".join(
        f'<sheet name="{name}" sheetId="{n + 1}" state="{"hidden" if name in hidden else "visible"}" r:id="r{n}"/>'
        for n, name in enumerate(sheets)
    )
    files = [f"worksheets/sheet{n}.xml" for n in range(len(sheets))]
    formats = "".join(f'<xf numFmtId="{code}" applyNumberFormat="1"/>' for code in (0, 9, 14))
    members = {
        "[Content_Types].xml": f'<Types xmlns="{SCHEMAS}/package/2006/content-types">'
        f'<Override PartName="/xl/workbook.xml" ContentType="{main}"/></Types>',
        "_rels/.rels": relations(("officeDocument", "xl/workbook.xml")),
        "xl/workbook.xml": f'<workbook {SHEET} xmlns:r="{RELATION}"><sheets>{entries}</sheets>{settings}</workbook>',
        "xl/_rels/workbook.xml.rels": relations(*(("worksheet", file) for file in files), ("styles", "styles.xml")),
        "xl/styles.xml": f"<styleSheet {SHEET}><cellXfs>{formats}</cellXfs></styleSheet>",
    }
    for file, rows in zip(files, sheets.values(), strict=True):
        members[f"xl/{file}"] = f"<worksheet {SHEET}>{columns}<sheetData>{''.join(rows)}</sheetData></worksheet>"
    return archive(members)


def compound_file(tree):
    """An OLE file. A dict in the tree is a storage, and bytes are a stream of under 4,096 bytes."""
    end, free = 0xFFFFFFFE, 0xFFFFFFFF
    entries, small_chain, small_data = [], [], bytearray()

    def chain(table, count):
        start = len(table)
        table.extend([*range(start + 1, start + count), end])
        return start

    def add(name, content):
        index = len(entries)
        entries.append(entry := {"name": name, "kind": 1, "next": free, "child": free, "start": 0, "size": 0})
        if isinstance(content, bytes):
            count = len(content) // 64 + 1
            entry.update(kind=2, start=chain(small_chain, count), size=len(content))
            small_data.extend(content.ljust(count * 64, b"\0"))
        else:
            for child in [add(*item) for item in content.items()]:
                entries[child]["next"], entry["child"] = entry["child"], child
        return index

    def packed(entry):
        name = (entry["name"] + "\0").encode("utf-16-le")
        links = (free, entry["next"], entry["child"])
        return struct.pack("<64sHBB3I36xIQ", name, len(name), entry["kind"], 1, *links, entry["start"], entry["size"])

    def table(numbers):
        return struct.pack(f"<{len(numbers)}I", *numbers) + b"\xff" * (-4 * len(numbers) % 512)

    def store(data):
        count = -(-len(data) // 512)
        sectors.extend(data.ljust(count * 512, b"\0"))
        return chain(big_chain, count)

    add("Root Entry", tree)
    big_chain, sectors = [0xFFFFFFFD], bytearray()
    entries[0].update(kind=5, start=store(small_data), size=len(small_data))
    small_table, directory = store(table(small_chain)), store(b"".join(map(packed, entries)))
    counts = (0, 1, directory, 0, 4096, small_table, len(table(small_chain)) // 512, end, 0, 0)
    header = struct.pack("<8s16x5H6x10I", bytes.fromhex("d0cf11e0a1b11ae1"), 0x3E, 3, 0xFFFE, 9, 6, *counts)
    return header.ljust(512, b"\xff") + table(big_chain) + bytes(sectors)


def mapi(header_size, properties, storages=None):
    """One storage of an Outlook file, with properties that are text, bytes or numbers."""
    index, streams = bytes(header_size), {}
    for key, value in properties.items():
        kind = {str: 0x1F, bytes: 0x102, int: 0x3}[type(value)]
        index += struct.pack("<HHIQ", kind, key, 6, value if isinstance(value, int) else len(value))
        if not isinstance(value, int):
            streams[f"__substg1.0_{key:04X}{kind:04X}"] = value.encode("utf-16-le") if isinstance(value, str) else value
    return {"__properties_version1.0": index, **streams, **(storages or {})}
