"""Commands that generate, render and export a synthetic dataset."""

from typing import Any

import click

import tigersynth
from tigersynth.commands.common import (
    combine_options,
    config_option,
    create_choice,
    gpu_option,
    hython_option,
    register_command,
    run_argument,
    seed_option,
    workers_option,
)
from tigersynth.commands.formatting import Report

backgrounds_option = click.option(
    "--backgrounds", metavar="DIR", help="Empty camera-trap frames.  [default: procedural forests]"
)
mesh_options = combine_options(
    click.option("--mesh", metavar="FILE", help="Rigged glTF animal.  [default: built-in tiger]"),
    click.option(
        "--rig",
        metavar="FILE",
        help="TOML file that names the mesh's joints.  [default: the mesh's path with .toml]",
    ),
)
render_options = combine_options(
    run_argument,
    click.option("--views", type=int, help="Images of each individual.  [default: 12]"),
    click.option(
        "--scenes", type=int, help="Scenes to bake.  [default: one per 100 images, at least 36]"
    ),
    click.option("--size", type=int, help="Length of the animal in traced pixels.  [default: 440]"),
    click.option(
        "--frames",
        "framing",
        flag_value="frame",
        default=None,
        help="Render whole frames instead of crops.",
    ),
    click.option(
        "--exact/--shaded",
        default=None,
        help="Path trace every image, or shade a bake.  [default: shaded]",
    ),
    click.option("--backend", help="Renderer: blender or houdini.  [default: blender]"),
    click.option("--preset", help="Settings preset: default, diverse, draft or paper."),
    backgrounds_option,
    click.option(
        "--share-backgrounds",
        flag_value=True,
        default=None,
        help="Let every split use every background.  [default: disjoint]",
    ),
    click.option("--hdri", metavar="DIR", help="Environment maps, as .hdr or .exr files."),
    mesh_options,
    click.option("--harmoniser", metavar="FILE", help="Weights from train-harmoniser."),
    config_option,
    hython_option,
)


@register_command("generate --individuals 2000")
@click.option("--individuals", type=int, help="Number of flanks; an animal has two.")
@seed_option
@click.option("-o", "--output", "run", default="run", metavar="RUN", help="Run directory.")
@click.option("--preset", help="Settings preset: default or paper.")
@click.option("--templates", metavar="DIR", help="Stripe cut-outs to use as minutia templates.")
@click.option("--coats", metavar="DIR", help="Complete stripe maps, which get no captions.")
@click.option("--species", metavar="FILE", help="Species TOML file.  [default: the tiger]")
@config_option
@workers_option
def run_generate(**arguments: Any) -> Report:
    """Generate a coat for each individual."""
    return tigersynth.generate(**arguments)


@register_command("render --backgrounds empty_frames")
@render_options
@click.option("--shard", metavar="I/N", help="Render only shard I of N, counted from 0.")
@click.option(
    "--only", type=create_choice("bakes", "pictures", "index"), help="Run only this step."
)
@gpu_option
@workers_option
def run_render(**arguments: Any) -> Report:
    """Render the images of a run, with their captions and labels."""
    return tigersynth.render(**arguments)


@register_command("farm --engine slurm --shards 40 --partition batch --time 1:00:00")
@click.option("--engine", type=create_choice("slurm", "openjd"), required=True, help="Scheduler.")
@click.option("--shards", type=int, required=True, help="Number of shards.")
@click.option("--account", help="Slurm account.")
@click.option("--partition", help="Slurm partition.")
@click.option("--time", help="Time limit per task: minutes, or a time such as 2:30:00.")
@click.option(
    "--memory", "--mem", help="Memory per task, such as 8G.  [default on Slurm: 2G per core]"
)
@click.option("--cpus", type=int, help="Cores per task.  [default on Slurm: 2]")
@click.option("--gpus", default=0, help="GPUs per path-tracing task.")
@click.option("--setup", metavar="FILE", help="Shell script that each task sources first.")
@click.option("--dry-run", is_flag=True, help="Show what would be submitted, and write nothing.")
@render_options
def run_farm(**arguments: Any) -> Report:
    """Render on a farm. Repeat the command to submit only the unfinished shards."""
    return tigersynth.farm(**arguments)


@register_command("status run")
@run_argument
def run_status(**arguments: Any) -> Report:
    """Report a run's progress, failed tasks and estimated remaining time."""
    return tigersynth.status(**arguments)


@register_command("export run --format coco -o coco")
@run_argument
@click.option("--format", required=True, help="coco, rstpreid, wildlife, textures, usd or hda.")
@click.option("-o", "--output", required=True, metavar="DIR", help="New or empty directory.")
@click.option(
    "--individual",
    type=int,
    help="Identity whose coat is exported.  [default: all for textures, 0 for usd and hda]",
)
@click.option("--scene", type=int, help="Scene index, for usd and hda.  [default: 0]")
@hython_option
def run_export(**arguments: Any) -> Report:
    """Export a run as a dataset or as 3D assets."""
    return tigersynth.export(**arguments)


@register_command("preview --overlay --blend tiger.blend")
@run_argument
@click.option("-o", "--output", metavar="FILE", help="New image file.  [default: RUN/preview.jpg]")
@click.option("--count", default=16, help="Number of images on the sheet.")
@click.option("--overlay", is_flag=True, help="Draw the minutiae and the scan path.")
@click.option("--blend", metavar="FILE", help="Also save a scene, with its armature and fur.")
@click.option("--scene", default=0, help="Scene index, for --blend.")
@click.option("--individual", default=0, help="Identity whose coat is saved, for --blend.")
@backgrounds_option
@mesh_options
@config_option
def run_preview(**arguments: Any) -> Report:
    """Draw a contact sheet of a run's images.

    Before the run has any images, the sheet shows rasterised approximations without fur.
    """
    return tigersynth.preview(**arguments)


@register_command("train-harmoniser run -o harmoniser.safetensors", uses_torch=True)
@run_argument
@click.option(
    "-o", "--output", default="harmoniser.safetensors", metavar="FILE", help="New weights file."
)
@click.option("--steps", type=click.IntRange(1), default=3000, help="Number of optimiser steps.")
@click.option("--seed", default=0, help="Seed of all random sampling.")
def run_train_harmoniser(**arguments: Any) -> Report:
    """Train the network that matches an animal's colours to its background."""
    return tigersynth.train_harmoniser(**arguments)
