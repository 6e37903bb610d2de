"""Tables and plots of a measurement over a range of sizes."""

from __future__ import annotations

import csv
import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

from despina import log


@dataclass(eq=False)
class Benchmark:
    """One plot. The function is measured at each of `x_vals` for each of `line_vals`.

    An item of `x_vals` has a value for each of `x_names`, or is one value for them all. `args` go
    to every call, and `styles` has a (colour, line style) for each line.
    """

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[Sequence[Any]] | None = None


class _Results:
    """The measurements of one Benchmark."""

    def __init__(self, bench: Benchmark, fn: Callable[..., Any], extra: dict[str, Any]) -> None:
        if len(bench.line_names) != len(bench.line_vals):
            raise ValueError(f"{bench.plot_name} needs one of line_names for each of line_vals")
        self.bench = bench
        self.points = [self._point(x) for x in bench.x_vals]
        self.labels = [f"{name} ({bench.ylabel})" for name in bench.line_names]
        self.lines: list[list[tuple[Any, ...]]] = [[] for _ in bench.line_vals]
        """For each line, a (value, low, high) or a (value,) at each point."""
        for point in self.points:
            for line, choice in zip(self.lines, bench.line_vals, strict=True):
                result = fn(**point, **{bench.line_arg: choice}, **bench.args, **extra)
                is_range = hasattr(result, "__len__") and getattr(result, "ndim", 1) != 0
                line.append(tuple(result) if is_range else (result,))

    def _point(self, x: Any) -> dict[str, Any]:
        names = self.bench.x_names
        values = x if isinstance(x, (list, tuple)) else [x] * len(names)
        if len(values) != len(names):
            raise ValueError(f"{x} must have a value for each of {', '.join(names)}")
        return dict(zip(names, values, strict=True))

    def table(self, difference: bool) -> tuple[list[str], list[list[Any]]]:
        header = [*self.bench.x_names, *self.labels]
        rows = [
            [*point.values(), *(line[index][0] for line in self.lines)]
            for index, point in enumerate(self.points)
        ]
        if difference and len(self.lines) == 2:
            return [*header, "Diff"], [[*row, row[-1] - row[-2]] for row in rows]
        return header, rows

    def plot(self, show: bool, path: Path | None) -> None:
        from matplotlib import pyplot

        bench = self.bench
        figure, axes = pyplot.subplots()
        xs = [point[bench.x_names[0]] for point in self.points]
        for index, (label, line) in enumerate(zip(self.labels, self.lines, strict=True)):
            colour, style = bench.styles[index][:2] if bench.styles else (None, None)
            values, *bounds = ([float(y) for y in ys] for ys in zip(*line, strict=False))
            (drawn,) = axes.plot(xs, values, label=label, color=colour, linestyle=style)
            if len(bounds) == 2:
                axes.fill_between(xs, *bounds, alpha=0.15, color=drawn.get_color())
        axes.legend()
        axes.set(xlabel=bench.xlabel or bench.x_names[0], ylabel=bench.ylabel)
        if bench.x_log:
            axes.set_xscale("log")
        if bench.y_log:
            axes.set_yscale("log")
        if path:
            figure.savefig(path)
        if show:
            pyplot.show()
        pyplot.close(figure)


def _cells(row: Sequence[Any], digits: int) -> list[str]:
    return [f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row]


def _print_table(title: str, header: list[str], rows: list[list[Any]]) -> None:
    lines = [header, *(_cells(row, 6) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"{title}:")
    for line in lines:
        print("  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)))


class Mark:
    """A function with the benchmarks to run it through."""

    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn = fn
        self.benchmarks = benchmarks

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: Any = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: Any,
    ) -> Any:
        """Measures. Into `save_path` go a .csv and a .png for each benchmark, and results.html.

        Plots need matplotlib, and `return_df` pandas. Other keywords go to the function.
        """
        if return_df:
            import pandas
        folder = Path(save_path) if save_path else None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        listed = [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks
        tables = []
        for bench in listed:
            results = _Results(bench, self.fn, kwargs)
            header, rows = results.table(diff_col)
            tables.append((header, rows))
            if print_data:
                _print_table(bench.plot_name, header, rows)
            if folder:
                with open(folder / f"{bench.plot_name}.csv", "w", encoding="utf-8") as file:
                    writer = csv.writer(file, lineterminator="\n")
                    writer.writerows([header, *(_cells(row, save_precision) for row in rows)])
                _write_index(folder, listed[: len(tables)])
            if bench.plot_name and rows and (show_plots or folder):
                _plot(results, show_plots, folder / f"{bench.plot_name}.png" if folder else None)
        if not return_df:
            return None
        frames = [pandas.DataFrame(rows, columns=header) for header, rows in tables]
        return frames[0] if isinstance(self.benchmarks, Benchmark) else frames


def _plot(results: _Results, show: bool, path: Path | None) -> None:
    if find_spec("matplotlib"):
        results.plot(show, path)
    else:
        log.notice_once("no plots are drawn, since matplotlib is not installed")


def _write_index(folder: Path, benchmarks: Sequence[Benchmark]) -> None:
    images = "".join(
        f'<img src="{quote(bench.plot_name)}.png" alt="{html.escape(bench.plot_name)}">\n'
        for bench in benchmarks
    )
    page = f'<!doctype html>\n<meta charset="utf-8">\n<title>Results</title>\n{images}'
    (folder / "results.html").write_text(page, encoding="utf-8")


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[..., Mark]:
    """Decorates a function that returns a measurement, or one with its low and high bounds."""
    return lambda fn: Mark(fn, benchmarks)
