"""The render phase: write the bakes, then the images and labels, then metadata.csv."""

import contextlib
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from synth.body.mesh_import import import_body
from synth.body.model import Body, StretchPercent
from synth.body.tiger import build_tiger
from synth.common.errors import TigersynthError, check_choice
from synth.common.parallel import WorkerPool, count_available_cores, resolve_worker_count
from synth.common.progress import ProgressBar, create_progress_bar
from synth.config.layering import SettingsLayer, resolve_settings
from synth.config.settings import RENDER_PRESETS, RenderSettings
from synth.io.image_checks import UnreadableReport, add_unreadable
from synth.io.npz import write_npz
from synth.io.trailers import is_complete_file
from synth.pipeline.bake_worker import BakeWorker
from synth.pipeline.generate import repair_coats
from synth.pipeline.image_worker import ImageWorker
from synth.pipeline.resources import RenderResources, RenderWorker
from synth.renderers.base import RendererInfo, RendererOptions
from synth.renderers.registry import create_renderer
from synth.runs.background_splits import check_background_count
from synth.runs.data_card import build_data_card, has_data_card, write_data_card
from synth.runs.directory import RunDirectory
from synth.runs.heartbeat import track_task
from synth.runs.inputs import InputFiles
from synth.runs.integrity import check_undamaged, find_render_damage, remove_stale_markers
from synth.runs.metadata import write_metadata
from synth.runs.plan import Batch, Plan, create_plan
from synth.runs.provenance import record_renderer
from synth.runs.records import InputRecord, SceneRecord
from synth.runs.shards import RENDER_STEPS, Shard
from synth.scenes.camera import CAMERA_COUNT

logger = logging.getLogger(__name__)

MAX_IMAGE_COUNT = 20_000_000
# Cameras of one setup share the loaded geometry, in a task small enough to balance the workers.
MAX_SCENES_PER_BAKE_TASK = CAMERA_COUNT // 2
# The settings and inputs that determine a bake. Their order is part of the scene key.
SCENE_KEY_SETTINGS = ("backend", "size", "subpixels", "hairs", "groom", "cameras_per_pose")
SCENE_KEY_INPUTS = ("mesh", "rig", "hdri")


class RenderReport(UnreadableReport):
    """The report of `render`. The counts include the shard's previously finished work."""

    run: str
    pictures: int
    scenes: int
    finished: bool  # whether the whole run is finished, and not only this shard
    flank_stretch_percent: StretchPercent


def prepare_render(
    run: RunDirectory,
    overrides: SettingsLayer,
    input_paths: Mapping[str, Path | None],
    preset: str | None,
    config_path: Path | None,
    renderer_options: RendererOptions | None = None,
) -> RenderResources:
    """Resolve the settings and inputs of a render, and return its resources. Write nothing.

    Args:
        run: A run whose generate phase is finished.
        overrides: Settings that override the config file. A None value is ignored.
        input_paths: The "backgrounds", "hdri", "mesh", "rig" and "harmoniser" inputs. An absent or
            None value keeps the recorded path. "rig" defaults to the .toml file beside "mesh".
        preset: A key of `RENDER_PRESETS`, or None for the recorded or default settings.
        config_path: A TOML file whose `[render]` section overrides the preset, or None.
        renderer_options: The renderer's hardware, or None for every available CPU core.
    """
    run.check_finished("generate")
    phase_record = run.read_phase("render")
    mesh_path = input_paths.get("mesh")
    if mesh_path and mesh_path.is_file() and not input_paths.get("rig"):
        rig_path = mesh_path.with_suffix(".toml")
        if not rig_path.is_file():
            raise TigersynthError(
                f"--mesh {mesh_path} needs a rig file that names its joints: "
                f"create {rig_path}, or pass --rig FILE"
            )
        input_paths = {**input_paths, "rig": rig_path}
    inputs = InputFiles.resolve(input_paths, phase_record)
    if "rig" in inputs.paths and "mesh" not in inputs.paths:
        raise TigersynthError(
            f"--rig {inputs.paths['rig']} names the joints of a mesh, so it requires --mesh FILE"
        )
    implied_settings = run.get_implied_settings()
    settings = resolve_settings(
        RenderSettings,
        "render",
        {name: implied_settings | layer for name, layer in RENDER_PRESETS.items()},
        preset,
        config_path,
        overrides,
        implied_settings | phase_record["settings"] if phase_record else None,
    )
    individual_count = run.generate_settings.individuals
    if individual_count * settings.views > MAX_IMAGE_COUNT:
        raise TigersynthError(
            f"a run holds at most {MAX_IMAGE_COUNT:,} images, got {individual_count:,} individuals "
            f"with {settings.views} views each. Lower --views"
        )
    settings = settings.model_copy(update={"scenes": create_plan(run, settings).scene_count})
    renderer_options = renderer_options or RendererOptions(count_available_cores())
    return RenderResources(run, settings, inputs, renderer_options)


