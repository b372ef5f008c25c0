"""Checks that a renderer's passes agree with the scene. The tests and `doctor` run them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from synth.body.fur import grow_fur
from synth.body.model import Body
from synth.common.arrays import Array, normalise_vectors
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.config.species import Species
from synth.renderers.base import Renderer
from synth.scenes.appearance import Appearance
from synth.scenes.gbuffer import rasterise_gbuffer
from synth.scenes.geometry import build_geometry
from synth.scenes.setup import sample_scene_setup
from synth.scenes.sky import SKY_MAP_SHAPE, compute_pixel_directions

IMAGE_SIZE_PIXELS = 160
HAIR_COUNT = 30_000
SAMPLE_COUNT = 4
BASE_ALBEDO, STRIPE_ALBEDO = 0.5, 0.02
# Relative to a smooth, unshadowed surface. The range is wide because fur shadows itself.
BRIGHTNESS_RANGE = (0.35, 1.3)
STRIPE_WIDTH_METRES = 0.3
FLANK_MAP_HEIGHT, FLANK_MAP_WIDTH = 100, 300  # texels of the test coat


@dataclass(frozen=True)
class Measurement:
    """A measured value and its inclusive range of acceptable values."""

    value: float
    minimum: float
    maximum: float = np.inf

    @property
    def is_in_range(self) -> bool:
        """Whether the value is acceptable."""
        return bool(self.minimum <= self.value <= self.maximum)

    def format_or_raise(self) -> str:
        """Return the value as text, or raise `TigersynthError` if it is out of range."""
        if not self.is_in_range:
            raise TigersynthError(
                f"{self.value:.3g}, expected a value from {self.minimum} to {self.maximum}"
            )
        return f"{self.value:.3g}"


class ConformanceSuite:
    """Compares a renderer's passes for one small scene with the rasterised G-buffer."""

    def __init__(self, renderer: Renderer, body: Body, species: Species) -> None:
        """Load a scene of `body`, with the fur of `species`, into `renderer`."""
        self._renderer, self._chart_size = renderer, species.chart.size
        self._white_sky = np.ones((*SKY_MAP_SHAPE, 3), np.float32)
        setup = sample_scene_setup(body, [self._white_sky], IMAGE_SIZE_PIXELS, 0, 0)
        self._sun_direction = setup.sun_direction
        # Of the two broadside cameras, use the one on the sunlit side.
        camera_index = max(
            (0, 3), key=lambda index: -setup.cameras[index].axes[2] @ setup.sun_direction
        )
        self._camera = setup.cameras[camera_index]
        self._gbuffer = rasterise_gbuffer(body, setup, camera_index, species.chart)
        self._interior_mask = cv2.erode(self._gbuffer.mask.view(np.uint8), np.ones((3, 3))) > 0
        fur = grow_fur(body, species.fur, HAIR_COUNT, create_rng(0, "fur"))
        renderer.load_geometry(build_geometry(body, fur, setup))

    @property
    def checks(self) -> dict[str, Callable[[], Measurement]]:
        """The function that makes each measurement, keyed by the title that `doctor` prints."""
        camera_directions = normalise_vectors(
            self._camera.position - self._gbuffer.positions[self._interior_mask]
        )
        return {
            "fraction of the skin that is covered": lambda: self._measure_overlap(
                self._gbuffer.mask, 0.99
            ),
            "fraction of the fur that is on the skin": lambda: self._measure_overlap(
                self._fur_mask, 0.8
            ),
            "metres from a hair's root to the skin behind it": self._measure_root_offset,
            "brightness of the sun": lambda: self._measure_brightness("sun", self._sun_direction),
            "brightness of the flash": lambda: self._measure_brightness("flash", camera_directions),
            "direction of the sun": self._measure_sun_direction,
            "brightness of the sky": self._measure_sky_brightness,
            "direction of the sky, minimum of three axes": self._measure_sky_direction,
            "contrast of a striped coat": self._measure_stripe_contrast,
        }

    @cached_property
    def passes(self) -> dict[str, Array]:
        """The passes of a plain grey animal under every light, with a white sky."""
        self._set_appearance(self._white_sky)
        return self._render_passes("sun", "sky", "flash")

    @property
    def _fur_mask(self) -> Array:
        return self.passes["alpha"] > 0.5

    def _render_passes(self, *lights: str) -> dict[str, Array]:
        return self._renderer.render_passes(self._camera, list(lights), SAMPLE_COUNT, 0)

    def _set_appearance(self, sky_map: Array, stripe_mask: Array | None = None) -> None:
        colours = np.array([(BASE_ALBEDO,) * 3] * 3 + [(STRIPE_ALBEDO,) * 3])
        stripe_mask = np.zeros(0) if stripe_mask is None else stripe_mask
        self._renderer.set_appearance(
            Appearance(sky_map.astype(np.float32), colours, stripe_mask, np.array(self._chart_size))
        )

    def _compute_radiance(self, light: str) -> Array:
        return cv2.blur(self.passes[light], (3, 3))[self._interior_mask].mean(1)

    def _compute_cosines(self, light_directions: Array) -> Array:
        return (self._gbuffer.normals[self._interior_mask] * light_directions).sum(1).clip(0)

    def _measure_overlap(self, reference_mask: Array, minimum: float) -> Measurement:
        intersection = self._fur_mask & self._gbuffer.mask
        return Measurement(intersection.sum() / reference_mask.sum(), minimum)

    def _measure_root_offset(self) -> Measurement:
        mask = self._interior_mask
        offsets = self.passes["root"][mask, :2] - self._gbuffer.skin_chart[mask]
        return Measurement(float(np.median(np.linalg.norm(offsets, axis=1))), 0, 0.03)

    def _measure_brightness(self, light: str, light_directions: Array) -> Measurement:
        expected = BASE_ALBEDO * self._compute_cosines(light_directions).mean()
        return Measurement(self._compute_radiance(light).mean() / expected, *BRIGHTNESS_RANGE)

    def _measure_sky_brightness(self) -> Measurement:
        return Measurement(self._compute_radiance("sky").mean() / BASE_ALBEDO, *BRIGHTNESS_RANGE)

    def _measure_sun_direction(self) -> Measurement:
        cosines = self._compute_cosines(self._sun_direction)
        return Measurement(np.corrcoef(self._compute_radiance("sun"), cosines)[0, 1], 0.6)

    def _measure_sky_direction(self) -> Measurement:
        """Light red, green and blue from +x, +y and +z, then from -x, -y and -z."""
        directions, radiances = compute_pixel_directions(SKY_MAP_SHAPE), []
        for sign in (1, -1):
            self._set_appearance(sign * directions > 0.4)
            sky_pass = self._render_passes("sky")["sky"]
            radiances.append(cv2.blur(sky_pass, (5, 5))[self._interior_mask])
        differences = radiances[0] - radiances[1]
        normals = self._gbuffer.normals[self._interior_mask]
        correlations = [
            np.corrcoef(differences[:, axis], normals[:, axis])[0, 1] for axis in range(3)
        ]
        return Measurement(min(correlations), 0.4)

    def _measure_stripe_contrast(self) -> Measurement:
        """Apply stripes to the near flank and their inverse to the far one, to detect a swap."""
        u, v = self._gbuffer.skin_chart[self._interior_mask].T
        texel_u = (np.arange(FLANK_MAP_WIDTH) + 0.5) / FLANK_MAP_WIDTH * self._chart_size[0]
        stripes = texel_u // STRIPE_WIDTH_METRES % 2
        flank_rows = [stripes, 1 - stripes] if np.median(v) < 0 else [1 - stripes, stripes]
        self._set_appearance(self._white_sky, np.repeat(flank_rows, FLANK_MAP_HEIGHT, 0))
        radiance = self._render_passes("flash")["flash"][self._interior_mask].mean(1)
        is_stripe = u // STRIPE_WIDTH_METRES % 2 == 1
        return Measurement(radiance[~is_stripe].mean() / radiance[is_stripe].mean(), 2.5)
