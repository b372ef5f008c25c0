"""Procedural grass and branches between the camera and the animal."""

import cv2
import numpy as np

from synth.common.arrays import Array, blur_gaussian
from synth.compositing.procedural_forest import sample_stem_curves

GRASS_PROBABILITY = 0.65  # otherwise the occluders are branches
BLADES_PER_TUFT = 12
SUBPIXEL_BITS = 3  # fractional bits of OpenCV's fixed-point coordinates

type BoundingBox = tuple[int, int, int, int]  # x, y, width, height


def sample_occluder_mask(
    canvas_shape: tuple[int, int], animal_box: BoundingBox, rng: np.random.Generator
) -> Array:
    """Return the uint8 opacity, of `canvas_shape`, of vegetation in front of `animal_box`."""
    mask = np.zeros(canvas_shape, np.uint8)
    draw_vegetation = _draw_grass if rng.random() < GRASS_PROBABILITY else _draw_branches
    draw_vegetation(mask, animal_box, rng)
    return blur_gaussian(mask, rng.uniform(0.4, 1.2))  # the foreground is out of focus


def _draw_grass(mask: Array, animal_box: BoundingBox, rng: np.random.Generator) -> None:
    left, top, width, height = animal_box
    tuft_x = rng.uniform(left - 0.1 * width, left + 1.1 * width, rng.integers(4, 16))
    blade_count = BLADES_PER_TUFT * len(tuft_x)
    root_x = rng.choice(tuft_x, blade_count) + rng.normal(0, 0.02 * width, blade_count)
    roots = np.stack([root_x, top + height * rng.uniform(0.98, 1.1, blade_count)], 1)
    blades = sample_stem_curves(roots, height * rng.uniform(0.2, 0.55), 0.25, rng)
    _draw_curves(mask, blades, width / 400)


def _draw_branches(mask: Array, animal_box: BoundingBox, rng: np.random.Generator) -> None:
    left, top, width, height = animal_box
    root_x = rng.uniform(left, left + width, rng.integers(1, 4))
    roots = np.stack([root_x, np.full(len(root_x), top + 1.1 * height)], 1)
    stems = sample_stem_curves(roots, 1.6 * height, 0.4, rng)
    _draw_curves(mask, stems, width * rng.uniform(0.004, 0.016))
    twig_roots = np.repeat(stems[:, 1:4].reshape(-1, 2), 2, 0)
    twigs = sample_stem_curves(twig_roots, 0.4 * height, 1.0, rng)
    _draw_curves(mask, twigs, width / 400)
    leaf_centres = twigs[:, 2:].reshape(-1, 2)
    for centre in leaf_centres[rng.random(len(leaf_centres)) < rng.uniform(0, 0.7)]:
        axes = width * rng.uniform(0.012, 0.035) * np.array([1, 0.45])
        cv2.ellipse(mask, (centre, axes, rng.uniform(0, 180)), 255, -1, cv2.LINE_AA)


def _draw_curves(mask: Array, curves: Array, thickness: float) -> None:
    polylines = list((curves * 2**SUBPIXEL_BITS).astype(np.int32))
    cv2.polylines(mask, polylines, False, 255, max(round(thickness), 1), cv2.LINE_AA, SUBPIXEL_BITS)
