"""The map from a mesh's UV to the skin chart: a multiquadric RBF fitted to geodesic distances."""

import numpy as np
from scipy import sparse
from scipy.interpolate import RBFInterpolator
from scipy.sparse.csgraph import connected_components

from synth.body.model import StretchPercent
from synth.body.surface import Surface, interpolate_barycentric
from synth.common.arrays import Array, normalise_vectors
from synth.common.errors import TigersynthError
from synth.common.rng import create_rng
from synth.config.species import SkinChart

RBF_SAMPLES_PER_SQUARE_METRE = 900
RBF_SAMPLES_PER_ISLAND_RANGE = (12, 1500)
MAX_MEDIAN_RESIDUAL_METRES = 0.03


def fit_skin_chart(
    surface: Surface, uv: Array, landmarks_x: Array, chart: SkinChart
) -> tuple[Array, StretchPercent]:
    """Fit one RBF from UV to chart coordinates for each UV island.

    Args:
        surface: The mesh, in the coordinate system of `Body`.
        uv: (F, 3, 2) texture coordinates.
        landmarks_x: (2,) x coordinates of the shoulder and the hip.
        chart: The species' chart layout.

    Returns:
        The (F, 3, 2) chart coordinates of each face corner, and the distortion on the flank.

    Raises:
        TigersynthError: The UV layout overlaps itself, so no function of UV fits.
    """
    measured = _measure_chart_coordinates(surface, landmarks_x, chart)[surface.faces]
    left_mask = surface.corners[..., 1].mean(1) < 0
    fitted = np.zeros_like(measured)
    island_labels = label_uv_islands(surface.faces, uv, left_mask)
    for label in np.unique(island_labels):
        island_mask = island_labels == label
        fitted[island_mask] = _fit_island(surface, uv, measured, island_mask, int(label))
    median_residual = np.median(np.linalg.norm(fitted - measured, axis=-1))
    if median_residual > MAX_MEDIAN_RESIDUAL_METRES:
        raise TigersynthError(
            f"--mesh: the UV layout overlaps itself (the skin chart's median residual is "
            f"{median_residual:.3f} m; the limit is {MAX_MEDIAN_RESIDUAL_METRES} m). "
            "Unwrap the mesh again"
        )
    fitted[..., 1] = fitted[..., 1].clip(0)

    flank_mask = select_flank_faces(surface, measured, chart)
    flank_area_by_island = np.bincount(island_labels[flank_mask], surface.face_areas[flank_mask])
    flank_mask &= island_labels == flank_area_by_island.argmax()
    stretch_percent = _compare_stretch(
        surface.corners[flank_mask], uv[flank_mask], measured[flank_mask], fitted[flank_mask]
    )

    # The inner and outer side of a leg have equal coordinates, so the inner side is moved to the
    # unused area of the chart below the tail.
    u, v = measured.mean(1).T
    inward_component = surface.face_normals[:, 1] * np.where(left_mask, 1, -1)
    inner_leg_mask = (inward_component > 0.3) & (v > chart.band[1])
    is_foreleg = u[inner_leg_mask] < (chart.shoulder + chart.hip) / 2
    fitted[inner_leg_mask, :, 0] += np.where(is_foreleg, *chart.inner_legs)[:, None]
    fitted[~left_mask, :, 1] *= -1
    return fitted.astype(np.float32), stretch_percent


def select_flank_faces(surface: Surface, skin_chart: Array, chart: SkinChart) -> Array:
    """Return the (F,) mask of the outward faces in the area that an ACE sequence describes.

    `skin_chart` holds the (F, 3, 2) chart coordinates of `surface`.
    """
    u, v = abs(skin_chart).mean(1).T
    outward_mask = surface.face_normals[:, 1] * surface.corners[:, 0, 1] > 0
    min_u, max_u = chart.rows[0].span
    return outward_mask & (u > min_u) & (u < max_u) & (v > chart.band[0]) & (v < chart.band[1])


