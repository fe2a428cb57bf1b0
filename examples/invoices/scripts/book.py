"""Add the run's output to the ledger, once for each vendor and invoice number."""

import csv
import fcntl
import json
import sys
from pathlib import Path

COLUMNS = ["vendor", "number", "date", "total", "currency"]


def as_cell(value: object) -> object:
    """A spreadsheet would run text that starts with one of these signs as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


invoice = json.load(sys.stdin.buffer)["output"]
row = [as_cell(invoice[column]) for column in COLUMNS]
ledger = Path(sys.argv[1])
ledger.parent.mkdir(parents=True, exist_ok=True)
with ledger.open("a+", newline="", encoding="utf-8") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    file.seek(0)
    booked = [line[:2] for line in csv.reader(file)]
    if row[:2] in booked:
        print("It was booked before.")
    else:
        csv.writer(file).writerows([row] if booked else [COLUMNS, row])
