"""Path tracing of each image, as in the paper: the `--exact` alternative to `Shader`."""

from dataclasses import dataclass

import numpy as np

from synth.common.arrays import Array
from synth.config.species import SkinChart
from synth.renderers.base import Renderer
from synth.scenes.appearance import Appearance
from synth.scenes.setup import SceneSetup


@dataclass(frozen=True)
class PathTracer:
    """Renders coats through one camera of `setup`, whose geometry `renderer` has loaded."""

    renderer: Renderer
    setup: SceneSetup
    camera_index: int
    skin_chart: SkinChart
    pixel_indices: Array  # (n,) flat indices of the pixels to return
    sample_count: int
    seed: int

    def shade_coat(
        self, stripe_mask: Array, colours: Array, light_strengths: dict[str, Array]
    ) -> Array:
        """Return (3, n) linear RGB, not premultiplied. The arguments are as for `Shader`."""
        self.renderer.set_appearance(
            Appearance(self.setup.sky, colours, stripe_mask / 255, np.array(self.skin_chart.size))
        )
        camera = self.setup.cameras[self.camera_index]
        passes = self.renderer.render_passes(
            camera, list(light_strengths), self.sample_count, self.seed
        )
        rgb = sum(
            passes[light].reshape(-1, 3)[self.pixel_indices].T * strength
            for light, strength in light_strengths.items()
        )
        return np.ascontiguousarray(rgb / passes["alpha"].ravel()[self.pixel_indices].clip(1e-3))
