"""The `preview` command: a contact sheet of a run's images, or of approximations to them."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import NotRequired

from synth.baking.tracing import approximate_trace, build_bake
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.compositing.contact_sheet import SheetImage, draw_contact_sheet
from synth.io.atomic import remove_partial_files
from synth.io.image_checks import UnreadableReport, add_unreadable
from synth.io.images import read_generated_image, write_image
from synth.io.output_checks import check_path_is_new
from synth.pipeline.blend_file import BlendRequest, save_blend_file
from synth.pipeline.image_worker import compose_view
from synth.pipeline.render import build_body, prepare_render
from synth.pipeline.resources import RenderResources
from synth.runs.directory import RunDirectory
from synth.runs.records import read_label_records
from synth.scenes.camera import CAMERA_COUNT
from synth.scenes.gbuffer import rasterise_gbuffer

MAX_SHEET_IMAGE_COUNT = 400
APPROXIMATE_SCENE_COUNT = 6


class PreviewReport(UnreadableReport):
    """The report of `preview`."""

    sheet: str  # the path of the contact sheet
    shows: str  # whether it shows the run's images or approximations
    blend: NotRequired[str]  # the path of the .blend file


def preview_run(
    run: RunDirectory,
    output_path: Path | None,
    image_count: int,
    overlay: bool,
    blend_request: BlendRequest | None,
    input_paths: Mapping[str, Path | None],
    config_path: Path | None,
) -> PreviewReport:
    """Write a contact sheet of `run` and, optionally, a .blend file.

    The sheet shows the run's finished images. It shows approximations, which need no renderer, if
    there are no images yet or if `input_paths` or `config_path` overrides the run's own.

    Args:
        run: A run whose generate phase is finished.
        output_path: A new file for the sheet, or None to replace preview.jpg in the run.
        image_count: The maximum number of images on the sheet.
        overlay: Whether to draw the minutiae and the scan path.
        blend_request: The scene to save as a new .blend file, or None.
        input_paths: The "backgrounds", "mesh" and "rig" inputs to try. A None value is ignored.
        config_path: A TOML file of settings to try, or None.
    """
    if not 1 <= image_count <= MAX_SHEET_IMAGE_COUNT:
        raise TigersynthError(
            f"--count must be from 1 to {MAX_SHEET_IMAGE_COUNT}, got {image_count}"
        )
    if output_path:
        check_path_is_new(output_path)
    if blend_request:
        check_path_is_new(blend_request.path)
    run.check_finished("generate")
    has_overrides = bool(config_path) or any(input_paths.values())
    images = [] if has_overrides else _sample_finished_images(run, image_count)
    sheet_path = output_path or run.root / "preview.jpg"
    report: PreviewReport = {
        "sheet": str(sheet_path),
        "shows": "the run's pictures" if images else "sketches, without fur",
    }
    if blend_request or not images:
        resources = prepare_render(run, {}, input_paths, None, config_path)
        if has_overrides or not run.body_path.exists():
            resources.body = build_body(resources)
        images = images or _render_approximate_images(resources, image_count)
        report = add_unreadable(report, resources.inputs.unreadable_images)
        if blend_request:
            save_blend_file(resources, blend_request)
            report["blend"] = str(blend_request.path)
    write_image(sheet_path, draw_contact_sheet(images, overlay))
    remove_partial_files(sheet_path)
    return report


def _sample_finished_images(run: RunDirectory, image_count: int) -> list[SheetImage]:
    """Return up to `image_count` random images, from as many finished batches as possible."""
    rng = create_rng(run.generate_settings.seed, "preview")
    label_paths = sorted((run.root / "labels").glob("*.json"))
    shuffled_batches = []
    for path_index in rng.permutation(len(label_paths))[:image_count]:
        records = read_label_records(label_paths[path_index])
        shuffled_batches.append([records[index] for index in rng.permutation(len(records))])
    interleaved = itertools.chain.from_iterable(itertools.zip_longest(*shuffled_batches))
    return [
        SheetImage(
            read_generated_image(run.root / record["path"]), record["identity"], record["minutiae"]
        )
        for record in itertools.islice(filter(None, interleaved), image_count)
    ]


def _render_approximate_images(resources: RenderResources, image_count: int) -> list[SheetImage]:
    """Return `image_count` rasterised images, without fur or path-traced light."""
    images = {}
    # The stride advances both the setup and the camera.
    scene_stride = 1 if resources.settings.cameras_per_pose == 1 else CAMERA_COUNT + 1
    for scene_index in range(min(APPROXIMATE_SCENE_COUNT, image_count)):
        scene = scene_index * scene_stride % resources.plan.scene_count
        setup, camera_index = resources.sample_setup(scene), scene % CAMERA_COUNT
        gbuffer = rasterise_gbuffer(resources.body, setup, camera_index, resources.skin_chart)
        trace_result = approximate_trace(setup, camera_index, gbuffer)
        bake = build_bake(setup, camera_index, gbuffer, trace_result)
        shader, compositor = resources.create_shader(bake), resources.create_compositor(bake)
        for image_index in range(scene_index, image_count, APPROXIMATE_SCENE_COUNT):
            view, identity = divmod(image_index, resources.run.generate_settings.individuals)
            composite = compose_view(
                resources, compositor, shader.shade_coat, scene, identity, view
            )
            images[image_index] = SheetImage(
                composite.image, identity, composite.labels["minutiae"]
            )
    return [images[image_index] for image_index in range(image_count)]
