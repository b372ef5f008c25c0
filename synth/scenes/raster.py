"""A z-buffer triangle rasteriser. Labels derive from it, so they do not depend on the renderer."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from synth.body.surface import interpolate_barycentric
from synth.common.arrays import Array, ArrayOrTensor

EDGE_TOLERANCE = 1e-5  # barycentric; closes rounding gaps between adjacent triangles


@dataclass(frozen=True)
class Raster:
    """The nearest triangle at each of the n covered pixels of an image."""

    shape: tuple[int, int]  # height and width
    pixel_indices: Array  # (n,) flat indices, ascending
    face_indices: Array  # (n,)
    weights: Array  # (n, 3) barycentric

    @property
    def mask(self) -> Array:
        """(height, width) bool, True at the covered pixels."""
        return self.scatter_to_image(np.ones(len(self.pixel_indices))) > 0

    def interpolate_corners(self, corner_values: Array) -> Array:
        """Return the (F, 3, ...) `corner_values` interpolated to (n, ...) pixel values."""
        return interpolate_barycentric(corner_values[self.face_indices], self.weights)

    def scatter_to_image(self, values: Array) -> Array:
        """Return a float32 (height, width, ...) image of the (n, ...) `values`, 0 elsewhere."""
        image = np.zeros((self.shape[0] * self.shape[1], *values.shape[1:]), np.float32)
        image[self.pixel_indices] = values
        return image.reshape(*self.shape, *values.shape[1:])


def rasterise_triangles(
    corners: ArrayOrTensor, depths: ArrayOrTensor, shape: tuple[int, int]
) -> Raster:
    """Find the triangle of minimum depth at each pixel, with NumPy or with torch on any device.

    Args:
        corners: (F, 3, 2) x and y in pixels. Pixel centres have integer coordinates. With a
            leading batch axis, the result's indices run over all images and all their faces.
        depths: (F, 3) depth of each corner, with the same batch axis.
        shape: Height and width of the image.
    """
    xp, device = array_namespace(corners), corners.device
    face_count, corners, depths = (
        corners.shape[-3],
        corners.reshape(-1, 3, 2),
        depths.reshape(-1, 3),
    )
    a, b, c = corners[:, 0], corners[:, 1], corners[:, 2]
    box_min = xp.astype(xp.ceil(xp.minimum(xp.minimum(a, b), c)), xp.int64).clip(0)
    box_max = xp.astype(xp.floor(xp.maximum(xp.maximum(a, b), c)), xp.int64)
    box_widths = (box_max[:, 0].clip(max=shape[1] - 1) - box_min[:, 0] + 1).clip(0)
    box_heights = (box_max[:, 1].clip(max=shape[0] - 1) - box_min[:, 1] + 1).clip(0)

    # One candidate fragment for each pixel in each triangle's bounding box.
    fragment_counts = box_widths * box_heights
    face_indices = xp.repeat(xp.arange(len(corners), device=device), fragment_counts)
    first_fragments = (fragment_counts.cumsum(0) - fragment_counts)[face_indices]
    box_offsets = xp.arange(len(face_indices), device=device) - first_fragments
    box_rows = box_offsets // box_widths[face_indices]
    x = box_min[face_indices, 0] + box_offsets - box_rows * box_widths[face_indices]
    y = box_min[face_indices, 1] + box_rows

    ab, ac = (b - a)[face_indices], (c - a)[face_indices]
    dx, dy = x - a[face_indices, 0], y - a[face_indices, 1]
    determinants = ab[:, 0] * ac[:, 1] - ab[:, 1] * ac[:, 0]
    determinants[determinants == 0] = np.nan  # excludes degenerate triangles from `inside`
    weight_b = (dx * ac[:, 1] - dy * ac[:, 0]) / determinants
    weight_c = (dy * ab[:, 0] - dx * ab[:, 1]) / determinants
    (inside,) = xp.nonzero(
        (weight_b > -EDGE_TOLERANCE)
        & (weight_c > -EDGE_TOLERANCE)
        & (weight_b + weight_c < 1 + EDGE_TOLERANCE)
    )
    weight_b, weight_c, face_indices = weight_b[inside], weight_c[inside], face_indices[inside]
    weights = xp.astype(xp.stack([1 - weight_b - weight_c, weight_b, weight_c], axis=1), xp.float32)
    pixel_indices = (face_indices // face_count * shape[0] + y[inside]) * shape[1] + x[inside]

    order = xp.argsort((depths[face_indices] * weights).sum(1), stable=True)
    order = order[xp.argsort(pixel_indices[order], stable=True)]
    sorted_indices = pixel_indices[order]
    nearest = xp.concat([order[:1], order[1:][sorted_indices[1:] != sorted_indices[:-1]]])
    return Raster(shape, pixel_indices[nearest], face_indices[nearest], weights[nearest])
