"""Converts workbooks to Markdown tables: with values as shown, or, if they are large, with plain values."""

import datetime
import io
import re
from collections.abc import Iterator
from typing import Any

import anydoc
from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from ..limits import MAX_CELLS, MB
from ..types import DocumentError
from .base import Converted, Job, encrypted, listed, no_such_part, quoted, ranges
from .office import comments, markdown
from .package import Package
from .workbook import Findings, inspect_xls, is_xlsx, prepare_xlsx

_MAX_FORMATTED_CELLS = 200_000
"""Formatting takes about 2 kB of memory for each cell."""
_MAX_FORMATTED_BYTES = 8 * MB
_EMPTY_ROWS = re.compile(r"(?m)^(\|(?:  \|)++\n)\1++")
_ODS_HIDES = re.compile(rb'table:visibility="(collapse|filter)"')


def convert(job: Job) -> Converted:
    found = anydoc.format_from_bytes(job.data) or "xlsx"
    package = Package(job.data) if job.data.startswith(b"PK") else None
    result = Converted("sheet", "", parts=package.embedded() if package else [])
    try:
        sheets = _load(job.data).sheets_metadata
    except CalamineError:  # The other library reads some files that this one refuses.
        result.text = markdown(job.data, found)
        result.notes.append("Any hidden sheets, rows and columns of this workbook are left out, and cannot be read.")
        return result
    names = [sheet.name for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet]
    hidden = [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible and sheet.name in names]
    shown = [name for name in names if job.options.whole or name not in hidden]
    if wanted := job.options.part:
        if not (shown := [name for name in names if name.casefold() == wanted.casefold()]):
            if any(part.name == wanted.partition("/")[0] for part in result.parts):
                return result
            raise no_such_part(wanted, names + [part.name for part in result.parts])
        result.parts, result.is_the_part = [], True
    if package and is_xlsx(package):
        findings = prepare_xlsx(package, shown, unhide=job.options.whole)
        cells = sum(found.cells for found in findings.values())
        _check_cells(cells, names)
        formatted = cells <= _MAX_FORMATTED_CELLS
    else:
        findings = {} if package else inspect_xls(job.data, [sheet.name for sheet in sheets])
        # Only the plain reader can choose among the sheets and rows of these formats.
        chooses = bool(hidden) and not job.options.whole if found == "ods" else job.options.whole
        formatted = not (wanted or chooses) and len(_cell_data(job, package)) <= _MAX_FORMATTED_BYTES
    data = package.data() if package else job.data
    text = _formatted(data, found, shown) if formatted else None
    if text is None:
        formatted, text = False, "\n".join(_plain(_load(data), shown))
        result.notes.append("Values are shown without their formats, so 15% is 0.15 and 007 is 7.")
    remarks = [f"[Comment on {name}!{one}]" for name in shown for one in findings.get(name, Findings()).comments]
    result.text = "\n".join([text or "[No cell has a value.]", *remarks, *(comments(package) if package else ())])
    result.text = result.text.rstrip("\n") + "\n"
    if left_out := [name for name in hidden if name not in shown and not wanted]:
        argument = job.argument(left_out[0])
        result.notes.append(
            f"Hidden sheets are left out: {listed([*map(quoted, left_out)])}. Read one with {argument}."
        )
    if len(shown) > 1 and len(result.text) > 10_000:
        result.notes.append(f"The sheets are {listed([*map(quoted, shown)])}. Read one with {job.argument(shown[-1])}.")
    for name in shown:
        result.notes += _notes(job, name, findings.get(name, Findings()), omits=formatted and not job.options.whole)
    result.notes += _unlocated(job, package, formatted=formatted)
    return result


def _load(data: bytes) -> CalamineWorkbook:
    try:
        return CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise encrypted() from None


def _cell_data(job: Job, package: Package | None) -> bytes:
    return b"".join(map(package.read, package.matching(r"content\.xml|xl/worksheets/[^/]+"))) if package else job.data


def _check_cells(cells: int, names: list[str]) -> None:
    if cells > MAX_CELLS:
        advice = f" Read one sheet with `part`: {listed([*map(quoted, names)])}." if len(names) > 1 else ""
        raise DocumentError(f"This workbook has over {MAX_CELLS:,} cells, too many to read at once.{advice}")


def _formatted(data: bytes, found: anydoc.Format, shown: list[str]) -> str | None:
    """Return the sheets with values as shown, or None if the library cannot."""
    try:
        text = _EMPTY_ROWS.sub(r"\1", anydoc.to_markdown_bytes(data, found))
    except anydoc.ConvertError:
        return None
    return f"## {shown[0]}\n\n{text}" if text.startswith("|") and len(shown) == 1 else text


def _plain(workbook: CalamineWorkbook, shown: list[str]) -> Iterator[str]:
    cells = 0
    for name in shown:
        try:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        except CalamineError as error:
            raise DocumentError(f"Sheet {quoted(name)} cannot be read: {error}.") from None
        yield f"## {name}\n"
        # A stray cell far below the rest makes a sheet tall and nearly empty.
        rows = (row for row in sheet.iter_rows(preserve_errors=True) if row.count("") < len(row))
        for index, row in enumerate(rows):
            _check_cells(cells := cells + len(row), shown)
            yield f"| {' | '.join(map(_spelled, row))} |"
            if index == 0:
                yield "|" + " --- |" * len(row)
        yield ""


def _spelled(value: Any) -> str:
    if type(value) is str:
        return " ".join(value.replace("|", "\\|").splitlines())
    if type(value) is float:
        return f"{value:.15g}"  # Excel shows no more digits than these.
    if type(value) is bool:
        return str(value).upper()
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _notes(job: Job, name: str, findings: Findings, *, omits: bool) -> Iterator[str]:
    lines = [f"rows {ranges(findings.hidden_rows)}"] if findings.hidden_rows else []
    lines += [f"columns {ranges(findings.hidden_columns, _letters)}"] if findings.hidden_columns else []
    if lines:
        argument = job.argument(job.options.part, whole=True)
        fate = f"They are left out; read them with {argument}." if omits else "They are included here."
        yield f"Sheet {quoted(name)} hides or filters out {' and '.join(lines)}. {fate}"
    if findings.uncalculated:
        cells = listed(findings.uncalculated)
        yield f"Sheet {quoted(name)} stores no values for {cells}, so their formulas are shown."


def _unlocated(job: Job, package: Package | None, *, formatted: bool) -> list[str]:
    """Return a note on the hidden rows of the formats in which they are not looked for one by one."""
    if package and _ODS_HIDES.search(package.read("content.xml")):
        return ["This workbook hides or filters out some rows or columns. They are included here."]
    if package and formatted and "xl/workbook.bin" in package.names:
        return [f"Any hidden rows and columns are left out. Read them with {job.argument(whole=True)}."]
    return []


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(ord("A") + (column - 1) % 26) if column > 0 else ""
