"""Draws the `speed` section of a file that `python -m benchmarks --json` saved."""

import argparse
import json
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.report import speed_ratios

WIN, LOSS = "#2a7ab0", "#c8553d"
TICKS = (0.9, 1, 1.25, 1.5, 2, 3, 4)


def draw(saved: dict) -> Figure:
    ratios = {name: speed_ratios(result) for name, result in saved["speed"].items()}
    machine = saved["machine"]
    figure = Figure(figsize=(10, 0.19 * len(ratios) + 1), layout="constrained")
    figure.suptitle(
        f"Triton {machine['triton']}'s time over Despina's, on an "
        f"{machine['gpu and driver'].partition(',')[0]}"
    )
    titles = {"same": "same configuration", "tuned": "each at its best configuration"}
    panels = figure.subplots(1, len(titles), sharex=True, sharey=True)
    for axes, (kind, title) in zip(panels, titles.items(), strict=True):
        # A kernel with one configuration has no other best.
        values = [each.get(kind, each["same"]) for each in ratios.values()]
        colours = [WIN if value >= 1 else LOSS for value in values]
        bars = axes.barh(list(ratios), [value - 1 for value in values], left=1, color=colours)
        axes.bar_label(bars, [f"{value:.2f}" for value in values], padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.6)
        axes.set(title=title, xscale="log", xlim=(0.8, 5), ylim=(len(values), -1))
        axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
        axes.minorticks_off()
        axes.tick_params(labelsize=8)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    mpl.rcParams["svg.fonttype"] = "none"
    draw(json.loads(arguments.results.read_bytes())).savefig(arguments.picture)


if __name__ == "__main__":
    main()
