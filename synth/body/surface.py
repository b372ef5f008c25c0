"""Differential geometry on a triangle mesh: normals, gradients, diffusion, distances, sampling."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from synth.common.arrays import Array, normalise_vectors

# Of the heat method. A smaller radius is more accurate, but underflows far from the source.
HEAT_DIFFUSION_RADIUS_METRES = 0.04


def solve_symmetric_system(matrix: sparse.sparray, right_hand_side: Array) -> Array:
    """Return the float64 solution x of `matrix` @ x = `right_hand_side`."""
    factors = splu(sparse.csc_matrix(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    return factors.solve(np.asarray(right_hand_side, np.float64))


def interpolate_barycentric(corner_values: Array, weights: Array) -> Array:
    """Return the (n, ...) sums of (n, 3, ...) `corner_values` weighted by (n, 3) `weights`."""
    return np.einsum("nc...,nc->n...", corner_values, weights)


class Surface:
    """A triangle mesh and its discrete differential operators.

    Attributes:
        vertices: (V, 3) positions in metres.
        faces: (F, 3) vertex indices.
        corners: (F, 3, 3) positions of each face's vertices.
        face_areas: (F,) square metres, always positive.
        face_normals: (F, 3) unit vectors.
    """

    def __init__(self, vertices: Array, faces: Array) -> None:
        """Compute the face areas and normals of the (V, 3) `vertices` and (F, 3) `faces`."""
        self.vertices, self.faces = vertices, faces
        self.corners = vertices[faces]
        a, b, c = self.corners[:, 0], self.corners[:, 1], self.corners[:, 2]
        edge_cross = np.cross(b - a, c - a)
        self.face_areas = np.maximum(np.linalg.norm(edge_cross, axis=1) / 2, 1e-12)
        self.face_normals = normalise_vectors(edge_cross)

    @cached_property
    def vertex_normals(self) -> Array:
        """(V, 3) unit normals, the area-weighted mean of the adjacent faces' normals."""
        sums = [self._sum_at_vertices(axis * self.face_areas) for axis in self.face_normals.T]
        return normalise_vectors(np.stack(sums, 1))

    @cached_property
    def vertex_areas(self) -> Array:
        """(V,) diagonal of the lumped mass matrix: a third of the area of the adjacent faces."""
        return self._sum_at_vertices(self.face_areas) / 3

    @cached_property
    def gradient(self) -> sparse.csr_array:
        """(3F, V) operator from values at the vertices to their gradient in each face."""
        opposite_edges = np.roll(self.corners, -2, 1) - np.roll(self.corners, -1, 1)
        basis_gradients = np.cross(self.face_normals[:, None], opposite_edges) / (
            2 * self.face_areas[:, None, None]
        )
        rows = 3 * np.arange(len(self.faces))[:, None, None] + np.arange(3)
        rows, columns = np.broadcast_arrays(rows, self.faces[..., None])
        shape = (3 * len(self.faces), len(self.vertices))
        return sparse.csr_array((basis_gradients.ravel(), (rows.ravel(), columns.ravel())), shape)

    @cached_property
    def divergence(self) -> sparse.csr_array:
        """(V, 3F) area-weighted transpose of `gradient`."""
        return self.gradient.T @ sparse.diags_array(np.repeat(self.face_areas, 3))

    @cached_property
    def laplacian(self) -> sparse.csr_array:
        """(V, V) positive semi-definite cotangent Laplacian."""
        return self.divergence @ self.gradient

    def diffuse_values(self, values: Array, radius: float) -> Array:
        """Return the (V, n) `values` after diffusion over about `radius` metres of surface."""
        matrix = sparse.diags_array(self.vertex_areas) + radius**2 * self.laplacian
        return solve_symmetric_system(matrix, self.vertex_areas[:, None] * values)

    def integrate_gradient(
        self, target_gradient: Array, prior: Array, pinned_mask: Array | float = 0.0
    ) -> Array:
        """Return the (V,) function whose gradient is the least-squares fit to `target_gradient`.

        Args:
            target_gradient: (F, 3) vector field.
            prior: (V,) values toward which the result is weakly regularised. This determines the
                result on disconnected components, such as eyeballs.
            pinned_mask: (V,) vertices at which the result is constrained to equal `prior`.
        """
        prior_weights = 1e-3 * self.vertex_areas + 1e3 * pinned_mask
        right_hand_side = self.divergence @ target_gradient.ravel() + prior_weights * prior
        matrix = self.laplacian + sparse.diags_array(prior_weights)
        return solve_symmetric_system(matrix, right_hand_side)

    def compute_geodesic_distance(self, source_mask: Array) -> Array:
        """Return the (V,) metres from the vertices in `source_mask`, by Crane's heat method."""
        heat = self.diffuse_values(source_mask[:, None], HEAT_DIFFUSION_RADIUS_METRES)[:, 0]
        distance_gradient = -normalise_vectors((self.gradient @ heat).reshape(-1, 3))
        zeros = np.zeros(len(source_mask))
        return self.integrate_gradient(distance_gradient, zeros, source_mask).clip(0)

    def sample_points(
        self, rng: np.random.Generator, count: int, density: Array
    ) -> tuple[Array, Array]:
        """Sample `count` points on the surface, in proportion to the (F,) relative `density`.

        Returns:
            The (count,) face indices and the (count, 3) barycentric weights of the points.
        """
        cumulative_mass = np.cumsum(self.face_areas * density)
        # Stratified sampling: independent samples would leave bald patches in the fur.
        samples = (np.arange(count) + rng.random(count)) / count * cumulative_mass[-1]
        return np.searchsorted(cumulative_mass, samples), rng.dirichlet(np.ones(3), count)

    def _sum_at_vertices(self, face_values: Array) -> Array:
        """Return the (V,) sums of the (F,) `face_values` over each vertex's adjacent faces."""
        return np.bincount(self.faces.ravel(), np.repeat(face_values, 3), len(self.vertices))
