"""Runs in markitdown's environment. `make FOLDER` writes the sample files, and `read FILE` times one conversion."""

import datetime
import random
import sys
import time
from pathlib import Path

WORDS = "invoice order delivery payment account balance quarter supplier customer total due net report item".split()  # noqa: SIM905


def make(folder: Path) -> None:
    from reportlab.pdfgen.canvas import Canvas
    from xlsxwriter import Workbook

    chance = random.Random(1)
    canvas = Canvas(str(folder / "report.pdf"))
    for page in range(1, 301):
        for line in range(40):
            canvas.drawString(50, 790 - 18 * line, " ".join(chance.choices(WORDS, k=9)))
        canvas.drawString(50, 40, f"End of page {page}")
        canvas.showPage()
    canvas.save()
    with Workbook(folder / "ledger.xlsx", {"default_date_format": "yyyy-mm-dd"}) as workbook:
        sheet = workbook.add_worksheet("Ledger")
        sheet.write_row(0, 0, ["Number", "Date", "Supplier", "Item", "Count", "Price", "Tax", "Reference"])
        for row in range(1, 50_001):
            day = datetime.date(2026, 1, 1) + datetime.timedelta(row % 365)
            numbers = [chance.randrange(99), chance.randrange(99_999) / 100, 0.19]
            sheet.write_row(row, 0, [row, day, *chance.choices(WORDS, k=2), *numbers, f"REF-{row}"])


def read(file: Path) -> None:
    from markitdown import MarkItDown

    converter = MarkItDown()
    began = time.perf_counter()
    text = converter.convert(file).markdown
    print(time.perf_counter() - began, text[-200:])


{"make": make, "read": read}[sys.argv[1]](Path(sys.argv[2]))
