"""Procedural forest images, which are the default backgrounds."""

from dataclasses import dataclass

import cv2
import numpy as np

from synth.common.arrays import Array, blur_gaussian, resize_bicubic, sample_noise_2d, smoothstep

type Rgb = tuple[int, int, int]


@dataclass(frozen=True)
class GroundType:
    """The sRGB colours and relative densities of one kind of forest floor."""

    name: str
    soil_colour: Rgb
    litter_colour: Rgb
    grass_colour: Rgb
    litter_density: float
    grass_density: float
    probability: float


FOREST_SHAPE = (600, 960)  # height and width, in pixels
GROUND_TYPES = (
    GroundType("leaf litter", (92, 76, 60), (150, 118, 84), (74, 96, 48), 1.0, 0.1, 0.26),
    GroundType("green grass", (84, 92, 54), (128, 132, 84), (104, 132, 62), 0.3, 1.0, 0.24),
    GroundType("dry grass", (132, 116, 88), (170, 152, 116), (168, 154, 108), 0.4, 0.9, 0.16),
    GroundType("dirt road", (156, 138, 118), (132, 120, 108), (96, 112, 66), 0.12, 0.04, 0.18),
    GroundType("river gravel", (128, 124, 120), (146, 142, 136), (88, 106, 70), 0.7, 0.03, 0.1),
    GroundType("snow", (206, 210, 220), (110, 98, 88), (124, 112, 92), 0.03, 0.03, 0.06),
)
FOLIAGE_COLOUR = (78, 98, 56)
SKY_COLOUR = (200, 210, 215)
BARK_COLOUR = (92, 82, 70)
COLOUR_BATCH_COUNT = 14  # the shapes of a batch share a colour, so that one call draws them