def build_body(resources: RenderResources) -> Body:
    """Return the body imported from the "mesh" input or, without one, the built-in tiger."""
    input_paths = resources.inputs.paths
    if "mesh" in input_paths:
        return import_body(input_paths["mesh"], input_paths["rig"], resources.skin_chart)
    return build_tiger(resources.skin_chart)


def start_render(resources: RenderResources) -> None:
    """Record the render settings and store the body, or check that a resumed render matches."""
    run = resources.run
    settings, inputs = resources.settings.model_dump(mode="json"), resources.inputs.build_record()
    if run.read_phase("render"):
        run.record_settings("render", settings, inputs)
        if run.body_path.exists() and not is_complete_file(run.body_path):
            run.body_path.unlink(missing_ok=True)
        if not run.body_path.exists():
            write_npz(run.body_path, build_body(resources), final=True)
        return
    # Read every input before recording the settings, so that an invalid one can be corrected.
    check_background_count(resources.plan, list(resources.inputs.list_image_set("backgrounds")))
    _ = resources.hdris, resources.harmoniser_weights
    body = build_body(resources)
    scene_record = SceneRecord(
        scene_key=_compute_scene_key(resources, settings, inputs), stretch=body.stretch_percent
    )
    run.record_settings("render", settings, inputs, scene_record)
    write_npz(run.body_path, body, final=True)


def render_run(
    resources: RenderResources, worker_count: int | None, shard: Shard, only_step: str | None
) -> RenderReport:
    """Start or resume a render, and write whatever `shard` is missing or has lost to damage.

    Args:
        resources: The result of `prepare_render`.
        worker_count: The number of processes, or None to choose it from the available cores.
        shard: The part of the run to render.
        only_step: One of `RENDER_STEPS`, or None for all of them.
    """
    run, plan, is_exact = resources.run, resources.plan, resources.settings.exact
    worker_count = resolve_worker_count(worker_count)
    check_choice("--only", only_step, (None, *RENDER_STEPS))
    batches = [] if only_step in ("bakes", "index") else shard.list_batches(plan)
    if only_step == "bakes":
        scenes = shard.list_scenes(plan)
    else:
        scenes = sorted({batch.scene for batch in batches})
    # A new render probes first, so that an unusable renderer leaves the settings unrecorded.
    is_new = not run.read_phase("render")
    renderer_info = _probe_renderer(resources) if is_new and only_step != "index" else None
    start_render(resources)
    _prepare_repairs(resources, batches, scenes, worker_count)
    missing_batches = [batch for batch in batches if not (run.root / batch.labels_path).exists()]
    missing_scenes = [scene for scene in scenes if not run.get_bake_path(scene).exists()]

    with track_task(run, only_step or "render", shard):
        if missing_scenes and only_step == "pictures":
            raise TigersynthError(
                f"{run.root}: scene {missing_scenes[0]} is not baked. First run --only bakes"
            )
        renderer_count = worker_count
        if missing_scenes or (missing_batches and is_exact):
            renderer_info = renderer_info or _probe_renderer(resources)
            record_renderer(run, renderer_info.version)
            if renderer_info.gpu_names:
                renderer_count = min(worker_count, len(renderer_info.gpu_names))
        if missing_scenes:
            _write_bakes(resources, scenes, missing_scenes, renderer_count)
        if missing_batches:
            image_worker_count = renderer_count if is_exact else worker_count
            _write_images(resources, batches, missing_batches, image_worker_count)
        if only_step in (None, "index") and (missing_batches or not run.is_finished("render")):
            _write_metadata_if_complete(run, plan, required=only_step == "index")
        elif only_step in (None, "index") and not has_data_card(run.root):
            write_data_card(run.root, build_data_card(run))
    if run.is_finished("render"):
        with contextlib.suppress(OSError):  # it is gone, or another task is still running
            run.tasks_directory.rmdir()
    report: RenderReport = {
        "run": str(run.root),
        "pictures": _count_images(batches),
        "scenes": len(scenes),
        "finished": run.is_finished("render"),
        "flank_stretch_percent": run.read_record()["render"]["stretch"],
    }
    return add_unreadable(report, resources.inputs.unreadable_images)


