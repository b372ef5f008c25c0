"""Baking of a coat from the skin chart to textures in the mesh's UV space."""

from functools import cached_property

import numpy as np

from synth.common.arrays import Array, find_nearest_mask_indices
from synth.scenes.appearance import Appearance, compute_albedo, sample_stripe_mask
from synth.scenes.geometry import Geometry
from synth.scenes.raster import Raster, rasterise_triangles

ATLAS_SIZE_TEXELS = 1024
# If a larger fraction of one flank's texels also belongs to the other, the flanks share UVs.
MAX_FLANK_OVERLAP_FRACTION = 0.05


class Atlas:
    """The texel layout of one mesh, reused for the textures of any number of coats."""

    def __init__(self, geometry: Geometry) -> None:
        """Create the atlas of `geometry`. It is rasterised on first use."""
        self.geometry = geometry

    @cached_property
    def uv(self) -> Array:
        """(F, 3, 2) texture coordinates in the unit square, with v up.

        If the flanks share UVs, each is moved to its own half of the square.
        """
        uv = self.geometry.uv
        if uv.min() < 0 or uv.max() > 1:
            uv = (uv - uv.min((0, 1))) / np.ptp(uv, axis=(0, 1))
        right_mask = self.geometry.skin_chart[..., 1].sum(1) < 0
        left_texels, right_texels = (
            _rasterise_uv(uv[mask], ATLAS_SIZE_TEXELS // 4).pixel_indices
            for mask in (~right_mask, right_mask)
        )
        overlap_count = len(np.intersect1d(left_texels, right_texels))
        if overlap_count > MAX_FLANK_OVERLAP_FRACTION * len(left_texels):
            uv = (uv + right_mask[:, None, None] * (1, 0)) / (2, 1)
        return uv.astype(np.float32)

    def render_stripe_texture(self, appearance: Appearance) -> Array:
        """Return the square uint8 stripe texture of `appearance`: 0 on stripes, 255 elsewhere."""
        coverage = sample_stripe_mask(appearance, self._texel_chart)
        return np.round(255 - 255 * coverage).astype(np.uint8)[self._nearest_indices]

    def render_colour_texture(self, appearance: Appearance) -> Array:
        """Return the (size, size, 3) uint8 sRGB albedo texture of `appearance`."""
        linear = compute_albedo(appearance, self._texel_chart, self._texel_tone, self._texel_marks)
        linear = linear.clip(0, 1)
        srgb = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        return np.round(255 * srgb).astype(np.uint8, order="C").take(self._nearest_indices, 0)

    @cached_property
    def _raster(self) -> Raster:
        return _rasterise_uv(self.uv, ATLAS_SIZE_TEXELS)

    @cached_property
    def _nearest_indices(self) -> Array:
        """For each texel, the index of the nearest covered one. This padding hides UV seams."""
        return find_nearest_mask_indices(self._raster.mask)

    @cached_property
    def _texel_chart(self) -> Array:
        return self._raster.interpolate_corners(self.geometry.skin_chart)

    @cached_property
    def _texel_tone(self) -> Array:
        return self._raster.interpolate_corners(self.geometry.tone[self.geometry.faces])

    @cached_property
    def _texel_marks(self) -> Array:
        return self._raster.interpolate_corners(self.geometry.marks[self.geometry.faces])


def _rasterise_uv(uv: Array, size_texels: int) -> Raster:
    corners = (uv * (1, -1) + (0, 1)) * size_texels - 0.5
    return rasterise_triangles(corners, np.zeros(uv.shape[:2]), (size_texels, size_texels))
