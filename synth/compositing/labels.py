"""The labels of a final image, transformed from its bake by the image's affine transform."""

from typing import TypedDict

import cv2
import numpy as np

from synth.baking.bake import MILLIMETRES_PER_METRE, Bake, Skin
from synth.body.model import KEYPOINTS, MIRRORED_KEYPOINT_INDICES
from synth.common.arrays import Array, find_nearest_mask_indices
from synth.compositing.captions import MinutiaLabel
from synth.compositing.framing import apply_affine

KEYPOINT_OUTSIDE, KEYPOINT_OCCLUDED, KEYPOINT_VISIBLE = 0, 1, 2  # COCO's visibility flags
KEYPOINT_TOLERANCE_PIXELS = 2  # the nose and the ears lie on the boundary of the mask


class ImageLabels(TypedDict):
    """The labels that compositing produces. The keys are stored in labels/*.json in this order."""

    light: str
    background: str
    mirrored: bool
    affine: list[list[float]]  # (2, 3) from bake pixels to image pixels
    bbox: list[int]  # x, y, width and height of the mask
    keypoints: list[float]  # see `compute_keypoint_labels`
    ace: str
    caption: str
    minutiae: list[MinutiaLabel]


def is_on_mask(mask: Array, points: Array) -> Array:
    """Return (n,) booleans: whether each of the (n, 2) x, y `points` is non-zero in 2D `mask`."""
    x, y = np.round(points).astype(int).T
    height, width = mask.shape
    is_in_bounds = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return is_in_bounds & (mask[y % height, x % width] > 0)


def compute_keypoint_labels(
    bake: Bake, affine: Array, is_mirrored: bool, mask: Array
) -> list[float]:
    """Return ATRW's 15 keypoints as 45 numbers: the x, y and visibility flag of each.

    Args:
        bake: Provides the keypoints in bake pixels.
        affine: (2, 3) transform from bake pixels to image pixels.
        is_mirrored: Whether `affine` flips the bake, which swaps left and right keypoints.
        mask: (height, width), non-zero where the animal is visible.
    """
    centre = bake.keypoints[[KEYPOINTS.index("nose"), KEYPOINTS.index("tail")]].mean(0)
    keypoints = np.vstack([bake.keypoints, (*centre[:2], 1)])
    if is_mirrored:
        keypoints = keypoints[MIRRORED_KEYPOINT_INDICES]
    points = apply_affine(affine, keypoints[:, :2])
    offsets = KEYPOINT_TOLERANCE_PIXELS * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    neighbours = (points[:, None] + offsets).reshape(-1, 2)
    is_on_animal = is_on_mask(mask, neighbours).reshape(len(points), -1).any(1)
    is_in_bounds = ((points >= 0) & (points <= np.array(mask.shape[::-1]) - 1)).all(1)
    flags = np.where(is_on_animal & (keypoints[:, 2] > 0), KEYPOINT_VISIBLE, KEYPOINT_OCCLUDED)
    return [
        value
        for point, flag, in_bounds in zip(points.round(1).tolist(), flags.tolist(), is_in_bounds)
        for value in ((*point, flag) if in_bounds else (0, 0, KEYPOINT_OUTSIDE))
    ]


def compute_skin_coordinates(skin: Skin, affine: Array, mask: Array) -> Array:
    """Return the (height, width, 2) skin-chart u, v of each pixel, in metres.

    The result is NaN outside the mask, and v is negative on the animal's opposite flank.

    Args:
        skin: The skin coordinates of the image's bake.
        affine: (2, 3) transform from bake pixels to image pixels.
        mask: (height, width), non-zero where the animal is visible.
    """
    signs = (1, 1 if skin.is_left_flank else -1)
    coordinates = (skin.skin_chart_mm.T / MILLIMETRES_PER_METRE * signs).astype(np.float32)
    return warp_skin_values(skin, coordinates, affine, mask)


def warp_skin_values(skin: Skin, values: Array, affine: Array, mask: Array) -> Array:
    """Return the float32 `values` of the n pixels of `skin` as an image, NaN outside `mask`.

    `values` is (n,) or (n, channels). See `compute_skin_coordinates` for the other arguments.
    """
    # Interpolation would mix the values of a leg with those of the belly behind it.
    filled = values[find_nearest_mask_indices(skin.alpha > 0)]
    warped = cv2.warpAffine(
        filled, affine, mask.shape[::-1], flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )
    warped[mask == 0] = np.nan
    return warped


def compute_amodal_mask(skin: Skin, affine: Array, mask: Array) -> Array:
    """Return (height, width) booleans: where the animal would be visible with no occluder.

    See `compute_skin_coordinates` for the arguments.
    """
    return (cv2.warpAffine(skin.alpha, affine, mask.shape[::-1]) > 127) | (mask > 0)
