"""Composing one labelled image from a coat, a bake and a background."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from synth.ace.sequence import Side
from synth.ace.text import format_code, format_prose
from synth.baking.bake import Bake
from synth.coats.records import MinutiaRecord
from synth.common.arrays import GAMMA, Array, sample_bilinear, smoothstep
from synth.compositing.backgrounds import Background
from synth.compositing.captions import MinutiaLabel, build_caption
from synth.compositing.degradation import degrade_image
from synth.compositing.framing import Framing, apply_affine, sample_framing
from synth.compositing.labels import ImageLabels, compute_keypoint_labels, is_on_mask
from synth.compositing.lighting import (
    NIGHT_LIGHT_KINDS,
    Light,
    compute_sun_transmittance,
    relight_background,
    sample_albedos,
    sample_light,
)
from synth.compositing.occluders import sample_occluder_mask
from synth.config.settings import RenderSettings
from synth.config.species import Species
from synth.harmoniser.network import HarmoniserWeights, harmonise_animal
from synth.scenes.gbuffer import FLANK_CELL_METRES, get_shadow_to_window_matrix

# The signature of `Shader.shade_coat` and `PathTracer.shade_coat`.
type ShadeFunction = Callable[[Array, Array, dict[str, Array]], Array]

PAW_FADE_RANGE_METRES = (0.012, 0.06)  # height over which the paws blend into the ground
HARMONISER_STRENGTH_RANGE = (0.35, 0.9)  # at 1, every coat would converge on one colour
HIGHLIGHT_ROLLOFF_START = 0.6  # linear intensity above which the tone curve compresses


@dataclass(frozen=True)
class CoatInput:
    """The coat of the individual in an image."""

    is_left: bool
    stripe_mask: Array  # from `stack_flanks`, with this individual on the side that the bake shows
    minutiae: list[MinutiaRecord] | None  # None for a user's stripe map, which has no caption


@dataclass(frozen=True)
class Composite:
    """A final image with its labels."""

    image: Array  # (height, width, 3) uint8 RGB
    jpeg_quality: int
    mask: Array  # (height, width) uint8, 255 where the animal is visible
    labels: ImageLabels


def tone_map(linear_rgb: Array) -> Array:
    """Convert linear RGB of any shape to sRGB in [0, 1], with a highlight roll-off."""
    linear_rgb = np.maximum(linear_rgb, np.float32(1e-5))
    excess = np.maximum(linear_rgb - HIGHLIGHT_ROLLOFF_START, 0)
    compressed = linear_rgb - excess * excess / (excess + (1 - HIGHLIGHT_ROLLOFF_START))
    return np.exp(np.log(compressed) * np.float32(1 / GAMMA))


@dataclass(frozen=True)
class Compositor:
    """Composes the images of one baked scene."""

    bake: Bake
    species: Species
    settings: RenderSettings
    harmoniser_weights: HarmoniserWeights | None  # None disables harmonisation
    seed: int

    @cached_property
    def _positions(self) -> Array:
        return self.bake.positions.astype(np.float32)

    @cached_property
    def _convex_hull(self) -> Array:
        opaque_pixels = cv2.findNonZero((self.bake.alpha > 127).view(np.uint8))
        return cv2.convexHull(opaque_pixels)[:, 0] * 1.0

    def compose_image(
        self,
        coat: CoatInput,
        shade: ShadeFunction,
        background: Background,
        rng: np.random.Generator,
        light_kind: str | None = None,
    ) -> Composite:
        """Return a labelled image of `coat`, shaded by `shade`, in front of `background`.

        `rng` samples the light, colours, framing, occluders and degradation. The kind of light is
        that of a night background, or else `light_kind`, or else random.
        """
        trap = self.settings.trap
        is_mirrored = coat.is_left != self.bake.is_left_flank
        light = sample_light(trap.lighting, background.night_light or light_kind, rng)
        framing = sample_framing(self._convex_hull, is_mirrored, background, self.settings, rng)
        backdrop = prepare_background(background, framing, light)
        animal_rgb = self.shade_animal(coat, shade, light, rng)
        strength = rng.uniform(*HARMONISER_STRENGTH_RANGE)
        # A flash lights the animal more than its background, and harmonising would remove that.
        if self.harmoniser_weights is not None and light.kind not in NIGHT_LIGHT_KINDS:
            animal_rgb = harmonise_animal(self.harmoniser_weights, animal_rgb, backdrop, strength)
        canvas, alpha = self._composite_animal(animal_rgb, backdrop, framing, light, rng)
        if rng.random() < trap.occluded:
            canvas, alpha = _add_occluders(canvas, alpha, backdrop, framing, rng)
        degraded = degrade_image(canvas, trap, light.kind == "infrared", self.seed, rng)

        image_size = degraded.image.shape[1::-1]
        mask = cv2.threshold(cv2.resize(alpha, image_size), 127, 255, cv2.THRESH_BINARY)[1]
        scale = np.divide(image_size, framing.canvas_shape[::-1])
        affine = framing.bake_to_canvas * scale[:, None]
        affine[:, 2] += (scale - 1) / 2  # integer coordinates are pixel centres
        affine = affine.round(6)
        code, prose, minutiae = self._build_caption_labels(coat, affine, mask, degraded.blur_radius)
        labels: ImageLabels = {
            "light": light.kind,
            "background": background.name,
            "mirrored": is_mirrored,
            "affine": affine.tolist(),
            "bbox": list(cv2.boundingRect(mask)),
            "keypoints": compute_keypoint_labels(self.bake, affine, is_mirrored, mask),
            "ace": code,
            "caption": prose,
            "minutiae": minutiae,
        }
        return Composite(degraded.image, degraded.jpeg_quality, mask, labels)

    def shade_animal(
        self, coat: CoatInput, shade: ShadeFunction, light: Light, rng: np.random.Generator
    ) -> Array:
        """Return the (3, n) sRGB pixels of `coat` in `light`, with albedos sampled by `rng`."""
        intensities = {name: rgb[:, None] for name, rgb in light.intensities.items()}
        if light.canopy_transmittance is not None:
            intensities["sun"] = intensities["sun"] * compute_sun_transmittance(
                light.canopy_transmittance, self._positions, self.bake.sun_direction
            )
        albedos = sample_albedos(self.species.colours, light, rng)
        return tone_map(shade(coat.stripe_mask, albedos, intensities))

    def _composite_animal(
        self,
        animal_rgb: Array,
        backdrop: Array,
        framing: Framing,
        light: Light,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Return the uint8 canvas with the animal and its shadow, and the animal's alpha."""
        bake, pixel_indices = self.bake, self.bake.pixel_indices
        x, _, height = self._positions.T
        mean_fade_height = rng.uniform(*PAW_FADE_RANGE_METRES)
        fade_heights = mean_fade_height * (1 + 0.5 * np.sin(x * 230 + rng.uniform(0, 7)))
        opacity = bake.alpha.ravel()[pixel_indices] * smoothstep(0, fade_heights, height)
        channels = np.zeros((4, bake.alpha.size), np.uint8)
        for channel, values in zip(channels, (*(animal_rgb * opacity), opacity)):
            channel[pixel_indices] = (values + 0.5).astype(np.uint8)
        rgba = cv2.merge(list(channels.reshape(4, *bake.alpha.shape)))
        canvas_size = framing.canvas_shape[::-1]
        top_row, bottom_row = framing.content_rows
        rgba = cv2.warpAffine(rgba, framing.bake_to_canvas, canvas_size)
        rgba[:top_row] = rgba[bottom_row:] = 0
        alpha = cv2.extractChannel(rgba, 3)
        transmittance = 255 - alpha
        if self.settings.trap.shadow:
            shadow_to_bake = get_shadow_to_window_matrix(bake.alpha.shape[1])
            shadow_to_canvas = framing.bake_to_canvas @ shadow_to_bake
            shadow = _compute_ground_shadow(bake, light)
            shadow = cv2.warpAffine(shadow, shadow_to_canvas, canvas_size)
            shadow[bottom_row:] = 0
            transmittance = cv2.multiply(transmittance, 255 - shadow, scale=1 / 255)
        foreground = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
        return _composite_over(foreground, backdrop, transmittance), alpha

    def _build_caption_labels(
        self, coat: CoatInput, affine: Array, mask: Array, blur_radius: float
    ) -> tuple[str, str, list[MinutiaLabel]]:
        """Return the ACE code, the prose and the visible minutiae."""
        if coat.minutiae is None:
            return "", "", []

        def project_points(chart_points: Array) -> tuple[Array, Array]:
            grid_points = chart_points / FLANK_CELL_METRES - 0.5
            samples = sample_bilinear(self.bake.flank_pixels, grid_points)  # x, y, visibility
            image_points = apply_affine(affine, samples[:, :2])
            return image_points, (samples[:, 2] > 0.99) & is_on_mask(mask, image_points)

        skin_chart = self.species.chart
        pixels_per_metre = coat.stripe_mask.shape[1] / skin_chart.size[0]
        side: Side = "left" if coat.is_left else "right"
        sequence, minutiae = build_caption(
            coat.minutiae, pixels_per_metre, skin_chart.band, project_points, blur_radius, side
        )
        return format_code(sequence), format_prose(sequence), minutiae


