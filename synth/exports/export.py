"""The `export` command. It writes to a staging directory, so a failed export leaves no output."""

import shutil
from pathlib import Path
from typing import TypedDict

from synth.common.errors import TigersynthError, check_choice
from synth.exports import assets_3d, datasets
from synth.io.atomic import create_partial_path, remove_partial_files, rename_path
from synth.pipeline.render import build_body, prepare_render
from synth.renderers.base import RendererOptions
from synth.runs.data_card import build_data_card, write_data_card
from synth.runs.directory import RunDirectory
from synth.runs.integrity import check_undamaged

DATASET_EXPORTERS = {
    "coco": datasets.export_coco,
    "rstpreid": datasets.export_rstpreid,
    "wildlife": datasets.export_wildlife,
}
SCENE_FORMATS = ("usd", "hda")
EXPORT_FORMATS = (*DATASET_EXPORTERS, "textures", *SCENE_FORMATS)
# These are moved last, so that a reader never finds an index without its images.
INDEX_FILE_NAMES = ("annotations", "data_captions.json", "metadata.csv")


class ExportReport(TypedDict):
    """The report of `export`."""

    output: str
    format: str
    files: list[str]  # the top-level entries of `output`


def export_run(
    run: RunDirectory,
    format_name: str,
    output_directory: Path,
    identity: int | None,
    scene: int | None,
    renderer_options: RendererOptions,
) -> ExportReport:
    """Write `run` in another tool's format, with its data card.

    Args:
        run: A rendered run for a dataset format; a generated run for any other.
        format_name: One of `EXPORT_FORMATS`, in any case.
        output_directory: A new or empty directory.
        identity: The individual for a 3D format. None means all for "textures", and otherwise 0.
        scene: The scene for "usd" and "hda". None means 0.
        renderer_options: The options with which "hda" starts Houdini.
    """
    format_name = format_name.lower().removesuffix("-tools")
    check_choice("--format", format_name, EXPORT_FORMATS)
    _check_directory_is_empty(output_directory)
    is_dataset = format_name in DATASET_EXPORTERS
    if scene is not None and format_name not in SCENE_FORMATS:
        raise TigersynthError(f"--format {format_name} takes no --scene, got {scene}")
    if identity is not None and is_dataset:
        raise TigersynthError(f"--format {format_name} takes no --individual, got {identity}")
    run.check_finished("render" if is_dataset else "generate")
    check_undamaged(run)
    card = build_data_card(run)
    staging_directory = create_partial_path(output_directory.absolute())
    try:
        if is_dataset:
            DATASET_EXPORTERS[format_name](run, card, staging_directory)
        else:
            resources = prepare_render(run, {}, {}, None, None, renderer_options)
            resources.check_indices(identity or 0, scene or 0)
            if not run.body_path.exists():
                resources.body = build_body(resources)
            if format_name == "textures":
                assets_3d.export_textures(resources, staging_directory, identity)
            elif format_name == "usd":
                assets_3d.export_usd(resources, staging_directory, identity or 0, scene or 0)
            else:
                assets_3d.export_houdini_asset(
                    resources, staging_directory, identity or 0, scene or 0, output_directory
                )
        write_data_card(staging_directory, card)
        _move_into_output(staging_directory, output_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    remove_partial_files(output_directory.absolute())
    return {
        "output": str(output_directory),
        "format": format_name,
        "files": sorted(path.name for path in output_directory.iterdir()),
    }


def _move_into_output(staging_directory: Path, output_directory: Path) -> None:
    _check_directory_is_empty(output_directory)  # it may have been written to during the export
    if output_directory.is_dir():  # keep it, because it may be a shell's working directory
        for path in sorted(
            staging_directory.iterdir(), key=lambda path: path.name in INDEX_FILE_NAMES
        ):
            rename_path(path, output_directory / path.name)
    else:
        rename_path(staging_directory, output_directory)


def _check_directory_is_empty(directory: Path) -> None:
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise TigersynthError(f"--output {directory} is not empty. Name a new or empty directory")
