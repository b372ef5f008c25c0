"""PNG plots of training curves and sweep results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from reid.storage.weights import LogRow
from synth.io.atomic import open_atomic

PLOT_DPI = 110


def plot_training_curves(log: list[LogRow], output_path: Path) -> None:
    """Plot the losses and the validation metrics of `log` against the step."""
    figure = Figure((10, 4), layout="constrained")
    loss_axes, metric_axes = figure.subplots(1, 2, sharex=True)
    for column in dict.fromkeys(column for row in log for column in row if column != "step"):
        steps, values = zip(*((row["step"], row[column]) for row in log if column in row))
        axes, marker = (metric_axes, "o") if column.startswith("validation") else (loss_axes, "")
        axes.plot(steps, values, marker=marker, label=column.replace("_", " "))
    for axes, y_label in ((loss_axes, "loss"), (metric_axes, "percent")):
        axes.set(xlabel="step", ylabel=y_label)
        if axes.lines:
            axes.legend()
    _save_figure(figure, output_path)


def plot_sweep(rows: Sequence[Mapping[str, Any]], x_label: str, output_path: Path) -> None:
    """Plot the metrics of each `SweepRow` in `rows` against the swept value."""
    figure = Figure((6, 4), layout="constrained")
    axes, values = figure.subplots(), [row["value"] for row in rows]
    for metric in ("top1", "top5", "mAP"):
        axes.plot(values, [row[metric] for row in rows], marker="o", label=metric)
    lower_bounds = [row["top1_low"] for row in rows]
    upper_bounds = [row["top1_high"] for row in rows]
    axes.fill_between(values, lower_bounds, upper_bounds, alpha=0.15, label="top1, 95% interval")
    axes.set(xlabel=x_label, ylabel="percent", xticks=values)
    axes.legend()
    _save_figure(figure, output_path)


def _save_figure(figure: Figure, output_path: Path) -> None:
    with open_atomic(output_path) as file:
        figure.savefig(file, format="png", dpi=PLOT_DPI)