def _prepare_repairs(
    resources: RenderResources,
    batches: list[Batch],
    scenes: list[int],
    worker_count: int,
) -> None:
    """Mark the damaged ones of `batches` and `scenes` as unfinished, and repair their coats."""
    run, plan = resources.run, resources.plan
    was_finished = run.is_finished("render")
    damage = find_render_damage(run, batches, scenes, was_finished)
    remove_stale_markers(run, damage)
    if was_finished and damage.stale_markers:
        start_render(resources)  # the phase is unfinished again, so this records the versions
    identities = {image.identity for batch in batches for image in batch.images}
    identities |= set(map(plan.get_opposite_flank, identities))
    repair_coats(run, sorted(identities), worker_count)


def _compute_scene_key(
    resources: RenderResources, settings: SettingsLayer, inputs: dict[str, InputRecord]
) -> str:
    """Return a hash of everything that determines the bakes, for use in their file names."""
    values = [settings[name] for name in SCENE_KEY_SETTINGS]
    values += [scenes.stop for scenes in resources.plan.scenes_by_split.values()]
    values += [inputs[name]["hash"] for name in SCENE_KEY_INPUTS if name in inputs]
    serialised = json.dumps([resources.seed, resources.run.species.model_dump(mode="json"), values])
    return hashlib.sha256(serialised.encode()).hexdigest()[:12]


def _probe_renderer(resources: RenderResources) -> RendererInfo:
    """Start and stop the renderer, and return its version and devices.

    This also installs the renderer's environment if necessary, before any worker needs it.
    """
    with create_renderer(resources.settings.backend, resources.renderer_options) as renderer:
        info = renderer.info
    if info.gpu_names:
        logger.info("Rendering on %s", ", ".join([info.device, *info.gpu_names[1:]]))
    return info


def _count_images(batches: list[Batch]) -> int:
    return sum(len(batch.images) for batch in batches)


def _write_bakes(
    resources: RenderResources, scenes: list[int], missing_scenes: list[int], worker_count: int
) -> None:
    task_size = min(resources.settings.cameras_per_pose, MAX_SCENES_PER_BAKE_TASK)
    groups = itertools.groupby(missing_scenes, lambda scene: scene // task_size)
    tasks = [list(group) for _, group in groups]
    finished_count = len(scenes) - len(missing_scenes)
    progress_bar = create_progress_bar("scenes", len(scenes), finished_count, "scene")
    _run_workers(resources, BakeWorker, "write_bakes", tasks, worker_count, progress_bar)


def _write_images(
    resources: RenderResources,
    batches: list[Batch],
    missing_batches: list[Batch],
    worker_count: int,
) -> None:
    """Write `missing_batches` in new processes, so that exact traces ignore earlier bakes."""
    image_count = _count_images(batches)
    finished_count = image_count - _count_images(missing_batches)
    progress_bar = create_progress_bar("images", image_count, finished_count, "image")
    _run_workers(resources, ImageWorker, "write_batch", missing_batches, worker_count, progress_bar)


def _run_workers(
    resources: RenderResources,
    worker_class: type[RenderWorker],
    method_name: str,
    tasks: Sequence[object],
    max_worker_count: int,
    progress_bar: ProgressBar,
) -> None:
    """Run `tasks` in a new pool whose renderers divide the available cores between them."""
    worker_count = min(max_worker_count, len(tasks))
    thread_count = max(count_available_cores() // worker_count, 1)
    renderer_options = replace(resources.renderer_options, thread_count=thread_count)
    create_worker = functools.partial(worker_class.from_run, resources.run.root, renderer_options)
    with WorkerPool(create_worker, worker_count) as pool:
        pool.run_tasks(method_name, tasks, progress_bar)


def _write_metadata_if_complete(run: RunDirectory, plan: Plan, required: bool) -> None:
    """Write metadata.csv if every label file exists, so that the last shard to finish does it."""
    missing_paths = (path for path in plan.iter_label_paths() if not (run.root / path).exists())
    missing_path = next(missing_paths, None)
    if missing_path is not None:
        if required:
            raise TigersynthError(f"{run.root} lacks {missing_path}. First run --only pictures")
        return
    # Other shards wrote most of the files, perhaps before a power failure.
    check_undamaged(run)
    write_metadata(run, plan)
