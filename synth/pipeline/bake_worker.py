"""The "bakes" step of a render: trace each scene once and store its bake."""

from collections.abc import Sequence
from typing import NamedTuple

from synth.baking import tracing
from synth.io.npz import write_npz
from synth.pipeline.resources import RenderResources, RenderWorker
from synth.scenes.camera import CAMERA_COUNT
from synth.scenes.gbuffer import GBuffer, rasterise_gbuffer
from synth.scenes.setup import SceneSetup


class TracedScene(NamedTuple):
    """The positional arguments of `build_bake` for one scene."""

    setup: SceneSetup
    camera_index: int
    gbuffer: GBuffer
    trace_result: tracing.TraceResult


def trace_scene(resources: RenderResources, scene: int) -> TracedScene:
    """Rasterise `scene`, and path trace it with the renderer of `resources`."""
    setup, camera_index = resources.load_scene(scene), scene % CAMERA_COUNT
    tracing.set_probe_albedos(resources.renderer, setup)
    gbuffer = rasterise_gbuffer(resources.body, setup, camera_index, resources.skin_chart)
    trace_result = tracing.trace_scene(
        resources.renderer,
        setup.cameras[camera_index],
        gbuffer,
        resources.settings.subpixels,
        resources.sample_renderer_seed("bake", scene),
    )
    return TracedScene(setup, camera_index, gbuffer, trace_result)


class BakeWorker(RenderWorker):
    """The state of a pool process that writes bakes."""

    def write_bakes(self, scenes: Sequence[int]) -> int:
        """Write the bake of each of `scenes`, and return their number. The first writer wins."""
        for scene in scenes:
            bake = tracing.build_bake(*trace_scene(self.resources, scene))
            write_npz(self.resources.run.get_bake_path(scene), bake, final=True)
        return len(scenes)
