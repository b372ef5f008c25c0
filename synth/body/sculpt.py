"""Meshing of half an animal: lofts and ellipsoids are blended in a signed distance field."""

from typing import Literal

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from synth.common.arrays import Array
from synth.common.schema import StrictModel

type Vector3 = tuple[float, float, float]

TRUNCATION_DISTANCE_METRES = 0.1  # a part is not evaluated farther than this from its bounds


class Ellipsoid(StrictModel):
    """An ellipsoid, in metres."""

    centre: Vector3
    radii: Vector3
    rotation_degrees: Vector3 = (0, 0, 0)  # about x, y and z

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The (3,) minimum and maximum corners of a box that contains the shape."""
        return np.array(self.centre) - max(self.radii), np.array(self.centre) + max(self.radii)

    def compute_normalised_radius(self, x: Array, y: Array, z: Array) -> Array:
        """Return 0 at the centre and 1 on the surface, for broadcastable `x`, `y` and `z`."""
        rotation = Rotation.from_euler("xyz", self.rotation_degrees, degrees=True).as_matrix()
        scaled_axes = (rotation / self.radii).T
        dx, dy, dz = x - self.centre[0], y - self.centre[1], z - self.centre[2]
        local_x, local_y, local_z = (dx * ax + dy * ay + dz * az for ax, ay, az in scaled_axes)
        return np.sqrt(local_x**2 + local_y**2 + local_z**2)

    def compute_signed_distance(self, x: Array, y: Array, z: Array) -> Array:
        """Return the approximate metres from the surface at `x`, `y`, `z`; negative inside."""
        return (self.compute_normalised_radius(x, y, z) - 1) * min(self.radii)


class Loft(StrictModel):
    """A tube through superelliptic cross-sections, in metres.

    Attributes:
        axis: The axis to which the sections are perpendicular.
        sections: For each section: its coordinate on `axis`; its lower and upper edge on the
            other axis of the side view; the y of its centre; its half width; and its taper, the
            fraction by which it is wider at the lower edge and narrower at the upper edge.
        exponent: Of the superellipse. 2 gives an ellipse, and larger values a squarer section.
    """

    axis: Literal["x", "z"]
    sections: list[tuple[float, float, float, float, float, float]]
    exponent: float = 2.0

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The (3,) minimum and maximum corners of a box around the sections."""
        positions, lower_edges, upper_edges, centres_y, half_widths, _ = np.array(self.sections).T
        minimum = np.array([positions[0], (centres_y - half_widths).min(), lower_edges.min()])
        maximum = np.array([positions[-1], (centres_y + half_widths).max(), upper_edges.max()])
        return (minimum, maximum) if self.axis == "x" else (minimum[::-1], maximum[::-1])

    def compute_signed_distance(self, x: Array, y: Array, z: Array) -> Array:
        """Return the approximate metres from the surface at `x`, `y`, `z`; negative inside."""
        axial, transverse = (x, z) if self.axis == "x" else (z, x)
        sections = np.array(self.sections)
        clamped_axial = np.clip(axial, sections[0, 0], sections[-1, 0])
        profile = PchipInterpolator(sections[:, 0], sections[:, 1:])(clamped_axial)
        lower_edge, upper_edge, centre_y, half_width, taper = np.moveaxis(profile, -1, 0)
        half_depth = (upper_edge - lower_edge) / 2
        min_radius = np.minimum(half_depth, half_width)
        # These three offsets are normalised to ±1 on the surface.
        depth_offset = (transverse - lower_edge) / half_depth - 1
        width_offset = (y - centre_y) / (half_width * (1 - taper * depth_offset.clip(-1, 1)))
        cap_offset = (axial - clamped_axial) / min_radius
        power_sum = sum(
            abs(offset) ** self.exponent for offset in (depth_offset, width_offset, cap_offset)
        )
        return (power_sum ** (1 / self.exponent) - 1) * min_radius


class BodyPart(StrictModel):
    """A shape that is added to the preceding parts, or subtracted if it has no `bones`."""

    name: str
    shape: Loft | Ellipsoid
    blend_radius: float  # metres; of the smooth union or difference
    bones: tuple[str, ...] = ()  # names of the joints that may deform its skin


