#!/usr/bin/env python3
"""Draws a chart of docs/performance.md.

Usage: tools/plot.py ROWS.jsonl TITLE > chart.svg

The rows come from `cleat bench precision --json`, or from `tools/peers/pytorch.py gemm --json`.
It needs matplotlib.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

Row = dict[str, Any]

# Colours that colour-blind readers can tell apart, and dashes for where lines coincide.
PRECISIONS = {
    "f64": ("f64", "#0072b2", "solid"),
    "f32": ("f32", "#d55e00", "solid"),
    "f64_as_f32": ("stored f64, computed f32", "#009e73", "dashed"),
}
LAYOUTS = {
    "gemm": ("A·Bᵀ", "#0072b2"),
    "gemm_nn": ("A·B", "#d55e00"),
    "gemm_tn": ("Aᵀ·B", "#009e73"),
}
STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.h_pad": 0.09,
    "font.sans-serif": ["DejaVu Sans"],
    "grid.color": "#dddddd",
    "legend.frameon": False,
    # Text stays text, which keeps the file small, and the same rows give the same file.
    "svg.fonttype": "none",
    "svg.hashsalt": "cleat",
}


def precision_chart(rows: list[Row]) -> Figure:
    """Time and error by size, in a column for each kernel."""
    figure = Figure((9, 6.2), layout="constrained")
    columns = figure.subplots(2, 2, sharex=True).T
    for kernel, (time, error) in zip(("light", "heavy"), columns, strict=True):
        for axes, field, unit in (time, "median_us", 1e-6), (error, "error", 1):
            for precision, (label, colour, dashes) in PRECISIONS.items():
                points = {
                    int(row["name"].split("/")[2]): row[field] * unit
                    for row in rows
                    if row["name"].split("/")[1] == kernel
                    and row["precision"] == precision
                    and row[field] > 0
                }
                axes.plot([*points], [*points.values()], label=label, color=colour, ls=dashes)
            axes.set_xscale("log", base=2)
            axes.set_yscale("log")
            low, high = map(math.log10, axes.get_ylim())
            axes.set_ylim(10.0 ** math.floor(low), 10.0 ** math.ceil(high))
            axes.minorticks_off()
            axes.grid(axis="y")
        time.set_title(f"{kernel} kernel: time")
        time.yaxis.set_major_formatter(EngFormatter("s"))
        error.set(title=f"{kernel} kernel: error against f64", xlabel="elements")
        error.yaxis.set_major_formatter("{x:g}")
    return figure


def matmul_chart(rows: list[Row]) -> Figure:
    """A column for each precision, and in it a bar for each shape and layout, from a ratio of 1."""
    shapes = list(dict.fromkeys(row["name"].split("/")[1] for row in rows))
    precisions = list(dict.fromkeys(row["precision"] for row in rows))
    figure = Figure((9.5, 1.4 + 0.4 * len(shapes)), layout="constrained")
    columns = figure.subplots(1, len(precisions), sharex=True, sharey=True, squeeze=False)[0]
    for precision, axes in zip(precisions, columns, strict=True):
        for index, (suite, (label, colour)) in enumerate(LAYOUTS.items()):
            ratios = {
                shapes.index(row["name"].split("/")[1]): row["peer_us"] / row["median_us"]
                for row in rows
                if row["name"].split("/")[0] == suite and row["precision"] == precision
            }
            places = [shape + 0.25 * (index - 1) for shape in ratios]
            axes.hlines(places, 1, [*ratios.values()], colour, label=label, linewidth=5)
        axes.axvline(1, color="#555555", linewidth=1)
        axes.set_title(precision)
        axes.grid(axis="x")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    low, high = axes.get_xlim()
    axes.set(xlim=(min(low, 0.45), max(high, 2.2)), ylim=(len(shapes) - 0.4, -0.6))
    columns[0].set_yticks(range(len(shapes)), shapes)
    figure.supxlabel("cleat's speed over PyTorch's", fontsize="medium")
    return figure


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    rows = [json.loads(each) for each in Path(sys.argv[1]).read_text().splitlines()]
    matplotlib.rcParams.update(STYLE)
    if precisions := [row for row in rows if row["name"].startswith("precision/")]:
        figure = precision_chart(precisions)
    elif matmuls := [r for r in rows if "peer_us" in r and r["name"].split("/")[0] in LAYOUTS]:
        figure = matmul_chart(matmuls)
    else:
        sys.exit(f"{sys.argv[1]} has no rows to draw.\n\n{__doc__}")
    figure.suptitle(sys.argv[2], x=0.01, ha="left", weight="bold", parse_math=False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="upper right", ncols=3)
    figure.savefig(sys.stdout.buffer, format="svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
