"""The camera and the depth of a final image, derived from its bake and its affine transform."""

from typing import TypedDict

import numpy as np
from scipy.linalg import rq

from synth.baking.bake import SkinGeometry
from synth.common.arrays import Array
from synth.compositing.labels import warp_skin_values

FIT_ITERATION_COUNT = 6
FIT_INLIER_FRACTION = 0.6
MAX_FIT_POINT_COUNT = 5000


class CameraLabels(TypedDict):
    """A pinhole camera in OpenCV's convention: x right, y down and z forward."""

    camera_matrix: Array  # (3, 3) intrinsics, in the image's pixels
    world_to_camera: Array  # (4, 4) rigid transform in metres; the world's ground is z = 0
    depth: Array  # (height, width) metres along the optical axis to the skin, NaN outside the mask


def compute_camera_labels(skin: SkinGeometry, affine: Array, mask: Array) -> CameraLabels:
    """Return the camera and the depth of an image.

    A mirrored image shows a mirrored world, so that its rotation is still right-handed.

    Args:
        skin: The geometry of the image's bake.
        affine: (2, 3) transform from bake pixels to image pixels.
        mask: (height, width), non-zero where the animal is visible.
    """
    projection = skin.projection_matrix
    if projection is None:
        projection = fit_projection_matrix(skin)
    depths = (skin.positions.astype(float) @ projection[2, :3] + projection[2, 3]).astype("f4")
    y_sign = np.sign(np.linalg.det(affine[:, :2]))
    image_projection = np.vstack([affine, (0, 0, 1)]) @ projection * (1, y_sign, 1, 1)
    triangular, _ = rq(image_projection[:, :3])
    camera_matrix = triangular * np.sign(triangular.diagonal())
    return {
        "camera_matrix": camera_matrix,
        "world_to_camera": np.vstack(
            [np.linalg.solve(camera_matrix, image_projection), np.eye(4)[3]]
        ),
        "depth": warp_skin_values(skin, depths, affine, mask),
    }


def fit_projection_matrix(skin: SkinGeometry) -> Array:
    """Estimate the (3, 4) projection of a bake that stores none, by direct linear transformation.

    A pixel of fur beyond the skin repeats its neighbour's position, so the fit trims outliers.
    """
    stride = len(skin.positions) // MAX_FIT_POINT_COUNT + 1
    rows, columns = np.unravel_index(skin.pixel_indices[::stride], skin.alpha.shape)
    pixels = np.column_stack([columns, rows])
    positions = skin.positions[::stride].astype(float)
    centre = positions.mean(0)
    points = np.column_stack([positions - centre, np.ones(len(positions))])
    # The scale is fixed by giving the centre a depth of 1, which leaves 11 unknowns.
    coefficients = np.zeros((len(points), 2, 11))
    coefficients[:, 0, :4] = coefficients[:, 1, 4:8] = points
    coefficients[:, :, 8:] = -pixels[:, :, None] * points[:, None, :3]
    is_inlier = np.ones(len(points), bool)
    for _ in range(FIT_ITERATION_COUNT):
        solution = np.linalg.lstsq(
            coefficients[is_inlier].reshape(-1, 11), pixels[is_inlier].ravel()
        )[0]
        errors = np.linalg.norm(coefficients @ solution - pixels, axis=1)
        is_inlier = errors <= np.quantile(errors, FIT_INLIER_FRACTION)
    projection = np.append(solution, 1).reshape(3, 4)
    projection[:, 3] -= projection[:, :3] @ centre
    return projection / np.linalg.norm(projection[2, :3])
