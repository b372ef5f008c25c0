"""Procedural templates of the four minutia kinds, with their keypoints."""

from dataclasses import dataclass

import cv2
import numpy as np

from synth.coats.records import MinutiaAngles
from synth.common.arrays import Array

CANVAS_SHAPE = (320, 192)  # height and width in pixels, with a margin for any warp
STRIPE_LENGTH_PIXELS = 210
METRES_PER_PIXEL = 0.0015  # horizontally; the layout sets the vertical scale
STRIPE_WIDTH_RANGE_PIXELS = (7.0, 17.0)
END_WIDTH_PIXELS = 4.5  # at an end keypoint; a short tip extends beyond it
ARM_GAP_RANGE_PIXELS = (13.0, 24.0)
CENTRELINE_POINT_COUNT = 28

# The keypoints of each kind, in order. Ends come first: upper before lower, left before right.
KEYPOINT_ROLES = {
    "r": ("end", "end"),
    "b": ("end", "end", "end", "junction"),
    "c": ("end", "end", "end", "junction"),
    "e": ("end", "end", "junction", "junction", "apex", "apex"),
}


@dataclass(frozen=True)
class Template:
    """An image of one minutia, with the spine at the top."""

    kind: str  # one of MINUTIA_KINDS
    stripe_mask: Array  # (height, width) uint8, 255 on the stripe
    keypoints: Array  # (k, 2) x, y in the order of KEYPOINT_ROLES


def sample_template(kind: str, thickness: float, rng: np.random.Generator) -> Template:
    """Sample a template of `kind` and of `CANVAS_SHAPE`. `thickness` ranges from 0 to 1."""
    t = np.linspace(0, 1, CENTRELINE_POINT_COUNT)
    width = np.interp(thickness, (0, 1), STRIPE_WIDTH_RANGE_PIXELS)
    offsets = sum(rng.normal(0, 3.5 / k**1.7) * np.sin(k * np.pi * t) for k in (1, 2, 3, 5))
    centre_x = CANVAS_SHAPE[1] / 2 + offsets
    y = (CANVAS_SHAPE[0] - STRIPE_LENGTH_PIXELS) / 2 + STRIPE_LENGTH_PIXELS * t
    taper = np.sin(np.pi * t ** rng.uniform(0.6, 1.6)).clip(0) ** rng.uniform(0.45, 0.9)
    separation = _sample_arm_separation(kind, rng)
    arm_distances = separation * (rng.uniform(*ARM_GAP_RANGE_PIXELS) + 0.7 * width)
    left_fraction = rng.uniform(0.2, 0.8)
    stripe_mask = np.zeros(CANVAS_SHAPE, np.uint8)
    arms = []
    for offset_fraction in (-left_fraction, 1 - left_fraction) if kind != "r" else (0,):
        centreline = np.stack([centre_x + offset_fraction * arm_distances, y], 1)
        thinning = 1 - separation * rng.uniform(0.15, 0.45)
        edge_noise = 1 + rng.normal(0, rng.uniform(0.03, 0.14), (2, CENTRELINE_POINT_COUNT))
        extra_width = (width * thinning - END_WIDTH_PIXELS).clip(1)
        edge_widths = END_WIDTH_PIXELS + extra_width * taper * edge_noise.clip(0.5)
        start = int(rng.integers(4)) if kind in "bc" else 0  # makes the arms unequal in length
        edge_widths[:, start] = END_WIDTH_PIXELS
        _draw_stroke(stripe_mask, centreline[start:], edge_widths[:, start:])
        arms.append((centreline, start))
    (left, left_start), (right, right_start) = arms[0], arms[-1]
    # Diverging arms overlap at first. The junction is where their masks separate.
    separated_indices = np.flatnonzero(arm_distances > 0.5 * width)
    midline = (left + right) / 2
    if kind == "r":
        points = [left[0], left[-1]]
    elif kind == "e":
        apex_index = separation.argmax()
        junctions = midline[[separated_indices[0] - 1, separated_indices[-1] + 1]]
        points = [left[0], left[-1], *junctions, left[apex_index], right[apex_index]]
    else:
        junction = midline[separated_indices[-1] + 1]
        points = [left[left_start], right[right_start], left[-1], junction]
    keypoints = np.array(points)
    if kind == "c":  # a bifurcation, flipped vertically
        stripe_mask = stripe_mask[::-1].copy()
        keypoints = keypoints[[2, 0, 1, 3]] * (1, -1) + (0, CANVAS_SHAPE[0] - 1)
    return Template(kind, stripe_mask, keypoints)


def measure_angles(kind: str, keypoints: Array) -> MinutiaAngles:
    """Return the angles of a minutia of `kind` from its (k, 2) `keypoints`, to 0.1 degrees."""

    def measure_slant(start: Array, end: Array) -> float:
        return float(np.degrees(np.arctan2(end[0] - start[0], abs(end[1] - start[1]))))

    def measure_fork(junction: Array, arm_points: Array) -> float:
        left_slant, right_slant = (measure_slant(junction, point) for point in arm_points)
        return round(abs(left_slant - right_slant), 1)

    top = (keypoints[0] + keypoints[1]) / 2 if kind == "b" else keypoints[0]
    bottom = keypoints[2] if kind == "b" else keypoints[1]
    if kind == "c":
        bottom = (keypoints[1] + keypoints[2]) / 2
    angles = MinutiaAngles(orientation=round(measure_slant(top, bottom), 1))
    if kind == "b":
        angles["branching"] = measure_fork(keypoints[3], keypoints[0:2])
    elif kind == "c":
        angles["branching"] = measure_fork(keypoints[3], keypoints[1:3])
    elif kind == "e":
        angles["branching"] = measure_fork(keypoints[2], keypoints[4:6])
        angles["closing"] = measure_fork(keypoints[3], keypoints[4:6])
    return angles


def _sample_arm_separation(kind: str, rng: np.random.Generator) -> Array:
    """Return a value per centreline point: 0 where the arms coincide, 1 where furthest apart."""
    separation = np.zeros(CENTRELINE_POINT_COUNT)
    if kind == "e":
        first = int(rng.uniform(0.1, 0.26) * CENTRELINE_POINT_COUNT)
        last = int(rng.uniform(0.74, 0.9) * CENTRELINE_POINT_COUNT)
        phases = np.linspace(0, np.pi, last - first + 1)
        separation[first : last + 1] = np.sin(phases).clip(0) ** rng.uniform(0.8, 1.2)
    elif kind != "r":
        last = int(rng.uniform(0.5, 0.72) * CENTRELINE_POINT_COUNT)
        phases = np.linspace(np.pi / 2, 0, last + 1)
        separation[: last + 1] = np.sin(phases) ** rng.uniform(0.9, 1.3)
    return separation


def _draw_stroke(stripe_mask: Array, centreline: Array, edge_widths: Array) -> None:
    """Fill a pointed stroke along an (n, 2) `centreline`, with (2, n) widths for its two edges."""
    left_edge, right_edge = (
        centreline + sign * np.outer(widths / 2, (1, 0))
        for sign, widths in zip((-1, 1), edge_widths)
    )
    tips = centreline[[0, -1]] + (centreline[[0, -1]] - centreline[[1, -2]])
    polygon = np.vstack([tips[0], left_edge, tips[1], right_edge[::-1]])
    cv2.fillPoly(stripe_mask, [np.round(polygon * 16).astype(np.int32)], 255, cv2.LINE_8, shift=4)
