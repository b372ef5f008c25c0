"""Commands that train and evaluate models."""

from typing import Any

import click

import tigersynth
from tigersynth.commands.common import (
    Decorator,
    combine_options,
    config_option,
    create_choice,
    gpu_option,
    register_command,
    seed_option,
)
from tigersynth.commands.formatting import Report

model_output_option = click.option(
    "-o", "--output", default="model", metavar="MODEL", help="Model directory."
)
retrieval_preset_option = click.option(
    "--preset", help="Settings preset: default, draft, large, pretrained or paper."
)
start_option = click.option(
    "--from", "start", metavar="MODEL", help="Initialise with this model's weights."
)
other_animals_option = click.option(
    "--other-animals",
    is_flag=True,
    help="Declare that names shared with the training data are different animals.",
)
training_options = combine_options(
    click.argument("data", nargs=-1),
    click.option("--minutes", type=float, help="Approximate duration, instead of --steps."),
    click.option("--steps", type=int, help="Number of optimiser steps.  [default: the preset's]"),
    seed_option,
    click.option("--weights", metavar="DIR", help="Pretrained backbones from the fetch command."),
    config_option,
    gpu_option,
)


def create_split_option(*splits: str, default: str) -> Decorator:
    """Return a `--split` option that accepts one of `splits`."""
    return click.option(
        "--split", type=create_choice(*splits), default=default, help="Dataset split to use."
    )


def parse_numbers(text: str) -> list[float]:
    """Return the comma- or space-separated numbers in `text`, with whole numbers as ints."""
    try:
        values = [float(token) for token in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f'"{text}" is not a list of numbers, such as 1,2,4') from None
    return [int(value) if value.is_integer() else value for value in values]


@register_command("train-retrieval run --minutes 20", uses_torch=True)
@model_output_option
@retrieval_preset_option
@start_option
@training_options
def run_train_retrieval(data: tuple[str, ...], **arguments: Any) -> Report:
    """Train a text-to-image retrieval model.

    DATA are runs (by default ./run), CSV files with captions, or RSTPReid JSON files.
    """
    return tigersynth.train_retrieval(*data, **arguments)


@register_command("train-reid atrw --method pgcfl --minutes 30", uses_torch=True)
@click.option("--method", help="Training method: pgcfl, triplet or dense.")
@model_output_option
@click.option(
    "--preset",
    help="Settings preset: default, paper, baseline (pgcfl); large, detector, finetune (dense).",
)
@click.option("--inputs", help="What triplet embeds: image, text or both.  [default: image]")
@start_option
@training_options
def run_train_reid(data: tuple[str, ...], **arguments: Any) -> Report:
    """Train a re-identification model.

    DATA are runs (by default ./run), ATRW, directories with a subdirectory for each individual,
    CSV files or RSTPReid JSON files.
    """
    return tigersynth.train_reid(*data, **arguments)


@register_command("evaluate atrw --model model --ranking ranking.json", uses_torch=True)
@click.argument("data", default="run")
@click.option(
    "--model", metavar="DIR", help="Model directory, or shipped.  [default: ./model, else shipped]"
)
@create_split_option("val", "test", default="test")
@click.option("--ranking", metavar="FILE", help="Write the ATRW challenge's ranking as JSON.")
@click.option(
    "--anchors", default=1, metavar="K", help="Start each text query at a random one of K anchors."
)
@other_animals_option
@gpu_option
def run_evaluate(**arguments: Any) -> Report:
    """Evaluate a model on individuals that are not in its training data."""
    return tigersynth.evaluate(**arguments)


@register_command('search "4r, c, 7r, b, /, r, e, 5r"', uses_torch=True)
@click.argument("text")
@click.argument("data", default="run")
@click.option("--model", default="model", metavar="DIR", help="Retrieval model directory.")
@create_split_option("train", "val", "test", default="test")
@click.option("--top", type=click.IntRange(1), default=5, help="Number of individuals to list.")
def run_search(**arguments: Any) -> Report:
    """Rank a dataset's individuals by their similarity to a description."""
    return tigersynth.search(**arguments)


@register_command("sweep anchors run --values 1,3,6 --minutes 5", uses_torch=True)
@click.argument("over", type=create_choice("individuals", "anchors", "removed"))
@click.option(
    "--values",
    type=parse_numbers,
    metavar="A,B,C",
    help="Values of the setting.  [default: the paper's range]",
)
@click.option("-o", "--output", default="sweep", metavar="DIR", help="Output directory.")
@create_split_option("val", "test", default="val")
@retrieval_preset_option
@training_options
def run_sweep(over: str, data: tuple[str, ...], **arguments: Any) -> Report:
    """Train and evaluate a retrieval model for each value of a setting.

    The results are written as a CSV file and a plot.
    """
    return tigersynth.sweep(over, *data, **arguments)


@register_command("fetch --preset paper -o weights")
@click.argument("names", nargs=-1)
@click.option("--preset", help="Fetch this preset's backbones.  [default: all presets but paper]")
@click.option("-o", "--output", default="weights", metavar="DIR", help="Output directory.")
def run_fetch(names: tuple[str, ...], **arguments: Any) -> Report:
    """Download pretrained backbones, for training offline.

    NAMES are repositories on the Hugging Face Hub.
    """
    return tigersynth.fetch(*names, **arguments)


@register_command("calibrate my_tigers --model model", uses_torch=True)
@click.argument("data")
@click.option("--model", required=True, metavar="DIR", help="Dense model directory to update.")
@create_split_option("train", "val", "test", default="val")
@other_animals_option
@click.option(
    "--distractors",
    default=0,
    metavar="N",
    help="Measure the thresholds of large catalogues on N synthetic flanks (500 to 20,000).",
)
def run_calibrate(**arguments: Any) -> Report:
    """Fit a dense model's thresholds for the verdicts "match" and "new".

    DATA contains individuals that are not in the model's training data.
    """
    return tigersynth.calibrate(**arguments)
