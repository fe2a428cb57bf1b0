"""Printing to the terminal. Control characters from events and models are escaped, so they have no effect."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import typer

from ..formatting import one_line
from ..invisible import escape_controls

_COLOURS = {
    **dict.fromkeys(("done", "accepted", "passed"), "green"),
    **dict.fromkeys(("failed", "broken", "missed"), "red"),
    **dict.fromkeys(("waiting", "stopped", "paused"), "yellow"),
    "running": "cyan",
}


def say(text: str = "", *, nl: bool = True, err: bool = False, **style: Any) -> None:
    """Print any text. `style` (`bold`, `dim`, `fg`) shows only on a terminal."""
    typer.echo(typer.style(escape_controls(text), **style) if style else escape_controls(text), nl=nl, err=err)


def colour_of(status: str) -> str | None:
    """Return the colour of a status or a fate, which may be followed by its reason."""
    return _COLOURS.get(status.partition(" ")[0])


def print_json(data: Any) -> None:
    typer.echo(escape_controls(json.dumps(data, indent=2, ensure_ascii=False)).encode())


def print_json_pieces(pieces: Iterable[str]) -> None:
    for piece in pieces:
        typer.echo(escape_controls(piece).encode(), nl=False)
    typer.echo()


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], *, empty: str = "Nothing to show.") -> None:
    """Print one line for each row. A `>` before a name aligns that column right. A terminal cuts the last to fit."""
    from rich.cells import cell_len, set_cell_size

    cells = [[escape_controls(one_line("" if value is None else str(value))) for value in row] for row in rows]
    if not cells:
        say(empty)
        return
    heading = [column.removeprefix(">").upper() for column in columns]
    widths = [max(map(cell_len, column)) for column in zip(heading, *cells, strict=True)]
    if sys.stdout.isatty():
        available = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1])
        widths[-1] = min(widths[-1], max(available, 20))

    def format_cell(text: str, column: str, width: int) -> str:
        if cell_len(text) > width:
            return set_cell_size(text, width - 1) + "…"
        gap = " " * (width - cell_len(text))
        if column in ("status", "fate"):
            text = typer.style(text, fg=colour_of(text))
        return gap + text if column.startswith(">") else text + gap

    lines = ["  ".join(map(format_cell, row, columns, widths)).rstrip() for row in (heading, *cells)]
    typer.echo("\n".join([typer.style(lines[0], bold=True), *lines[1:]]))
