"""The dermatoglyphic paper's sweeps: one retrieval model for each value of a setting."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from reid.data.samples import Dataset
from reid.evaluation.evaluate import EvaluationReport, evaluate_model
from reid.storage.model_directory import ModelDirectory
from reid.training.distributed import get_world_size
from reid.training.plots import plot_sweep
from reid.training.train import TrainingRequest, train_model
from synth.common.errors import TigersynthError
from synth.io.atomic import write_bytes
from synth.io.csv_files import encode_csv
from synth.io.json_files import write_json
from synth.io.output_checks import check_output_directory


@dataclass(frozen=True)
class Sweep:
    """The definition of a sweep."""

    setting_name: str
    axis_label: str
    default_values: tuple[float, ...]
    query_anchor_count: int = 1  # above 1, queries start at a wrong anchor


class SweepRow(TypedDict):
    """The metrics of one model, in percent. The keys are the columns of the CSV table."""

    value: float  # of the swept setting
    top1: float
    top1_low: float  # bounds of the 95% interval
    top1_high: float
    top5: float
    mAP: float
    individuals: int
    pictures: int


class SweepReport(TypedDict):
    """The result of a sweep."""

    split: str
    rows: list[SweepRow]
    table: str  # path of the CSV file
    plot: str  # path of the PNG file


SWEEPS = {
    "individuals": Sweep("synthetic_individuals", "synthetic individuals", (*range(0, 2001, 200),)),
    "anchors": Sweep("anchors", "anchors in training, k", (1, 2, 4, 6, 8, 10), 6),
    "removed": Sweep(
        "removed", "fraction of minutiae removed in training", (0, 0.1, 0.2, 0.4, 0.6)
    ),
}


def run_sweep(
    sweep_name: str,
    datasets: list[Dataset],
    values: list[float] | None,
    output_directory: Path,
    request: TrainingRequest,
    split: str,
) -> SweepReport:
    """Train or resume one model per value, evaluate each, and write a table and a plot.

    Args:
        sweep_name: A key of `SWEEPS`.
        datasets: The training data. Evaluation uses the first real dataset, or else the first run.
        values: The values of the swept setting; None or empty selects the sweep's defaults.
        output_directory: Receives the model directories, the table and the plot.
        request: The training options that all models share.
        split: The split to evaluate on.
    """
    if sweep_name not in SWEEPS:
        raise TigersynthError(f'no sweep "{sweep_name}". Choose from {", ".join(SWEEPS)}')
    if get_world_size() > 1:
        raise TigersynthError(
            f"a sweep runs in one process, not {get_world_size()}. Start it without torchrun"
        )
    sweep, marker_path = SWEEPS[sweep_name], output_directory / "sweep.json"
    check_output_directory(marker_path, "a sweep")
    evaluation_dataset = min(datasets, key=lambda dataset: dataset.is_synthetic)
    if sweep_name == "individuals" and not values:
        values = _list_feasible_individual_counts(sweep, datasets)
    rows = []
    for value in sorted(set(values or sweep.default_values)):
        model_directory = ModelDirectory(output_directory / f"{sweep_name}-{value:g}")
        write_json(marker_path, {"split": split})
        value_request = replace(request, options={**request.options, sweep.setting_name: value})
        step_count = train_model(datasets, model_directory, value_request)["steps"]
        # Later models reuse the first one's step count, whatever `minutes` or `epochs` would give.
        fixed_duration = {"minutes": None, "steps": step_count}
        request = replace(request, options={**request.options, **fixed_duration})
        report = evaluate_model(
            evaluation_dataset,
            model_directory,
            split,
            request.use_gpu,
            anchor_count=sweep.query_anchor_count,
        )
        rows.append(_build_row(value, report))
    table_path = output_directory / f"{sweep_name}.csv"
    plot_path = output_directory / f"{sweep_name}.png"
    write_bytes(
        table_path, encode_csv([rows[0].keys(), *(row.values() for row in rows)], with_bom=False)
    )
    plot_sweep(rows, sweep.axis_label, plot_path)
    return SweepReport(split=split, rows=rows, table=str(table_path), plot=str(plot_path))


def _list_feasible_individual_counts(sweep: Sweep, datasets: list[Dataset]) -> list[float]:
    """Return the default counts of synthetic individuals that `datasets` can train with."""
    runs = [dataset for dataset in datasets if dataset.is_synthetic]
    max_count = len({sample.individual for run in runs for sample in run.get_split("train")})
    min_count = 2 if len(runs) == len(datasets) else 0
    counts = [count for count in sweep.default_values if min_count <= count <= max_count]
    return counts or [max_count]


def _build_row(value: float, report: EvaluationReport) -> SweepRow:
    top1_low, top1_high = report["intervals"]["top1"]
    return SweepRow(
        value=value,
        top1=report["top1"],
        top1_low=top1_low,
        top1_high=top1_high,
        top5=report["top5"],
        mAP=report["mAP"],
        individuals=report["individuals"],
        pictures=report["pictures"],
    )
