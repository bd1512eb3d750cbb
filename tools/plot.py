#!/usr/bin/env python3
"""Draws a chart of docs/performance.md.

Usage: tools/plot.py ROWS.jsonl TITLE > chart.svg

The rows come from `cleat bench precision --json`, or from `tools/peers/pytorch.py gemm --json`.
"""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

Points = list[tuple[float, float]]
Series = dict[str, Points]

PANEL_WIDTH, PANEL_HEIGHT = 330, 200
LEFT, TOP, GAP = 70, 75, 80

# Colours that colour-blind readers can tell apart, and dashes for where lines coincide.
STYLES = {
    "f64": ("f64", "#0072b2", "none"),
    "f32": ("f32", "#d55e00", "none"),
    "f64_as_f32": ("stored f64, computed f32", "#009e73", "6 4"),
}
LAYOUTS = {
    "gemm": ("A·Bᵀ", "#0072b2"),
    "gemm_nn": ("A·B", "#d55e00"),
    "gemm_tn": ("Aᵀ·B", "#009e73"),
}


def text(x: float, y: float, words: str, anchor: str = "middle", weight: str = "normal") -> str:
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def line(points: Points, colour: str, dashes: str = "none", width: int = 2) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    style = f'stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
    return f'<polyline points="{path}" fill="none" {style}/>'


def time_label(power: int) -> str:
    unit = min(max(power // 3, 0), 2)
    return f"{10.0 ** (power - 3 * unit):g} {('µs', 'ms', 's')[unit]}"


def panel(
    left: float, top: float, title: str, series: Series, label: Callable[[int], str]
) -> Iterator[str]:
    """One plot with logarithmic axes. Points are (log2 of the elements, log10 of the value)."""
    points = [point for each in series.values() for point in each]
    last = max(max(x for x, _ in points), 1)
    low = math.floor(min(y for _, y in points))
    high = max(math.ceil(max(y for _, y in points)), low + 1)

    def place(x: float, y: float) -> tuple[float, float]:
        return left + PANEL_WIDTH * x / last, top + PANEL_HEIGHT * (high - y) / (high - low)

    yield text(left, top - 12, title, "start", "bold")
    for power in range(low, high + 1):
        yield line([place(0, power), place(last, power)], "#dddddd", width=1)
        yield text(left - 8, place(0, power)[1] + 4, label(power), "end")
    for power in range(0, int(last) + 1, 4):
        superscript = str(power).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))
        yield text(place(power, low)[0], top + PANEL_HEIGHT + 18, "2" + superscript)
    yield text(left + PANEL_WIDTH / 2, top + PANEL_HEIGHT + 36, "elements")
    for precision, each in series.items():
        yield line([place(x, y) for x, y in each], *STYLES[precision][1:])


def opening(width: float, height: float, title: str) -> Iterator[str]:
    font = 'font-family="sans-serif" font-size="13"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {font}>'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(LEFT, 24, title, "start", "bold")


def precision_chart(rows: list[dict[str, Any]], title: str) -> Iterator[str]:
    width = LEFT + 2 * PANEL_WIDTH + GAP + 25
    yield from opening(width, TOP + 2 * PANEL_HEIGHT + GAP + 50, title)
    for index, (name, colour, dashes) in enumerate(STYLES.values()):
        x = width - 400 + 90 * index
        yield line([(x, 20), (x + 30, 20)], colour, dashes)
        yield text(x + 36, 24, name, "start")

    measures: list[tuple[str, str, Callable[[int], str]]] = [
        ("median_us", "time", time_label),
        ("error", "error against f64", lambda power: f"1e{power}"),
    ]
    for down, (field, measure, label) in enumerate(measures):
        for across, kernel in enumerate(("light", "heavy")):
            series: Series = defaultdict(list)
            for row in rows:
                _, name, count = row["name"].split("/")
                if name == kernel and row[field] > 0:
                    point = math.log2(int(count)), math.log10(row[field])
                    series[row["precision"]].append(point)
            left, top = LEFT + across * (PANEL_WIDTH + GAP), TOP + down * (PANEL_HEIGHT + GAP)
            yield from panel(left, top, f"{kernel} kernel: {measure}", series, label)
    yield "</svg>"


def products_chart(rows: list[dict[str, Any]], title: str) -> Iterator[str]:
    """A column for each precision, and in it a bar for each shape and layout, from a ratio of 1."""
    shapes = list(dict.fromkeys(row["name"].split("/")[1] for row in rows))
    precisions = list(dict.fromkeys(row["precision"] for row in rows))
    margin, column, band = 140, 190, 34
    width, bottom = margin + column * max(len(precisions), 4), TOP + band * len(shapes)

    def place(precision: str, ratio: float) -> float:
        doublings = min(max(math.log2(ratio), -1.2), 2.2)
        return margin + column * precisions.index(precision) + 45 * (1.4 + doublings)

    yield from opening(width, bottom + 55, title)
    for index, (name, colour) in enumerate(LAYOUTS.values()):
        x = width - 250 + 80 * index
        yield line([(x, 20), (x + 20, 20)], colour, width=7)
        yield text(x + 26, 24, name, "start")
    for index, shape in enumerate(shapes):
        yield text(margin - 8, TOP + band * (index + 0.62), shape, "end")
    for precision in precisions:
        yield text(place(precision, 1), TOP - 12, precision, weight="bold")
        for ratio in 0.5, 1, 2, 4:
            tick = place(precision, ratio)
            colour = "#555555" if ratio == 1 else "#dddddd"
            yield line([(tick, TOP), (tick, bottom)], colour, width=1)
            yield text(tick, bottom + 18, f"{ratio:g}")
    yield text((margin + width) / 2, bottom + 42, "cleat's speed over PyTorch's")
    for row in rows:
        suite, shape = row["name"].split("/")
        y = TOP + band * shapes.index(shape) + 9 + 8 * list(LAYOUTS).index(suite)
        ends = (
            place(row["precision"], 1),
            place(row["precision"], row["peer_us"] / row["median_us"]),
        )
        yield line([(end, y) for end in ends], LAYOUTS[suite][1], width=7)
    yield "</svg>"


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    rows = [json.loads(each) for each in Path(sys.argv[1]).read_text().splitlines()]
    if precisions := [row for row in rows if row["name"].startswith("precision/")]:
        print("\n".join(precision_chart(precisions, sys.argv[2])))
    elif products := [r for r in rows if "peer_us" in r and r["name"].split("/")[0] in LAYOUTS]:
        print("\n".join(products_chart(products, sys.argv[2])))
    else:
        sys.exit(f"{sys.argv[1]} has no rows to draw.\n\n{__doc__}")


if __name__ == "__main__":
    main()
