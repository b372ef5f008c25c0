"""A bake: the light of one scene, traced once and shared by every coat."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from synth.common.arrays import Array
from synth.io.npz import stored_as

LIGHT_NAMES = ("sun", "sky", "flash")
MILLIMETRES_PER_METRE = 1000


@dataclass(frozen=True)
class Skin:
    """The part of a bake that labels need, which is much faster to read than the whole.

    Per-pixel fields hold only the n pixels where `alpha` is above 0, in row-major order.
    """

    # Whether the camera sees the left flank.
    is_left_flank: bool = field(metadata=stored_as("left"))
    # (height, width) uint8 coverage.
    alpha: Array
    # (2, n) skin chart coordinates of the skin beneath the fur, in millimetres.
    skin_chart_mm: Array = field(metadata=stored_as("skin"))

    @cached_property
    def pixel_indices(self) -> Array:
        """The (n,) flat indices of the pixels where `alpha` is above 0."""
        return np.flatnonzero(self.alpha)


@dataclass(frozen=True)
class SkinGeometry(Skin):
    """The part of a bake that the depth and camera labels need. See `Bake` for the fields."""

    positions: Array
    projection_matrix: Array | None = field(default=None, metadata=stored_as("projection"))


@dataclass(frozen=True)
class Bake(Skin):
    """The render passes of one scene, from which `Shader` computes the image of any coat."""

    # The name of the pose's archetype.
    pose: str
    # (lights, 3, n) for each of LIGHT_NAMES, radiance as a quadratic in albedo, constant first.
    light_coefficients: Array = field(metadata=stored_as("light"))
    # (3, n) the colour of the sky, which is traced in grey.
    sky_tint: Array
    # (2, subpixels, n) skin chart coordinates of each subpixel's hair root, in millimetres.
    root_chart_mm: Array = field(metadata=stored_as("roots"))
    # (n,) position in the base colour ramp, from 0 at the spine to 1 at the underside.
    tone: Array
    # (4, n) RGBA of the fixed markings, such as the nose and the ear spots.
    markings: Array = field(metadata=stored_as("marks"))
    # (n, 3) world coordinates of the skin, in metres.
    positions: Array
    # (3,) unit vector toward the sun.
    sun_direction: Array = field(metadata=stored_as("sun"))
    # Copies of `GBuffer.flank_grid`, `GBuffer.keypoints` and `GBuffer.shadows`.
    flank_pixels: Array = field(metadata=stored_as("flank"))
    keypoints: Array
    shadows: Array
    # `Camera.projection_matrix`, or None in a bake from release 0.2.0 or earlier.
    projection_matrix: Array | None = field(default=None, metadata=stored_as("projection"))
