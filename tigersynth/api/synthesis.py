"""Generating, rendering and exporting a synthetic dataset."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from tigersynth.api import PathLike, to_optional_path

if TYPE_CHECKING:
    from synth.exports.export import ExportReport
    from synth.farms.status import StatusReport
    from synth.farms.submission import FarmReport
    from synth.pipeline.generate import GenerateReport
    from synth.pipeline.preview import PreviewReport
    from synth.pipeline.render import RenderReport
    from synth.pipeline.resources import RenderResources
    from synth.pipeline.train_harmoniser import HarmoniserReport
    from synth.renderers.base import RendererOptions
    from synth.runs.directory import RunDirectory
    from synth.runs.labels import DenseLabels

RENDER_SETTING_NAMES = (
    "views",
    "scenes",
    "size",
    "framing",
    "exact",
    "backend",
    "share_backgrounds",
)


class RenderOptions(TypedDict, total=False):
    """The keywords that `render` and `farm` share and record in the run. See `render`."""

    views: int | None
    scenes: int | None
    size: int | None
    framing: str | None
    exact: bool | None
    backend: str | None
    preset: str | None
    config: PathLike | None
    backgrounds: PathLike | None
    share_backgrounds: bool | None
    hdri: PathLike | None
    mesh: PathLike | None
    rig: PathLike | None
    harmoniser: PathLike | None


def generate(
    run: PathLike = "run",
    *,
    individuals: int | None = None,
    seed: int | None = None,
    preset: str | None = None,
    templates: PathLike | None = None,
    coats: PathLike | None = None,
    species: PathLike | None = None,
    config: PathLike | None = None,
    workers: int | None = None,
) -> GenerateReport:
    """Generate a coat for each individual, or resume an interrupted generation.

    A setting that is None takes its value from `config`, the preset or the existing run.

    Args:
        run: The run directory. It is created if it does not exist.
        individuals: The number of flanks; an animal has two. A new run requires it, unless
            `coats` or `config` determines it.
        seed: The seed of all random sampling (default 0).
        preset: "default" or "paper".
        templates: A directory of stripe cut-outs to use as minutia templates.
        coats: A directory of complete stripe maps, one for each individual. They get no captions.
        species: A species TOML file (default: the tiger).
        config: A TOML file with a [generate] section.
        workers: The number of processes (default: one for each core, up to 8).

    Returns:
        The path of the `run` and its number of `individuals`.
    """
    from synth.pipeline.generate import generate_run

    overrides = {"individuals": individuals, "seed": seed}
    input_paths = _to_optional_paths(templates=templates, coats=coats, species=species)
    config_path = to_optional_path(config)
    return generate_run(_open_run(run), overrides, input_paths, preset, config_path, workers)


def render(
    run: PathLike = "run",
    *,
    shard: str | None = None,
    only: str | None = None,
    gpu: bool = False,
    hython: PathLike | None = None,
    workers: int | None = None,
    **settings: Unpack[RenderOptions],
) -> RenderReport:
    """Render the images and labels of a run or of one shard, or resume or repair a render.

    Args:
        run: A run directory that `generate` has finished.
        shard: "I/N" renders shard I of N, counted from 0. None renders the whole run.
        only: Run only the step "bakes", "pictures" or "index".
        gpu: Path trace on a GPU.
        hython: Houdini's Python interpreter. None searches $HFS/bin, then PATH.
        workers: The number of processes (default: one for each core, up to 8).
        **settings: Each of these defaults to its value in `config`, the preset or the run.
            views: Images of each individual (default 12).
            scenes: Scenes to bake (default: one for every 100 images, and at least 36).
            size: The animal's length in traced pixels (default 440).
            framing: "crop" (the default), or "frame" for whole frames.
            exact: Path trace every image instead of shading a bake (default False).
            backend: "blender" (the default) or "houdini".
            preset: "default", "diverse", "draft" or "paper".
            config: A TOML file with a [render] section.
            backgrounds: A directory of empty camera-trap frames (default: procedural forests).
            share_backgrounds: Let every split use every background (default False).
            hdri: A directory of .hdr or .exr environment maps.
            mesh: A rigged glTF animal (default: the built-in tiger).
            rig: A TOML file that names the joints of `mesh` (default: its path with .toml).
            harmoniser: A weights file from `train_harmoniser`.

    Returns:
        The counts of `pictures` and `scenes`, and whether the whole run is `finished`.
    """
    from synth.pipeline.render import render_run
    from synth.renderers.base import RendererOptions
    from synth.runs.shards import Shard

    selected_shard = Shard() if shard is None else Shard.parse(shard)
    renderer_options = RendererOptions(
        gpu_index=0 if gpu else None, hython=to_optional_path(hython)
    )
    resources = _prepare_render(run, settings, renderer_options)
    return render_run(resources, workers, selected_shard, only)


def farm(
    run: PathLike = "run",
    *,
    engine: str,
    shards: int,
    account: str | None = None,
    partition: str | None = None,
    time: str | int | None = None,
    memory: str | int | None = None,
    cpus: int | None = None,
    gpus: int = 0,
    setup: PathLike | None = None,
    hython: PathLike | None = None,
    dry_run: bool = False,
    **settings: Unpack[RenderOptions],
) -> FarmReport:
    """Submit the unfinished shards of a render to Slurm, or write an Open Job Description template.

    Args:
        run: A run directory that `generate` has finished.
        engine: "slurm" or "openjd".
        shards: The number of shards into which the render is divided.
        account: The Slurm account.
        partition: The Slurm partition.
        time: The time limit of each task: minutes, or a Slurm time such as "2:30:00".
        memory: The memory of each task: MiB, or a size such as "8G" (Slurm default: 2G per core).
        cpus: The cores of each task (Slurm default: 2).
        gpus: The GPUs of each path-tracing task.
        setup: A shell script that each task sources before it starts.
        hython: Houdini's Python interpreter on the farm's nodes.
        dry_run: Report what would be submitted, and write nothing.
        **settings: The same as for `render`.

    Returns:
        The submitted Slurm jobs, or the `template` and the `command` that runs it.
    """
    from synth.farms.jobs import TaskResources, parse_memory_size, parse_time_limit
    from synth.farms.submission import submit_render

    task_resources = TaskResources(
        account=account,
        partition=partition,
        time_limit_minutes=None if time is None else parse_time_limit(str(time)),
        memory_mib=None if memory is None else parse_memory_size(str(memory)),
        cpu_count=cpus,
        gpu_count=gpus,
        setup_script=to_optional_path(setup),
        hython_path=to_optional_path(hython),
    )
    return submit_render(_prepare_render(run, settings), engine, shards, task_resources, dry_run)


def status(run: PathLike = "run") -> StatusReport:
    """Report the progress of a run, its failed tasks and its estimated remaining time.

    Args:
        run: The run directory.

    Returns:
        The progress of the `steps`, and the counts of `queued`, `running` and `failed` tasks.
    """
    from synth.farms.status import get_status

    return get_status(_open_run(run))


def export(
    run: PathLike = "run",
    *,
    format: str,
    output: PathLike,
    individual: int | None = None,
    scene: int | None = None,
    hython: PathLike | None = None,
) -> ExportReport:
    """Export a run as a dataset or as 3D assets.

    Args:
        run: The run directory. The three dataset formats require a finished render.
        format: The datasets "coco", "rstpreid" and "wildlife", or "textures", "usd" or "hda".
        output: A new or empty directory.
        individual: The identity whose coat is exported (default: all for "textures", else 0).
        scene: The scene index for "usd" and "hda" (default 0).
        hython: Houdini's Python interpreter, for "hda". None searches $HFS/bin, then PATH.

    Returns:
        The `output` directory, the `format`, and the names of the top-level `files`.
    """
    from synth.exports.export import export_run
    from synth.renderers.base import RendererOptions

    renderer_options = RendererOptions(hython=to_optional_path(hython))
    return export_run(_open_run(run), format, Path(output), individual, scene, renderer_options)


def preview(
    run: PathLike = "run",
    *,
    output: PathLike | None = None,
    count: int = 16,
    overlay: bool = False,
    blend: PathLike | None = None,
    scene: int = 0,
    individual: int = 0,
    backgrounds: PathLike | None = None,
    mesh: PathLike | None = None,
    rig: PathLike | None = None,
    config: PathLike | None = None,
) -> PreviewReport:
    """Draw a contact sheet, and optionally save a scene as a .blend file.

    The sheet shows the run's images. If there are none, or if `backgrounds`, `mesh`, `rig` or
    `config` is given, it shows rasterised approximations without fur.

    Args:
        run: A run directory that `generate` has finished.
        output: A new image file. None overwrites preview.jpg in the run.
        count: The number of images on the sheet, from 1 to 400.
        overlay: Draw the minutiae and the scan path.
        blend: A new .blend file for one scene, with its armature and fur.
        scene: The index of the scene to save in `blend`.
        individual: The identity whose coat is saved in `blend`.
        backgrounds: A directory of empty camera-trap frames.
        mesh: A rigged glTF animal.
        rig: A TOML file that names the joints of `mesh` (default: its path with .toml).
        config: A TOML file with a [render] section.

    Returns:
        The path of the `sheet`, what it `shows`, and the path of any `blend` file.
    """
    from synth.pipeline.blend_file import BlendRequest
    from synth.pipeline.preview import preview_run

    return preview_run(
        _open_run(run),
        to_optional_path(output),
        count,
        overlay,
        BlendRequest(Path(blend), scene, individual) if blend else None,
        _to_optional_paths(backgrounds=backgrounds, mesh=mesh, rig=rig),
        to_optional_path(config),
    )


def labels(run: PathLike, image_id: int) -> DenseLabels:
    """Load one rendered image with all of its labels.

    Args:
        run: A run directory whose render is finished.
        image_id: The image's `image_id` in metadata.csv.

    Returns:
        The stored labels, with the arrays `image`, `mask`, `amodal_mask`, `skin`, `depth`,
        `camera_matrix` and `world_to_camera`.
    """
    from synth.runs.labels import read_dense_labels

    return read_dense_labels(_open_run(run), image_id)


def train_harmoniser(
    run: PathLike = "run",
    *,
    output: PathLike = "harmoniser.safetensors",
    steps: int = 3000,
    seed: int = 0,
) -> HarmoniserReport:
    """Train a harmoniser on the bakes and coats of a run.

    Args:
        run: A run directory whose render is finished.
        output: A new file for the weights.
        steps: The number of optimiser steps.
        seed: The seed of all random sampling.

    Returns:
        The mean squared validation error of the `harmonised` images, and of the baselines
        `composite` and `mean_and_variance`.
    """
    from synth.pipeline import train_harmoniser as harmoniser_training

    return harmoniser_training.train_harmoniser(_open_run(run), Path(output), steps, seed)


def _open_run(path: PathLike) -> RunDirectory:
    from synth.runs.directory import RunDirectory

    return RunDirectory(Path(path))


def _prepare_render(
    run: PathLike, options: RenderOptions, renderer_options: RendererOptions | None = None
) -> RenderResources:
    """Split `options` into setting overrides and input paths, and resolve them against `run`."""
    from synth.pipeline.render import prepare_render

    if unknown_names := options.keys() - RenderOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    overrides = {name: options.get(name) for name in RENDER_SETTING_NAMES}
    input_paths = _to_optional_paths(
        backgrounds=options.get("backgrounds"),
        hdri=options.get("hdri"),
        mesh=options.get("mesh"),
        rig=options.get("rig"),
        harmoniser=options.get("harmoniser"),
    )
    preset, config_path = options.get("preset"), to_optional_path(options.get("config"))
    return prepare_render(
        _open_run(run), overrides, input_paths, preset, config_path, renderer_options
    )


def _to_optional_paths(**paths: PathLike | None) -> dict[str, Path | None]:
    return {name: to_optional_path(path) for name, path in paths.items()}