def generate_forest(rng: np.random.Generator) -> tuple[Array, int]:
    """Return a (height, width, 3) uint8 RGB forest image, and the row of its horizon."""
    height, width = FOREST_SHAPE
    probabilities = [ground_type.probability for ground_type in GROUND_TYPES]
    ground = GROUND_TYPES[rng.choice(len(GROUND_TYPES), p=probabilities)]
    soil_colour, litter_colour, grass_colour = (
        np.array(colour) * rng.normal(1, 0.04, 3)
        for colour in (ground.soil_colour, ground.litter_colour, ground.grass_colour)
    )
    horizon_row = int(height * rng.uniform(0.05, 0.5))
    foliage_colour = np.array(FOLIAGE_COLOUR) if rng.random() < 0.6 else grass_colour
    image = np.empty((*FOREST_SHAPE, 3), np.uint8)
    image[:horizon_row] = foliage_colour * rng.uniform(0.25, 0.6)
    image[horizon_row:] = soil_colour

    def scatter_points(
        candidate_count: float, top: float, bottom: float, noise_threshold: float
    ) -> tuple[Array, Array]:
        """Return (n, 2) points where a noise field exceeds the threshold, and their (n,) scales."""
        points = rng.uniform((0, top), (width, bottom), (int(candidate_count), 2))
        noise = sample_noise_2d(rng, (height // 8 + 1, width // 8 + 1), 9)
        x, y = (points / 8).astype(int).T
        points = points[noise[y.clip(0, len(noise) - 1), x] > noise_threshold]
        return points, 0.35 + (points[:, 1] - horizon_row).clip(0) / height * 1.6

    # Layers from back to front: sky gaps, foliage, litter, twigs, trunks, foliage, grass.
    points, _ = scatter_points(300, 0, horizon_row * 0.7, 0.7)
    _draw_leaves(image, points, 5, 1.0, np.array(SKY_COLOUR), rng)
    points, _ = scatter_points(16 * horizon_row, 0, horizon_row + 8, -0.6)
    _draw_leaves(image, points, 5, 0.8, foliage_colour, rng)
    points, scales = scatter_points(600 + 22_000 * ground.litter_density, horizon_row, height, -1.0)
    _draw_leaves(image, points, scales * rng.uniform(3, 7), 0.45, litter_colour, rng)
    points, scales = scatter_points(120 * ground.litter_density + 20, horizon_row, height, -1.0)
    _draw_stems(image, points, 45 * scales, 1.5, soil_colour * 0.9, rng)
    for _ in range(rng.integers(2, 22)):
        _draw_trunk(image, horizon_row, rng)
    points, _ = scatter_points(9 * horizon_row, 0, horizon_row + 25, 0.5)
    _draw_leaves(image, points, 7, 0.7, foliage_colour * 1.2, rng)
    blade_count = 800 + 26_000 * ground.grass_density
    grass_threshold = 0.6 - 1.6 * ground.grass_density
    points, scales = scatter_points(blade_count, horizon_row, height + 15, grass_threshold)
    _draw_stems(image, points, scales * rng.uniform(10, 26), 0.4, grass_colour, rng)

    gain = _sample_illumination(rng)
    blurred = blur_gaussian(image, rng.uniform(0.5, 1.0))
    return cv2.multiply(blurred, cv2.merge([gain] * 3), dtype=cv2.CV_8U), horizon_row


def sample_stem_curves(
    roots: Array, length: Array | float, angle_sigma: float, rng: np.random.Generator
) -> Array:
    """Return (n, 5, 2) polylines that curve upwards.

    Args:
        roots: (n, 2) x, y of the first vertices.
        length: Approximate length in pixels, as a scalar or (n,).
        angle_sigma: Standard deviation of the initial angle from the vertical, in radians.
        rng: The random number generator.
    """
    curve_count = len(roots)
    initial_angles = rng.normal(0, angle_sigma, (curve_count, 1))
    angles = initial_angles + rng.normal(0, 0.25, (curve_count, 1)) * np.arange(5)
    directions = np.stack([np.sin(angles), -np.cos(angles)], -1)
    directions[:, 0] = 0
    segment_lengths = length * rng.uniform(0.1, 0.35, curve_count)
    return roots[:, None] + directions.cumsum(1) * segment_lengths[:, None, None]


def _sample_illumination(rng: np.random.Generator) -> Array:
    """Return a (height, width) brightness gain with patches of sunlight."""
    height, width = FOREST_SHAPE
    # Perspective foreshortens patches on the ground, so the noise is stretched horizontally.
    octaves = (
        sample_noise_2d(rng, (height // 2, width // 5), cell_size) * cell_size**0.3
        for cell_size in (2, 5, 14, 40)
    )
    noise = np.asarray(sum(octaves)) / 4
    gain = np.exp(0.13 * noise + rng.uniform(0, 0.45) * (smoothstep(-0.2, 0.3, noise) - 0.5))
    return resize_bicubic(gain, FOREST_SHAPE) * (1 + 0.05 * sample_noise_2d(rng, FOREST_SHAPE, 2))


def _jitter_colour(colour: Array, rng: np.random.Generator) -> list[float]:
    jittered = colour * np.exp(rng.normal(-0.05, 0.27)) * rng.normal(1, 0.035, 3)
    return jittered.clip(0, 255).tolist()


def _draw_leaves(
    image: Array,
    centres: Array,
    radius: Array | float,
    vertical_scale: float,
    colour: Array,
    rng: np.random.Generator,
) -> None:
    # Vertices are complex numbers, so that one product scales and rotates a leaf.
    angles = np.linspace(0, 2 * np.pi, 6, endpoint=False)
    outline = np.cos(angles) + 0.5j * np.sin(angles)
    leaf_count = len(centres)
    factors = radius * np.exp(rng.normal(0, 0.4, leaf_count) + 1j * rng.uniform(0, 7, leaf_count))
    offsets = factors[:, None] * outline
    polygons = centres[:, None] + np.stack([offsets.real, vertical_scale * offsets.imag], -1)
    subpixel_bits = 2
    fixed_point_polygons = (polygons * 2**subpixel_bits).astype(np.int32)
    for batch in np.array_split(fixed_point_polygons, COLOUR_BATCH_COUNT):
        cv2.fillPoly(image, list(batch), _jitter_colour(colour, rng), cv2.LINE_8, subpixel_bits)


def _draw_stems(
    image: Array,
    roots: Array,
    lengths: Array,
    angle_sigma: float,
    colour: Array,
    rng: np.random.Generator,
) -> None:
    curves = sample_stem_curves(roots, lengths, angle_sigma, rng).astype(np.int32)
    for batch in np.array_split(curves, COLOUR_BATCH_COUNT):
        cv2.polylines(image, list(batch), False, _jitter_colour(colour, rng), 1)


def _draw_trunk(image: Array, horizon_row: int, rng: np.random.Generator) -> None:
    """Draw a tree whose base is just below the horizon, so that it is behind any animal."""
    proximity = rng.random() ** 2
    y = np.linspace(horizon_row + 5 + 30 * proximity, -10, 8)
    x = rng.uniform(0, FOREST_SHAPE[1]) + rng.normal(0, 0.08) * (y - y[0]) + rng.normal(0, 1.5, 8)
    radius = 2 + 18 * proximity * rng.uniform(0.4, 1.2)
    bark_colour = np.array(BARK_COLOUR) * rng.uniform(0.4, 1.5)
    for left, right, brightness in ((-1, 1, 0.55), (-0.8, 0.5, 0.85), (-0.6, -0.1, 1.15)):
        left_edge, right_edge = (np.stack([x + offset * radius, y], 1) for offset in (left, right))
        polygon = np.vstack([left_edge, right_edge[::-1]]).astype(np.int32)
        cv2.fillPoly(image, [polygon], (bark_colour * brightness).tolist(), cv2.LINE_AA)