def prepare_background(background: Background, framing: Framing, light: Light) -> Array:
    """Return `background` as (height, width, 3) uint8, cropped to `framing` and lit by `light`."""
    left, top, right, bottom = framing.background_window
    backdrop = cv2.resize(background.image[top:bottom, left:right], framing.canvas_shape[::-1])
    if not background.night_light and light.kind in (*NIGHT_LIGHT_KINDS, "dusk"):
        relative_depth = 1 + 1.6 * (1 - np.arange(len(backdrop)) / framing.ground_row)
        backdrop = cv2.convertScaleAbs(relight_background(backdrop, light, relative_depth))
    return backdrop


def _compute_ground_shadow(bake: Bake, light: Light) -> Array:
    """Return the uint8 opacity of the sun and sky shadows, weighted by their lights' intensity."""
    intensities = light.intensities
    sun_weight = intensities["sun"][1] * bake.sun_direction[2] if "sun" in intensities else 0
    sky_weight = intensities["sky"][1] * 1.3 if "sky" in intensities else 1
    sun_weight *= 1 if light.canopy_transmittance is None else 0.5
    sun_shadow, sky_shadow = (bake.shadows[index].astype(np.float32) for index in (0, 1))
    occlusion = (sun_weight * sun_shadow + sky_weight * sky_shadow) / (sun_weight + sky_weight)
    return (255 * (1 - (1 - occlusion / 255).clip(0) ** 0.75)).astype(np.uint8)


