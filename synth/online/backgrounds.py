"""Grey background textures: procedural forests, rubble, planks, branches, reeds and lettering."""

import string

import cv2
import numpy as np

from synth.common.arrays import Array, blur_gaussian, sample_noise_2d
from synth.common.rng import create_rng, sample_log_uniform
from synth.compositing.backgrounds import generate_background

TEXTURE_SIZE_PIXELS = 512
TEXTURE_SHAPE = (TEXTURE_SIZE_PIXELS, TEXTURE_SIZE_PIXELS)
FOREST_INTERVAL = 8  # one texture in this many is a forest


def generate_texture(seed: int, index: int) -> Array:
    """Return the uint8 texture number `index` of `seed`, of TEXTURE_SHAPE."""
    rng = create_rng(seed, "background texture", index)
    if index % FOREST_INTERVAL == FOREST_INTERVAL - 1:
        forest = cv2.cvtColor(generate_background(seed, index).image, cv2.COLOR_RGB2GRAY)
        return cv2.resize(forest, TEXTURE_SHAPE, interpolation=cv2.INTER_AREA)
    texture = _sample_dead_leaves(rng)
    for _ in range(rng.integers(3)):
        region = sample_noise_2d(rng, TEXTURE_SHAPE, rng.uniform(60, 300)) > rng.normal(0.3, 0.3)
        texture = np.where(region, _sample_dead_leaves(rng), texture)
    for _ in range(rng.integers(4)):
        _draw_stems(texture, rng)
    if rng.random() < 0.15:
        _draw_information_bar(texture, rng)
    levels = texture.astype(np.float32)
    for cell_size in (1.5, 4, 12, 40):
        noise = sample_noise_2d(rng, TEXTURE_SHAPE, cell_size)
        levels *= 1 + sample_log_uniform(rng, 0.01, 0.25) * noise
    return blur_gaussian(levels, sample_log_uniform(rng, 0.3, 1.2)).clip(0, 255).astype(np.uint8)


def _sample_dead_leaves(rng: np.random.Generator) -> Array:
    """Overlapping polygons with a power law of sizes have the statistics of photographs."""
    mean_level, deviation = rng.uniform(40, 200), sample_log_uniform(rng, 8, 90)
    canvas = np.full(TEXTURE_SHAPE, mean_level, np.uint8)
    count, min_size = int(sample_log_uniform(rng, 60, 5000)), sample_log_uniform(rng, 1.2, 10)
    elongation, angle = sample_log_uniform(rng, 1, 20), rng.choice((0, np.pi / 2))
    sizes = np.sort(min_size / rng.uniform(0.004, 1, count) ** 0.6)[::-1]
    corners = np.sort(rng.uniform(0, 2 * np.pi, (count, 6)))
    outlines = np.cos(corners) * elongation**0.7 + 1j * np.sin(corners) / elongation**0.3
    angles = rng.normal(angle, sample_log_uniform(rng, 0.08, 2), (count, 1))
    outlines = outlines * sizes[:, None] * np.exp(1j * angles)
    points = np.stack([outlines.real, outlines.imag], -1)
    points += rng.uniform(0, TEXTURE_SIZE_PIXELS, (count, 1, 2))
    levels = rng.normal(mean_level, deviation, count).clip(0, 255)
    for polygon, level in zip(points.astype(np.int32), levels.tolist()):
        cv2.fillPoly(canvas, [polygon], level, cv2.LINE_AA)
    return canvas


def _draw_stems(canvas: Array, rng: np.random.Generator) -> None:
    """Draw a thicket of curved lines: grass, trunks or branches, the usual false stripes."""
    count, length = int(sample_log_uniform(rng, 6, 400)), sample_log_uniform(rng, 30, 500)
    centre, spread = rng.uniform(0, TEXTURE_SIZE_PIXELS, 2), rng.uniform(30, 300, 2)
    turns = rng.normal(0, sample_log_uniform(rng, 0.02, 0.45), (count, 8)).cumsum(1)
    angles = rng.normal(rng.normal(0, 0.6), sample_log_uniform(rng, 0.05, 1.5), (count, 1)) + turns
    steps = np.stack([np.sin(angles), -np.cos(angles)], -1) * rng.uniform(0.3, 1, (count, 1, 1))
    stems = (steps * length / 8).cumsum(1) + rng.normal(centre, spread, (count, 1, 2))
    widths = rng.exponential(sample_log_uniform(rng, 0.5, 30 / count**0.5), count)
    levels = rng.normal(rng.choice((25, 25, 120, 210)), rng.uniform(5, 60), count).clip(0, 255)
    for stem, width, level in zip(stems.astype(np.int32), widths, levels.tolist()):
        cv2.polylines(canvas, [stem], False, level, 1 + int(width), cv2.LINE_AA)


def _draw_information_bar(canvas: Array, rng: np.random.Generator) -> None:
    """Draw the strip of text that a camera trap prints on its frames."""
    top, height = int(rng.integers(TEXTURE_SIZE_PIXELS)), int(rng.integers(10, 40))
    canvas[top : top + height] = level = int(rng.choice((0, 255)))
    text = "".join(rng.choice(list(string.ascii_uppercase + 3 * string.digits + 20 * " "), 60))
    origin = (0, top + 4 * height // 5)
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, height / 34, 255 - level, 2)
