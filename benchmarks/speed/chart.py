"""The chart of `docs/speed.md`: a panel of bars for each race."""

from .bench import Figures

PANELS = {
    "main": "Runs a second, on SQLite",
    "postgres": "Runs a second, on PostgreSQL",
    "webhooks": "Webhooks stored a second",
    "wake": "Milliseconds from trigger to first model call (less is better)",
}
WIDTH, LABELS, LONGEST_BAR, ROW = 720, 210, 430, 24


def draw(recorded: dict[str, Figures]) -> str:
    shapes, y = [], 4
    for name in filter(recorded.__contains__, PANELS):
        y += ROW
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{PANELS[name]}</text>')
        figures = recorded[name]
        for contender in sorted(figures, key=lambda contender: not contender.startswith("Wakeful")):
            y += ROW
            shapes += _bar(contender, figures[contender], max(figures.values()), y)
        y += ROW // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 8}" font-family="sans-serif" '
            'font-size="14" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(label: str, value: float, largest: float, y: int) -> list[str]:
    length = max(round(value / largest * LONGEST_BAR), 2)
    colour = "#0969da" if label.startswith("Wakeful") else "#afb8c1"
    return [
        f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{label}</text>',
        f'<rect x="{LABELS}" y="{y - 13}" width="{length}" height="16" fill="{colour}"/>',
        f'<text x="{LABELS + length + 8}" y="{y}">{value:,.{0 if value >= 100 else 1}f}</text>',
    ]