def build_half_mesh(parts: list[BodyPart], voxel_size: float) -> tuple[Array, Array]:
    """Mesh the y >= 0 half of `parts` on a grid with a spacing of `voxel_size` metres.

    Returns:
        The (V, 3) vertices and (F, 3) faces. The boundary vertices have exactly y = 0.
    """
    margin = TRUNCATION_DISTANCE_METRES
    part_bounds = np.array([part.shape.bounds for part in parts])
    grid_min = np.array([-margin, -voxel_size / 2, -2.5 * voxel_size])
    grid_max = part_bounds[:, 1].max(0) + margin
    grid_axes = [np.arange(start, stop, voxel_size) for start, stop in zip(grid_min, grid_max)]
    field = np.full([len(axis) for axis in grid_axes], margin, np.float32)
    for part, (part_min, part_max) in zip(parts, part_bounds):
        box = tuple(
            slice(*np.searchsorted(axis, (start - margin, stop + margin)))
            for axis, start, stop in zip(grid_axes, part_min, part_max)
        )
        x, y, z = np.ix_(*(axis[axis_slice] for axis, axis_slice in zip(grid_axes, box)))
        distance = part.shape.compute_signed_distance(x, abs(y), z)
        if part.bones:
            field[box] = _compute_smooth_minimum(field[box], distance, part.blend_radius)
        else:
            field[box] = -_compute_smooth_minimum(-field[box], distance, part.blend_radius)
    field = np.maximum(field, -grid_axes[2].astype(np.float32))  # clip the soles at z = 0
    _remove_non_manifold_edges(field)
    field[:, 0] = field[:, 1]  # the two layers on either side of y = 0 must be symmetric
    grid_vertices, quads = _extract_surface_nets(field)
    vertices = grid_min + voxel_size * grid_vertices
    vertices[abs(vertices[:, 1]) < 1e-6, 1] = 0
    return vertices, quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def _compute_smooth_minimum(first: Array, second: Array, radius: float) -> Array:
    overlap = np.maximum(radius - abs(first - second), 0) / radius
    return np.minimum(first, second) - overlap**2 * radius / 4


def _remove_non_manifold_edges(field: Array) -> None:
    """Modify the distance `field` in place so that no edge of its mesh has four quads.

    That occurs at a grid square with only two diagonally opposite corners inside the surface. The
    fix moves a third corner inside.
    """
    for axis in (0, 1, 2, 0, 1, 2):  # two passes, since one fix can create another such square
        layers = np.moveaxis(field, axis, 0)
        corners = (layers[:, :-1, :-1], layers[:, 1:, :-1], layers[:, 1:, 1:], layers[:, :-1, 1:])
        inside = [corner < 0 for corner in corners]
        ambiguous = (inside[0] == inside[2]) & (inside[1] == inside[3]) & (inside[0] != inside[1])
        for corner in corners[:2]:
            corner[ambiguous] = np.minimum(corner[ambiguous], -1e-5)


def _extract_surface_nets(field: Array) -> tuple[Array, Array]:
    """Return the (V, 3) vertices, in grid units, and (n, 4) quads of the zero level of `field`.

    Each cell that the surface crosses has one vertex, and each crossed grid edge has one quad.
    """
    inside_mask, unit_steps = field < 0, np.eye(3, dtype=int)
    cells_by_axis, crossings_by_axis = [], []
    for axis in range(3):
        edge_starts = np.argwhere(np.diff(inside_mask, axis=axis))
        start_values = field[tuple(edge_starts.T)]
        end_values = field[tuple((edge_starts + unit_steps[axis]).T)]
        step_u, step_v = unit_steps[(axis + 1) % 3], unit_steps[(axis + 2) % 3]
        cells = edge_starts[:, None] - np.array([step_u + step_v, step_v, 0 * step_v, step_u])
        # The winding order depends on which end of the edge is inside.
        cells_by_axis.append(np.where((start_values < 0)[:, None, None], cells, cells[:, ::-1]))
        crossing_fractions = start_values / (start_values - end_values)
        crossings_by_axis.append(edge_starts + crossing_fractions[:, None] * unit_steps[axis])
    quad_cells, crossings = np.concatenate(cells_by_axis), np.concatenate(crossings_by_axis)
    cell_keys = np.ravel_multi_index(
        tuple(np.moveaxis(quad_cells + 1, -1, 0)), [size + 1 for size in field.shape]
    )
    cell_indices = np.unique(cell_keys.ravel(), return_inverse=True)[1]
    crossing_sums = np.stack(
        [np.bincount(cell_indices, np.repeat(component, 4)) for component in crossings.T], 1
    )
    cell_vertices = crossing_sums / np.bincount(cell_indices)[:, None]
    in_grid_mask = (quad_cells >= 0).all((1, 2))  # other quads cross the plane of symmetry
    used_cells, quads = np.unique(
        cell_indices.reshape(-1, 4)[in_grid_mask].ravel(), return_inverse=True
    )
    return cell_vertices[used_cells], quads.reshape(-1, 4)
