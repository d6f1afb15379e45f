"""The README's table and plot, from the results of gpu.py. table.py writes them."""

import math
from dataclasses import dataclass
from html import escape
from typing import Any

Result = dict[str, Any]

TABLE_BATCHES = ("1", "32")
WIDTH, LEFT, RIGHT, TOP, ROW = 720, 215, 120, 58, 22
STYLE = """text { font: 13px system-ui, sans-serif; fill: #1f2328 } .note { fill: #59636e }
.end { text-anchor: end } .middle { text-anchor: middle } .strong { font-weight: 600 }
line { stroke: #d1d9e0 } line.level { stroke: #1f2328; stroke-dasharray: 3 3 } .bar { fill: #4c8fd6 }"""


@dataclass(frozen=True)
class Point:
    model: str
    batch: str
    us: float
    speed_up: float


def points_of(runs: list[Result]) -> list[Point]:
    """The plain fp16 rows in which Ferrule is accurate and every peer has a time, model by model."""
    rows = {
        row["case"]: row for run in runs for row in run["rows"] if not row["options"] and "ferrule" in row
    }
    points = []
    for row in rows.values():
        ours, theirs = row["ferrule"], list(row["peers"].values())
        is_timed = theirs and all("us" in side for side in (ours, *theirs))
        if row["precision"] == "fp16" and is_timed and ours["accurate"]:
            best = min(side["us"] for side in theirs)
            points.append(Point(row["title"], row["size"], ours["us"], best / ours["us"]))
    models = [point.model for point in points]
    return sorted(points, key=lambda point: models.index(point.model))


def rivals(runs: list[Result]) -> str:
    *others, last = dict.fromkeys(peer for run in runs for peer in run["peers"])
    return (
        f"the {'fastest' if others[1:] else 'faster'} of {', '.join(others)} and {last}" if others else last
    )


def table_rows(points: list[Point]) -> list[list[str]]:
    """For each model that has all of TABLE_BATCHES, its time and its speed-up at each."""
    rows = []
    for model in dict.fromkeys(point.model for point in points):
        by_batch = {point.batch: point for point in points if point.model == model}
        if all(batch in by_batch for batch in TABLE_BATCHES):
            shown = [by_batch[batch] for batch in TABLE_BATCHES]
            rows.append([model, *(cell for p in shown for cell in (f"{p.us:,.0f}", f"{p.speed_up:.2f}x"))])
    return rows


def plot(points: list[Point], title: str) -> str:
    """An SVG with a bar for each point's speed-up."""
    most = max(1, math.ceil(max(point.speed_up for point in points)))
    bottom = TOP + ROW * len(points)

    def x_of(speed_up: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * speed_up / most, 1)

    def text(x: float, y: float, style: str, words: str) -> str:
        return f'<text x="{x:g}" y="{y}" class="{style}">{escape(words)}</text>'

    def rule(speed_up: int, style: str) -> str:
        x = x_of(speed_up)
        return f'<line x1="{x}" x2="{x}" y1="{TOP - 4}" y2="{bottom}" class="{style}"/>'

    parts = [text(16, 24, "strong", title), text(LEFT - 10, TOP - 6, "note end", "batch")]
    parts.append(text(WIDTH - 16, TOP - 6, "note end", "us a run"))
    for tick in range(0, most + 1, math.ceil(most / 8)):
        parts += [rule(tick, "grid"), text(x_of(tick), bottom + 16, "note middle", f"{tick}x")]
    for position, point in enumerate(points):
        top, end = TOP + ROW * position, x_of(point.speed_up)
        if position == 0 or points[position - 1].model != point.model:
            parts.append(text(16, top + 14, "strong", point.model))
        parts += [
            text(LEFT - 10, top + 14, "end", point.batch),
            f'<rect x="{LEFT}" y="{top + 2}" width="{end - LEFT:.1f}" height="{ROW - 6}" class="bar"/>',
            text(end + 6, top + 14, "value", f"{point.speed_up:.2f}x"),
            text(WIDTH - 16, top + 14, "note end", f"{point.us:,.0f}"),
        ]
    size = f'width="{WIDTH}" height="{bottom + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {bottom + 28}" role="img">'
    background = f'<title>{escape(title)}</title><style>{STYLE}</style><rect {size} fill="#fff"/>'
    return "\n".join([head, background, *parts, rule(1, "level"), "</svg>\n"])
