"""Markings that are not part of the ACE sequence: face, neck, legs, belly, tail rings and spots."""

import cv2
import numpy as np

from synth.coats.sampling import StripeStyle
from synth.common.arrays import Array, normalise_vectors
from synth.config.species import Marking

STROKE_POINT_COUNT = 12
SUPERSAMPLING_FACTOR = 2
BREAK_HALF_LENGTH = 0.03  # as a fraction of the curve
CENTRELINE_NOISE_METRES = 0.0012

STROKE_DTYPE = np.dtype(
    [
        ("control_points", float, (3, 2)),  # the u, v of the curve's start, middle and end
        ("start", float),  # the curve parameter, from 0 to 1, at which the stroke starts
        ("end", float),
        ("width", float),  # metres
        ("has_break", bool),
    ]
)


def paint_markings(
    markings: list[Marking],
    style: StripeStyle,
    shape: tuple[int, int],
    pixels_per_metre: float,
    rng: np.random.Generator,
) -> Array:
    """Sample and draw `markings` as a uint8 mask of (height, width) `shape`, 255 on a mark."""
    stroke_groups = [_sample_strokes(marking, style, rng) for marking in markings]
    strokes = np.concatenate(stroke_groups or [np.zeros(0, STROKE_DTYPE)])
    polygons = _build_polygons(_split_broken_strokes(strokes, rng), rng)
    mask = np.zeros((SUPERSAMPLING_FACTOR * shape[0], SUPERSAMPLING_FACTOR * shape[1]), np.uint8)
    polygons = polygons * pixels_per_metre * SUPERSAMPLING_FACTOR - 0.5
    for polygon in np.round(polygons * 16).astype(np.int32):
        cv2.fillPoly(mask, [polygon], 255, cv2.LINE_8, shift=4)
    return cv2.resize(mask, shape[::-1], interpolation=cv2.INTER_AREA)


def _sample_strokes(marking: Marking, style: StripeStyle, rng: np.random.Generator) -> Array:
    """Return the strokes of `marking` as an array of `STROKE_DTYPE`."""
    count = round(rng.uniform(*marking.count))
    jitter, length_samples, start_samples, width_samples, break_samples = rng.random((5, count))
    fractions = (np.arange(count) + 0.25 + 0.5 * jitter) / max(count, 1)
    polylines = (marking.starts, marking.middles, marking.ends)
    points = np.stack([_interpolate_polyline(polyline, fractions) for polyline in polylines], 1)
    points += rng.normal(0, marking.scatter, points.shape)
    lengths = marking.length[0] + length_samples * (marking.length[1] - marking.length[0])
    if marking.spots:
        lengths /= np.linalg.norm(points[:, 2] - points[:, 0], axis=1)
    widths = marking.width[0] + width_samples * (marking.width[1] - marking.width[0])
    strokes = np.zeros(count, STROKE_DTYPE)
    strokes["control_points"] = points
    strokes["start"] = start_samples * (1 - lengths) * (1 if marking.spots else 0.3)
    strokes["end"] = strokes["start"] + lengths
    strokes["width"] = widths * style.boldness
    strokes["has_break"] = break_samples < marking.breaks
    return strokes


def _split_broken_strokes(strokes: Array, rng: np.random.Generator) -> Array:
    """Shorten each stroke that has a break, and append its remainder as another stroke."""
    has_break = strokes["has_break"]
    remainders = strokes[has_break]
    lengths = remainders["end"] - remainders["start"]
    break_positions = remainders["start"] + lengths * rng.uniform(0.3, 0.7, len(remainders))
    remainders["start"] = break_positions + BREAK_HALF_LENGTH
    shortened_strokes = strokes.copy()
    shortened_strokes["end"][has_break] = break_positions - BREAK_HALF_LENGTH
    return np.concatenate([shortened_strokes, remainders])


def _build_polygons(strokes: Array, rng: np.random.Generator) -> Array:
    """Return the (len(strokes), 2 * STROKE_POINT_COUNT, 2) u, v outlines of tapered strokes."""
    fractions = np.linspace(0, 1, STROKE_POINT_COUNT)
    lengths = strokes["end"] - strokes["start"]
    t = (strokes["start"][:, None] + lengths[:, None] * fractions)[..., None]
    start, middle, end = (strokes["control_points"][:, None, index] for index in range(3))
    # The quadratic through the three control points at t = 0, 0.5 and 1.
    centrelines = start * (1 - t) * (1 - 2 * t) + middle * 4 * t * (1 - t) + end * t * (2 * t - 1)
    centrelines += rng.normal(0, CENTRELINE_NOISE_METRES, centrelines.shape)
    normals = normalise_vectors(np.gradient(centrelines, axis=1))[..., ::-1] * (1, -1)
    taper = np.sin(np.pi * fractions).clip(0) ** 0.6 * rng.uniform(0.75, 1.2, centrelines.shape[:2])
    offsets = normals * (strokes["width"][:, None] * taper / 2)[..., None]
    return np.concatenate([centrelines + offsets, (centrelines - offsets)[:, ::-1]], 1)


def _interpolate_polyline(polyline: list[tuple[float, float]], fractions: Array) -> Array:
    """Return the (n, 2) points at (n,) `fractions` along a polyline of one or more points."""
    vertices = [complex(*point) for point in polyline]  # interpolates u and v in one call
    points = np.interp(fractions * (len(vertices) - 1), np.arange(len(vertices)), vertices)
    return points.view(float).reshape(-1, 2)