def label_uv_islands(faces: Array, uv: Array, left_mask: Array) -> Array:
    """Return (F,) labels of the components that are connected both on the mesh and in `uv`.

    The two flanks may share UVs, so components are also split by the (F,) `left_mask`.
    """
    corner_sides = np.broadcast_to(left_mask[:, None], faces.shape)
    corner_keys = np.stack([2 * faces + corner_sides, *np.moveaxis(np.round(uv * 1e5), -1, 0)], -1)
    corner_keys = corner_keys.reshape(-1, 3).astype(np.int64)
    corner_ids = np.unique(corner_keys, axis=0, return_inverse=True)[1].ravel()
    incidence = sparse.csr_array((np.ones(faces.size), (np.arange(faces.size) // 3, corner_ids)))
    return connected_components(incidence @ incidence.T)[1]


def _measure_chart_coordinates(surface: Surface, landmarks_x: Array, chart: SkinChart) -> Array:
    """Return (V, 2) geodesic metres from the nose and from the spine, rescaled to `chart`."""
    x, y, _ = surface.vertices.T
    vertex_spacing = np.sqrt(np.median(surface.vertex_areas))
    spine_mask = (abs(y) < 0.6 * vertex_spacing) & (surface.vertex_normals[:, 2] > 0.15)
    v = surface.compute_geodesic_distance(spine_mask)
    normals = surface.face_normals
    x_tangents = np.array([1.0, 0, 0]) - normals * normals[:, :1]
    # The tangent is undefined on a face whose normal is the x axis, so its weight tends to 0 there.
    tangent_weights = np.linalg.norm(x_tangents, axis=1)[:, None] ** 0.5
    u = surface.integrate_gradient(normalise_vectors(x_tangents) * tangent_weights, x)
    near_spine_mask = v < chart.rows[0].v
    landmarks_u = [
        u[near_spine_mask & (abs(x - landmark_x) < 2 * vertex_spacing)].mean()
        for landmark_x in landmarks_x
    ]
    u = np.interp(
        u, [u.min(), *landmarks_u, u.max()], [0, chart.shoulder, chart.hip, chart.tail_tip]
    )
    waist_mask = abs(x - landmarks_x.mean()) < 2 * vertex_spacing
    return np.stack([u, v * chart.belly / v[waist_mask].max()], 1)


def _fit_island(
    surface: Surface, uv: Array, measured: Array, island_mask: Array, island_label: int
) -> Array:
    """Return the (n, 3, 2) RBF fit to `measured` at the n faces in `island_mask`."""
    island_area = surface.face_areas[island_mask].sum()
    sample_count = int(
        np.clip(island_area * RBF_SAMPLES_PER_SQUARE_METRE, *RBF_SAMPLES_PER_ISLAND_RANGE)
    )
    rng = create_rng(0, "pairs", island_label)
    face_indices, weights = surface.sample_points(rng, sample_count, island_mask)
    sample_uv = interpolate_barycentric(uv[face_indices], weights)
    targets = interpolate_barycentric(measured[face_indices], weights)
    uv_std = sample_uv.std(0)
    if uv_std.min() < 1e-7:  # the island is a point or a line, so the system is singular
        return measured[island_mask]
    rbf = RBFInterpolator(
        sample_uv / uv_std,
        targets,
        kernel="multiquadric",
        epsilon=sample_count**0.5 / 2,
        smoothing=0.02,
    )
    unique_uv, inverse = np.unique(uv[island_mask].reshape(-1, 2), axis=0, return_inverse=True)
    return rbf(unique_uv / uv_std)[inverse.ravel()].reshape(-1, 3, 2)


def _compare_stretch(corners: Array, uv: Array, measured: Array, fitted: Array) -> StretchPercent:
    """Return the distortion of the `fitted` map, and of the affine fit from `uv` to `measured`.

    `corners` holds the (n, 3, 3) positions of n faces. The other arguments are (n, 3, 2).
    """
    homogeneous_uv = np.concatenate([uv, np.ones((len(uv), 3, 1))], -1)
    affine = np.linalg.lstsq(homogeneous_uv.reshape(-1, 3), measured.reshape(-1, 2), rcond=None)[0]
    patch = Surface(corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3))
    return StretchPercent(
        before=_compute_stretch_percent(patch, homogeneous_uv @ affine),
        after=_compute_stretch_percent(patch, fitted),
    )


def _compute_stretch_percent(patch: Surface, chart_corners: Array) -> float:
    """Return the mean deviation of the map's singular values from their geometric mean."""
    jacobians = (patch.gradient @ chart_corners.reshape(-1, 2)).reshape(-1, 3, 2)
    log_scales = np.log(np.linalg.svd(jacobians, compute_uv=False).clip(1e-6))
    log_scales -= np.average(log_scales.mean(1), weights=patch.face_areas)
    mean_deviation = np.average(abs(log_scales).mean(1), weights=patch.face_areas)
    return round(100 * float(np.expm1(mean_deviation)), 1)
