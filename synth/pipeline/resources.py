"""The lazily loaded assets and renderer that a process needs for a run's scenes and images."""

import atexit
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from synth.baking.bake import Bake
from synth.baking.path_tracing import PathTracer
from synth.baking.shading import Shader, stack_flanks
from synth.body.fur import Fur, grow_fur
from synth.body.model import Body
from synth.coats.records import CoatRecord
from synth.coats.stripe_map import compute_map_shape
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.parallel import count_available_cores, get_worker_index
from synth.common.rng import create_rng
from synth.compositing.backgrounds import BackgroundLibrary
from synth.compositing.compositor import CoatInput, Compositor
from synth.compositing.lighting import sample_albedos, sample_light
from synth.config.settings import LightingWeights, RenderSettings
from synth.harmoniser.network import HarmoniserWeights, load_harmoniser
from synth.io.assets import get_asset_path
from synth.io.discovery import list_files
from synth.io.json_files import read_json
from synth.io.npz import read_npz
from synth.renderers.base import Renderer, RendererOptions
from synth.renderers.registry import create_renderer
from synth.runs.background_splits import assign_backgrounds
from synth.runs.directory import RunDirectory
from synth.runs.inputs import InputFiles
from synth.runs.plan import create_plan, is_left_flank
from synth.scenes.appearance import Appearance
from synth.scenes.camera import CAMERA_COUNT
from synth.scenes.geometry import build_geometry
from synth.scenes.setup import SceneSetup, sample_scene_setup
from synth.scenes.sky import HDRI_SUFFIXES, read_hdri


