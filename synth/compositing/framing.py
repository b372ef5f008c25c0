"""Positioning the animal in a background, and selecting the region that becomes the image."""

from dataclasses import dataclass

import cv2
import numpy as np

from synth.common.arrays import Array
from synth.compositing.backgrounds import Background
from synth.config.settings import RenderSettings

CROP_ANIMAL_WIDTH_RANGE = (0.35, 0.8)  # fractions of the background's width
CROP_MARGIN_RANGE = (-0.01, 0.06)  # fractions of the animal's extent
MIN_CROP_SIDE_PIXELS = 8
FRAME_WIDTH_FACTOR = 2.2  # width of a whole frame, as a multiple of the `size` setting
FRAME_ANIMAL_SCALE_RANGE = (0.72, 1.15)
TRUNCATION_RANGE = (0.08, 0.32)  # fractions of the animal's length that lie outside the frame


@dataclass(frozen=True)
class Framing:
    """The geometry of a canvas, which is the image before it is downscaled."""

    canvas_shape: tuple[int, int]  # height, width
    bake_to_canvas: Array  # (2, 3) affine transform, including any mirroring
    background_window: tuple[int, int, int, int]  # left, top, right, bottom in background pixels
    content_rows: tuple[int, int]  # start and stop of the canvas rows between the information bars
    ground_row: float  # canvas row of the lowest paw


def apply_affine(affine: Array, points: Array) -> Array:
    """Return (..., 2) `points` transformed by the (2, 3) matrix `affine`."""
    return points @ affine[:, :2].T + affine[:, 2]


def sample_framing(
    convex_hull: Array,
    is_mirrored: bool,
    background: Background,
    settings: RenderSettings,
    rng: np.random.Generator,
) -> Framing:
    """Sample the animal's position, scale and tilt, and the crop around it.

    Args:
        convex_hull: (n, 2) x, y vertices of the animal's silhouette, in bake pixels.
        is_mirrored: Whether to flip the bake horizontally.
        background: Provides the ground positions and the information bars.
        settings: Provides `framing`, `size`, `trap.tilt` and `trap.cut_by_frame`.
        rng: The image's random number generator.
    """
    trap, is_whole_frame = settings.trap, settings.framing == "frame"
    tilt_degrees = trap.tilt * rng.triangular(-1, 0, 1)
    animal_scale = rng.uniform(*FRAME_ANIMAL_SCALE_RANGE) if is_whole_frame else 1
    affine = cv2.getRotationMatrix2D((0, 0), tilt_degrees, animal_scale)
    affine[0] *= -1 if is_mirrored else 1
    transformed_hull = apply_affine(affine, convex_hull)
    affine[:, 2] = -transformed_hull.min(0)
    extent = np.ptp(transformed_hull, axis=0)

    # The box that must lie inside the frame, in fractions of the animal's bounding box.
    box_min = -rng.uniform(*CROP_MARGIN_RANGE, 2)
    box_max = 1 + rng.uniform(*CROP_MARGIN_RANGE, 2)
    truncation = rng.uniform(*TRUNCATION_RANGE) if rng.random() < trap.cut_by_frame else 0
    truncates_left = rng.random() < 0.5
    if truncation and truncates_left:
        box_min[0] = truncation
    elif truncation:
        box_max[0] = 1 - truncation
    box_size = (box_max - box_min) * extent

    height, width = background.image.shape[:2]
    top_row, bottom_row = background.content_rows
    ground_x, ground_y = background.ground_points[rng.integers(len(background.ground_points))]
    # `scale` is background pixels per canvas pixel. It is reduced until the box fits.
    if is_whole_frame:
        scale = width / (FRAME_WIDTH_FACTOR * settings.size)
    else:
        scale = rng.uniform(*CROP_ANIMAL_WIDTH_RANGE) * width / settings.size
    scale = min(scale, (ground_y - top_row) / box_size[1], (width - 1) / box_size[0])
    box_origin = np.array([ground_x - scale * box_size[0] / 2, ground_y - scale * box_size[1]])
    max_origin_x = width - scale * box_size[0]
    if truncation:
        box_origin[0] = 0 if truncates_left else max_origin_x
    else:
        box_origin[0] = np.clip(box_origin[0], 0, max_origin_x)
    affine[:, 2] -= box_min * extent
    ground_row = (1 - box_min[1]) * extent[1]

    if is_whole_frame:
        affine[:, 2] += box_origin / scale
        return Framing(
            canvas_shape=(round(height / scale), round(width / scale)),
            bake_to_canvas=affine,
            background_window=(0, 0, width, height),
            content_rows=(int(np.ceil(top_row / scale)), int(bottom_row / scale)),
            ground_row=ground_row + box_origin[1] / scale,
        )
    canvas_width, canvas_height = (max(round(side), MIN_CROP_SIDE_PIXELS) for side in box_size)
    left, top = np.ceil(box_origin).astype(int).tolist()
    right, bottom = (box_origin + scale * box_size).astype(int).tolist()
    return Framing(
        canvas_shape=(canvas_height, canvas_width),
        bake_to_canvas=affine,
        background_window=(left, top, max(right, left + 1), bottom),
        content_rows=(0, canvas_height),
        ground_row=ground_row,
    )
