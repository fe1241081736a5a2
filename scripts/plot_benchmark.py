"""Draws the manual's plots from what `shoal bench --save` wrote: `plot_benchmark.py TABLE.json SIZES.json FOLDER`."""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

HEADLINE = ("saxpy", "stencil", "reduce", "inclusive_scan", "copy_if", "histogram", "sort", "sort_by_key", "merge_sort")
COLOURS = {"cuda": "#d08a1d", "vulkan": "#b5363b", "opencl": "#3c8d5a", "webgpu": "#2f6db5"}


def read(path: str) -> tuple[str, list[dict[str, Any]]]:
    report = json.loads(Path(path).read_text(encoding="utf-8"))
    rows = [row for row in report["results"] if row["seconds"] and row["device"] in COLOURS]
    return report["devices"][rows[0]["device"]], rows


def colours_of(rows: list[dict[str, Any]]) -> dict[str, str]:
    return {device: colour for device, colour in COLOURS.items() if any(row["device"] == device for row in rows)}


def headline(card: str, rows: list[dict[str, Any]]) -> Figure:
    figure = Figure((9, 3), layout="constrained")
    axes = figure.subplots()
    ratios = {(row["job"], row["device"]): row["ratio"] for row in rows}
    colours = colours_of(rows)
    width = 0.84 / len(colours)
    for place, (device, colour) in enumerate(colours.items()):
        positions = [k + width * (place - (len(colours) - 1) / 2) for k in range(len(HEADLINE))]
        bars = axes.bar(positions, [ratios[job, device] for job in HEADLINE], width, color=colour, label=device)
        axes.bar_label(bars, fmt="%.2f", fontsize=5.5)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(HEADLINE)), HEADLINE, fontsize=8)
    axes.set(ylabel="speed, where CUDA or CUB is 1", title=f"$2^{{28}}$ elements on an {card}")
    axes.legend(ncols=len(colours), frameon=False, loc="upper left")
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def throughput(card: str, rows: list[dict[str, Any]]) -> Figure:
    jobs = list(dict.fromkeys(row["job"] for row in rows))
    figure = Figure((3 * len(jobs), 3.2), layout="constrained")
    for job, axes in zip(jobs, figure.subplots(1, len(jobs), sharey=True, squeeze=False)[0], strict=True):
        own = sorted((row for row in rows if row["job"] == job), key=lambda row: row["size"])
        peer = {row["size"]: row["size"] / row["peer_seconds"] for row in own}
        axes.loglog(list(peer), list(peer.values()), "k--", label=own[0]["peer"])
        for device, colour in colours_of(own).items():
            rates = {row["size"]: row["size"] / row["seconds"] for row in own if row["device"] == device}
            axes.loglog(list(rates), list(rates.values()), color=colour, label=device)
        axes.set_xscale("log", base=2)
        axes.set_xticks([size for size in peer if size.bit_length() % 4 == 3])
        axes.set(title=job, xlabel="elements")
    figure.axes[0].set_ylabel("elements a second")
    figure.axes[0].legend(frameon=False)
    figure.suptitle(card)
    return figure


def main(table: str, sizes: str, folder: str) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shoal"})
    for name, figure in (("headline", headline(*read(table))), ("throughput", throughput(*read(sizes)))):
        figure.savefig(Path(folder, f"{name}.svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
