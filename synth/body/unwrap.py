"""UV layout of the built-in half mesh: one island for the body, and two for each lower leg."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from synth.body.surface import Surface, solve_symmetric_system
from synth.common.arrays import Array

# The curved flank is taller than its side projection, so the body island is scaled vertically.
BODY_ISLAND_V_SCALE = 1.5
ISLAND_MARGIN_METRES = 0.03


def unwrap_half_mesh(half_mesh: Surface, leg_seam_z: float, leg_seam_y: float) -> Array:
    """Return (F, 3, 2) UVs with v below 0.5, which leaves the rest for the mirrored half.

    Args:
        half_mesh: The y >= 0 half of the animal.
        leg_seam_z: Height of the seam around each leg, in metres.
        leg_seam_y: y coordinate of the seam between the inner and outer side of a lower leg.
    """
    vertices, faces = half_mesh.vertices, half_mesh.faces
    face_centres = half_mesh.corners.mean(1)
    leg_mask = face_centres[:, 2] < leg_seam_z
    inner_mask = leg_mask & (face_centres[:, 1] < leg_seam_y)
    body_mask, outer_mask = ~leg_mask, leg_mask & ~inner_mask
    uv = np.zeros((*faces.shape, 2))
    uv[body_mask] = _compute_harmonic_map(vertices, faces[body_mask]) * (1, BODY_ISLAND_V_SCALE)
    uv[body_mask] -= (0, uv[body_mask][..., 1].min() - leg_seam_z - 2 * ISLAND_MARGIN_METRES)
    uv[outer_mask] = _compute_harmonic_map(vertices, faces[outer_mask])
    uv[inner_mask] = _compute_harmonic_map(vertices, faces[inner_mask]) * (-1, 1)
    uv[inner_mask] += (uv[outer_mask][..., 0].max() + vertices[:, 0].max() / 3, 0)
    min_uv, max_uv = uv.min((0, 1)) - ISLAND_MARGIN_METRES, uv.max((0, 1)) + ISLAND_MARGIN_METRES
    return (uv - min_uv) / (max_uv - min_uv) * (1, 0.5)


def _compute_harmonic_map(vertices: Array, faces: Array) -> Array:
    """Return (F, 3, 2) planar coordinates of `faces`, in metres.

    The longest boundary loop of each connected component is pinned to its (x, z) projection.
    """
    vertex_indices, inverse = np.unique(faces.ravel(), return_inverse=True)
    local_vertices, local_faces = vertices[vertex_indices], inverse.reshape(-1, 3)
    edges = (local_faces.ravel(), np.roll(local_faces, 1, 1).ravel())
    adjacency = sparse.csr_array((np.ones(local_faces.size), edges), (len(local_vertices),) * 2)
    boundary_edges = (adjacency - adjacency.T) > 0
    boundary_mask = boundary_edges.sum(1) > 0
    component_labels = connected_components(adjacency, directed=False)[1]
    loop_labels = connected_components(boundary_edges, directed=False)[1]
    longest_loops = [
        np.bincount(loop_labels[boundary_mask & (component_labels == label)]).argmax()
        for label in np.unique(component_labels)
    ]
    pin_weights = 1e6 * np.isin(loop_labels, longest_loops)
    matrix = Surface(local_vertices, local_faces).laplacian + sparse.diags_array(pin_weights)
    right_hand_side = pin_weights[:, None] * local_vertices[:, [0, 2]]
    return solve_symmetric_system(matrix, right_hand_side)[local_faces]