class RenderResources:
    """A run's settings and assets, and factories for the objects that render its scenes.

    Each asset is loaded on first use, and the renderer is started on first use.
    """

    def __init__(
        self,
        run: RunDirectory,
        settings: RenderSettings,
        inputs: InputFiles,
        renderer_options: RendererOptions,
    ) -> None:
        """Create the resources of the generated `run`."""
        self.run = run
        self.settings = settings
        self.inputs = inputs
        self.renderer_options = renderer_options
        self.seed = run.generate_settings.seed
        self.skin_chart = run.species.chart
        self.plan = create_plan(run, settings)
        self._loaded_setup_index: int | None = None
        self._loaded_setup: SceneSetup | None = None

    @classmethod
    def from_run(cls, root: Path, renderer_options: RendererOptions | None = None) -> Self:
        """Return the resources of the run at `root`, whose render phase must have started.

        Without `renderer_options`, the renderer uses every available CPU core.
        """
        run = RunDirectory(root)
        inputs = InputFiles.from_phase(run.read_phase("render"))
        renderer_options = renderer_options or RendererOptions(count_available_cores())
        return cls(run, run.render_settings, inputs, renderer_options)

    @cached_property
    def body(self) -> Body:
        """The run's stored body. Assign to it to use a body that has not been stored."""
        return read_npz(self.run.body_path, Body)

    @cached_property
    def fur(self) -> Fur:
        """The fur of `body`, which is the same in every scene."""
        groom = getattr(self.run.species, self.settings.groom)
        return grow_fur(self.body, groom, self.settings.hairs, create_rng(self.seed, "fur"))

    @cached_property
    def hdris(self) -> list[Array]:
        """The (height, width, 3) environment maps: those of `--hdri`, or the bundled ones."""
        paths = self.inputs.list_paths("hdri") or list_files(get_asset_path("hdri"), HDRI_SUFFIXES)
        return [read_hdri(path) for path in paths]

    @cached_property
    def backgrounds(self) -> BackgroundLibrary:
        """The backgrounds: those of `--backgrounds`, or procedural ones."""
        image_set = self.inputs.list_image_set("backgrounds")
        indices_by_split = assign_backgrounds(self.plan, list(image_set))
        return BackgroundLibrary(self.seed, image_set, indices_by_split)

    @cached_property
    def harmoniser_weights(self) -> HarmoniserWeights | None:
        """The weights of `--harmoniser` or the bundled ones; None if `trap.harmonise` is false."""
        path = self.inputs.paths.get("harmoniser", get_asset_path("harmoniser.safetensors"))
        return load_harmoniser(path) if self.settings.trap.harmonise else None

    @cached_property
    def renderer(self) -> Renderer:
        """The renderer's child process, which runs until `close` is called or this one exits."""
        renderer = create_renderer(self.settings.backend, self.renderer_options)
        atexit.register(renderer.close)
        return renderer

    def close(self) -> None:
        """Terminate the renderer if it was started."""
        if "renderer" in vars(self):
            self.renderer.close()

    def check_indices(self, identity: int, scene: int) -> None:
        """Raise TigersynthError unless the run has `identity` and `scene`."""
        for option, index, count in (
            ("--individual", identity, self.run.generate_settings.individuals),
            ("--scene", scene, self.plan.scene_count),
        ):
            if not 0 <= index < count:
                raise TigersynthError(
                    f"{self.run.root}: {option} must be from 0 to {count - 1}, got {index}"
                )

    def sample_setup(self, scene: int) -> SceneSetup:
        """Return the pose, lights and cameras of `scene`."""
        setup_index, archetype = self.plan.get_setup_index(scene), self.plan.get_archetype(scene)
        return sample_scene_setup(
            self.body, self.hdris, self.settings.size, self.seed, setup_index, archetype
        )

    def sample_renderer_seed(self, *rng_key: str | int) -> int:
        """Return the renderer's sampling seed for the random stream `rng_key`."""
        return int(create_rng(self.seed, *rng_key).integers(2**31))

    def load_scene(self, scene: int) -> SceneSetup:
        """Return the setup of `scene`, after loading its geometry unless the renderer has it."""
        setup_index = self.plan.get_setup_index(scene)
        if self._loaded_setup is None or self._loaded_setup_index != setup_index:
            self._loaded_setup_index, self._loaded_setup = setup_index, self.sample_setup(scene)
            self.renderer.load_geometry(build_geometry(self.body, self.fur, self._loaded_setup))
        return self._loaded_setup

    def load_coat_input(self, identity: int, bake: Bake) -> CoatInput:
        """Return the coat of `identity`, mapped to the flank that is visible in `bake`."""
        visible_map = self.run.read_stripe_map(identity)
        opposite_map = self.run.read_stripe_map(self.plan.get_opposite_flank(identity))
        if bake.is_left_flank:
            stripe_mask = stack_flanks(visible_map, opposite_map)
        else:
            stripe_mask = stack_flanks(opposite_map, visible_map)
        record: CoatRecord = read_json(self.run.get_coat_path(identity, ".json"))
        return CoatInput(is_left_flank(identity), stripe_mask, record["minutiae"])

    def create_appearance(self, identity: int, setup: SceneSetup) -> Appearance:
        """Return the visible-light appearance in `setup` of the whole animal of `identity`."""
        flanks = sorted((identity, self.plan.get_opposite_flank(identity)))
        stripe_mask = stack_flanks(*(self.run.read_stripe_map(flank) for flank in flanks))
        rng = create_rng(self.seed, "look", self.plan.get_animal(identity))
        light = sample_light(LightingWeights(infrared=0), None, rng)
        albedos = sample_albedos(self.run.species.colours, light, rng)
        return Appearance(setup.sky, albedos, stripe_mask / 255, np.array(self.skin_chart.size))

    def create_shader(self, bake: Bake) -> Shader:
        """Return a shader that applies the run's coats to `bake`."""
        map_shape = compute_map_shape(self.skin_chart, self.run.generate_settings.pixels_per_metre)
        return Shader(bake, self.skin_chart, map_shape)

    def create_path_tracer(
        self, scene: int, bake: Bake, sample_count: int, *rng_key: str | int
    ) -> PathTracer:
        """Load `scene` into the renderer, and return a path tracer for the pixels of its `bake`.

        The tracer takes `sample_count` samples per pixel, and `rng_key` selects its noise.
        """
        setup = self.load_scene(scene)
        return PathTracer(
            self.renderer,
            setup,
            scene % CAMERA_COUNT,
            self.skin_chart,
            bake.pixel_indices,
            sample_count,
            self.sample_renderer_seed("exact", *rng_key),
        )

    def create_compositor(self, bake: Bake) -> Compositor:
        """Return a compositor for the scene of `bake`."""
        return Compositor(bake, self.run.species, self.settings, self.harmoniser_weights, self.seed)


@dataclass(frozen=True)
class RenderWorker:
    """The state of a pool process of the render phase."""

    resources: RenderResources

    @classmethod
    def from_run(cls, root: Path, renderer_options: RendererOptions) -> Self:
        """Return the worker for the run at `root`. If GPUs are requested, worker n uses GPU n."""
        if renderer_options.gpu_index is not None:
            renderer_options = replace(renderer_options, gpu_index=get_worker_index())
        return cls(RenderResources.from_run(root, renderer_options))
