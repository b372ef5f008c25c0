"""Training and evaluating models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tigersynth.api import PathLike, to_optional_path

if TYPE_CHECKING:
    from reid.data.samples import Dataset
    from tigersynth.api.reports import (
        CalibrateReport,
        EvaluateReport,
        FetchReport,
        SearchReport,
        SweepResultsReport,
        TrainReport,
    )


def train_retrieval(
    *data: PathLike,
    output: PathLike = "model",
    preset: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    start: PathLike | None = None,
    weights: PathLike | None = None,
    config: PathLike | None = None,
    gpu: bool = False,
) -> TrainReport:
    """Train a text-to-image retrieval model, or resume its training.

    Args:
        *data: Runs, CSV files with captions, or RSTPReid JSON files (default: ./run).
        output: The model directory.
        preset: "default", "draft", "large", "pretrained" or "paper".
        minutes: The approximate duration of training, instead of `steps`.
        steps: The number of optimiser steps (default: the preset's).
        seed: The seed of all random sampling (default 0).
        start: A model whose weights initialise this one.
        weights: A directory of pretrained backbones from `fetch`.
        config: A TOML file with a [train] section.
        gpu: Train on a GPU.

    Returns:
        The `model` directory, the number of `steps`, and the `validation` metrics.
    """
    return train_reid(
        *data,
        method="retrieval",
        output=output,
        preset=preset,
        minutes=minutes,
        steps=steps,
        seed=seed,
        start=start,
        weights=weights,
        config=config,
        gpu=gpu,
    )


def train_reid(
    *data: PathLike,
    method: str | None = None,
    output: PathLike = "model",
    preset: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    inputs: str | None = None,
    start: PathLike | None = None,
    weights: PathLike | None = None,
    config: PathLike | None = None,
    gpu: bool = False,
) -> TrainReport:
    """Train a re-identification model, or resume its training.

    Args:
        *data: Runs, ATRW, directories with a subdirectory for each individual, CSV files or
            RSTPReid JSON files. The default is ./run, or for "dense" online data alone.
        method: "pgcfl", "triplet" or "dense". Resuming does not require it.
        output: The model directory.
        preset: "default", "paper", "baseline" (for pgcfl), or for dense "large", "detector" or
            "finetune".
        minutes: The approximate duration of training, instead of `steps`.
        steps: The number of optimiser steps (default: the preset's).
        seed: The seed of all random sampling (default 0).
        inputs: What a triplet model embeds: "image" (the default), "text" or "both".
        start: A model directory, or "shipped", whose weights initialise this model.
        weights: A directory of pretrained backbones from `fetch`.
        config: A TOML file with a [train] section.
        gpu: Train on a GPU.

    Returns:
        The `model` directory, the number of `steps`, and the `validation` metrics.
    """
    from reid.storage.model_directory import ModelDirectory
    from reid.training.train import TrainingRequest, train_model, trains_without_datasets

    overrides = {
        "minutes": minutes,
        "steps": steps,
        "seed": seed,
        "inputs": inputs,
        "start": os.fspath(start) if start else None,
    }
    request = TrainingRequest(
        method, overrides, preset, to_optional_path(config), to_optional_path(weights), gpu
    )
    model_directory = ModelDirectory(Path(output))
    is_online = not data and trains_without_datasets(method, model_directory)
    datasets = [] if is_online else _load_datasets(data, "train", "val")
    metadata = train_model(datasets, model_directory, request)
    report: TrainReport = {
        "model": str(output),
        "steps": metadata["steps"],
        "validation": metadata["validation"],
    }
    return _add_unreadable_images(report, *datasets)


def evaluate(
    data: PathLike = "run",
    *,
    model: PathLike | None = None,
    split: str = "test",
    ranking: PathLike | None = None,
    anchors: int = 1,
    other_animals: bool = False,
    gpu: bool = False,
) -> EvaluateReport:
    """Evaluate a model on individuals that are not in its training data.

    Args:
        data: A dataset in any format that `train_reid` accepts.
        model: A model directory, or "shipped". None selects ./model if it exists, else "shipped".
        split: "train", "val" or "test".
        ranking: A new JSON file for the ATRW challenge's ranking.
        anchors: Start each text query at a random one of this many minutiae nearest the anchor.
        other_animals: Declare that names shared with the training data are different animals.
        gpu: Run the model on a GPU.

    Returns:
        `mAP`, `top1` and `top5` as percentages, with their 95% confidence `intervals`.
    """
    from reid.evaluation.evaluate import evaluate_model
    from reid.settings import BUNDLED_MODEL
    from reid.storage.model_directory import ModelDirectory

    if model is None:
        model = "model" if Path("model").exists() else BUNDLED_MODEL
    (dataset,) = _load_datasets([data], split)
    model_directory = ModelDirectory.from_name(os.fspath(model))
    evaluation = evaluate_model(
        dataset, model_directory, split, gpu, to_optional_path(ranking), anchors, other_animals
    )
    report: EvaluateReport = {"model": os.fspath(model), **evaluation}
    return _add_unreadable_images(report, dataset)


def calibrate(
    data: PathLike,
    *,
    model: PathLike,
    split: str = "val",
    other_animals: bool = False,
    distractors: int = 0,
) -> CalibrateReport:
    """Fit and store a dense model's thresholds for the verdicts "match" and "new".

    Args:
        data: A dataset of individuals that are not in the model's training data.
        model: A dense model directory, whose model.json is updated.
        split: "train", "val" or "test".
        other_animals: Declare that names shared with the training data are different animals.
        distractors: The number of synthetic flanks, from 500 to 20,000, that measure the match
            threshold of large catalogues. With 0, it is extrapolated from `data`.

    Returns:
        The thresholds `match` and `new`, and the counts of `flanks` and `queries` behind them.
    """
    from reid.evaluation.calibrate import calibrate_model
    from reid.storage.model_directory import ModelDirectory

    (dataset,) = _load_datasets([data], split)
    model_directory = ModelDirectory(Path(model))
    thresholds = calibrate_model(dataset, model_directory, split, other_animals, distractors)
    report: CalibrateReport = {**thresholds}
    return _add_unreadable_images(report, dataset)


def search(
    text: str,
    data: PathLike = "run",
    *,
    model: PathLike = "model",
    split: str = "test",
    top: int = 5,
) -> SearchReport:
    """Rank the individuals of a dataset by their similarity to a text description.

    Args:
        text: ACE code or prose.
        data: A dataset in any format that `train_reid` accepts.
        model: A retrieval model directory.
        split: "train", "val" or "test".
        top: The number of individuals to return.

    Returns:
        `matches`, each with an `identity`, its `score` and the `path` of its best image.
    """
    from reid.evaluation.search import search_dataset
    from reid.storage.model_directory import ModelDirectory

    (dataset,) = _load_datasets([data], split)
    matches = search_dataset(text, dataset, ModelDirectory(Path(model)), split, top)
    report: SearchReport = {"matches": matches}
    return _add_unreadable_images(report, dataset)


def sweep(
    over: str,
    *data: PathLike,
    values: Iterable[float] | None = None,
    output: PathLike = "sweep",
    split: str = "val",
    preset: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    weights: PathLike | None = None,
    config: PathLike | None = None,
    gpu: bool = False,
) -> SweepResultsReport:
    """Train and evaluate a retrieval model for each value of one setting.

    Args:
        over: The setting to vary: "individuals", "anchors" or "removed".
        *data: The same as for `train_retrieval` (default: ./run).
        values: The values of the setting (default: the paper's range).
        output: The directory for the models, the table and the plot.
        split: The split on which each model is evaluated: "val" or "test".
        preset: A preset of `train_retrieval`.
        minutes: The approximate duration of the first training. The others use its step count.
        steps: The number of optimiser steps for each model, instead of `minutes`.
        seed: The seed of all random sampling (default 0).
        weights: A directory of pretrained backbones from `fetch`.
        config: A TOML file with a [train] section.
        gpu: Train and evaluate on a GPU.

    Returns:
        `rows`, with the metrics for each value, and the paths of the `table` and the `plot`.
    """
    from reid.training.sweeps import run_sweep
    from reid.training.train import TrainingRequest

    overrides = {"minutes": minutes, "steps": steps, "seed": seed}
    request = TrainingRequest(
        "retrieval", overrides, preset, to_optional_path(config), to_optional_path(weights), gpu
    )
    datasets = _load_datasets(data, *{"train", "val", split})
    results = run_sweep(over, datasets, list(values or ()), Path(output), request, split)
    report: SweepResultsReport = {**results}
    return _add_unreadable_images(report, *datasets)


def fetch(*names: str, preset: str | None = None, output: PathLike = "weights") -> FetchReport:
    """Download pretrained backbones from the Hugging Face Hub, for offline training.

    With neither `names` nor `preset`, download the backbones of every preset except "paper".

    Args:
        *names: Hub repository names, such as "timm/resnet18.a1_in1k".
        preset: Also download the backbones that this preset uses.
        output: The directory to write, which the training functions accept as `weights`.

    Returns:
        The `weights` directory, and the names of the downloaded `models`.
    """
    from reid.models.backbones import fetch_backbone
    from reid.settings import list_preset_backbones

    model_names = list(names)
    if preset or not names:
        model_names += list_preset_backbones(preset)
    for model_name in model_names:
        fetch_backbone(model_name, Path(output))
    return {"weights": str(output), "models": model_names}


def _load_datasets(paths: Iterable[PathLike], *splits: str) -> list[Dataset]:
    from reid.data.sources import load_dataset

    return [load_dataset(Path(path), *splits) for path in paths or ["run"]]


def _add_unreadable_images[R: Mapping[str, object]](report: R, *datasets: Dataset) -> R:
    from synth.io.image_checks import add_unreadable

    reasons = {path: reason for dataset in datasets for path, reason in dataset.unreadable.items()}
    return add_unreadable(report, reasons)