def _composite_over(foreground: Array, backdrop: Array, transmittance: Array) -> Array:
    """Add premultiplied `foreground` to `backdrop` scaled by the uint8 `transmittance`."""
    attenuated = cv2.multiply(backdrop, cv2.merge([transmittance] * 3), scale=1 / 255)
    return cv2.add(foreground, attenuated)


def _add_occluders(
    canvas: Array, alpha: Array, backdrop: Array, framing: Framing, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return `canvas` and the animal's `alpha` with vegetation in front of the animal."""
    occluder_mask = sample_occluder_mask(framing.canvas_shape, cv2.boundingRect(alpha), rng)
    top_row, bottom_row = framing.content_rows
    occluder_mask[:top_row] = occluder_mask[bottom_row:] = 0
    # The vegetation's colours are sampled from the ground at the animal's paws.
    ground_row = int(framing.ground_row)
    ground_strip = backdrop[max(ground_row - 30, 0) : max(ground_row, 1)]
    colours = cv2.resize(cv2.resize(ground_strip, (40, 3)), framing.canvas_shape[::-1])
    gain = rng.uniform(0.6, 1.4)
    vegetation = cv2.multiply(colours, cv2.merge([occluder_mask] * 3), scale=gain / 255)
    transmittance = 255 - occluder_mask
    return (
        _composite_over(vegetation, canvas, transmittance),
        cv2.multiply(alpha, transmittance, scale=1 / 255),
    )
