"""The skin, fur and lights of a scene setup, in the form that a renderer loads."""

from dataclasses import dataclass

import numpy as np

from synth.body.fur import Fur
from synth.body.model import Body
from synth.body.pose import compute_skinning_matrices, transform_points
from synth.body.surface import Surface, interpolate_barycentric
from synth.common.arrays import Array
from synth.scenes.setup import SceneSetup


@dataclass(frozen=True)
class Geometry:
    """A fully specified scene with n strands, to which a renderer adds no random choice.

    A renderer's child process reads these fields by name from an npz file.
    """

    vertices: Array  # (V, 3) metres
    faces: Array  # (F, 3) vertex indices
    uv: Array  # (F, 3, 2)
    skin_chart: Array  # (F, 3, 2) metres
    tone: Array  # (V,) see `Body`
    marks: Array  # (V, 4) see `Body`
    strands: Array  # (n, points, 3) control points of hairs and whiskers
    strand_radii: Array  # (n, points) metres
    strand_chart: Array  # (n, 2) chart coordinates of the roots
    strand_tone: Array  # (n,)
    strand_marks: Array  # (n, 4)
    sky: Array  # (height, width, 3) equirectangular linear RGB
    sun_direction: Array  # (3,) unit vector toward the sun
    sun_angle_degrees: float  # angular diameter

    @property
    def centre(self) -> Array:
        """(3,) median of the vertices."""
        return np.median(self.vertices, 0)

    @property
    def vertex_normals(self) -> Array:
        """(V, 3) unit normals."""
        return Surface(self.vertices, self.faces).vertex_normals


def build_geometry(body: Body, fur: Fur, setup: SceneSetup, posed: bool = True) -> Geometry:
    """Attach `fur` to `body` as `setup` shapes it: in its pose, or at rest if not `posed`."""
    root_vertex_indices = body.faces[fur.root_faces]
    vertices = setup.vertices if posed else setup.rest_vertices.astype(np.float32)
    offsets = fur.summer_offsets + setup.winter_fraction * (fur.winter_offsets - fur.summer_offsets)
    if posed:
        skinning_matrices = compute_skinning_matrices(body, setup.joint_transforms)
        root_matrices = skinning_matrices[root_vertex_indices[:, 0]]
        root_matrices[..., 3] = 0  # offsets are vectors, so they are not translated
        offsets = transform_points(root_matrices, offsets)
    roots = interpolate_barycentric(vertices[root_vertex_indices], fur.root_weights)
    root_tone = interpolate_barycentric(setup.tone[root_vertex_indices], fur.root_weights)
    return Geometry(
        vertices=vertices,
        faces=body.faces,
        uv=body.uv,
        skin_chart=body.skin_chart,
        tone=setup.tone,
        marks=body.marks,
        strands=(roots[:, None] + offsets).astype(np.float32),
        strand_radii=fur.radii,
        strand_chart=fur.root_chart,
        strand_tone=(root_tone + fur.tone_offsets).clip(0, 1),
        strand_marks=fur.marks,
        sky=setup.sky,
        sun_direction=setup.sun_direction,
        sun_angle_degrees=setup.sun_angle_degrees,
    )
