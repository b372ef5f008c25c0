"""Fur in the rest pose: guide curves, and hairs interpolated from them with frizz and clumping."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from synth.body.model import Body
from synth.body.surface import Surface, interpolate_barycentric
from synth.common.arrays import Array, normalise_vectors, sample_noise_3d, smoothstep
from synth.config.species import FUR_REGIONS, Groom

HAIR_CLASSES = ("short", "medium", "long")
# For each control point of a strand: its fraction of the length, and of the root radius.
POINT_FRACTIONS = np.array([0.0, 0.45, 1.0], np.float32)
RADIUS_FRACTIONS = np.array([1.0, 0.8, 0.3], np.float32)
# The sum of root diameters is constant, so that coverage does not depend on the hair count.
ROOT_WIDTH_METRES_PER_SQUARE_METRE = 36.0
WHISKER_RADIUS_METRES = 0.0005
WHISKER_SAG_METRES = 0.012
GUIDES_PER_HAIR = 3


@dataclass(frozen=True)
class Fur:
    """n strands: hairs, then whiskers. A control point at rest is its root plus its offset."""

    root_faces: Array  # (n,) index of the face that contains each root
    root_weights: Array  # (n, 3) barycentric weights of the root in that face
    summer_offsets: Array  # (n, points, 3) metres from the root
    winter_offsets: Array  # (n, points, 3)
    radii: Array  # (n, points) metres
    root_chart: Array  # (n, 2) chart coordinates at which each strand samples the stripe mask
    tone_offsets: Array  # (n,) colour variation, added to the tone of the skin at the root
    marks: Array  # (n, 4) `Body.marks` at the root


class _Guides(NamedTuple):
    """g guide curves."""

    roots: Array  # (g, 3)
    shapes: Array  # (g, points, 3) offsets from the root, for a length of about 1
    face_indices: Array  # (g,)


def grow_fur(body: Body, groom: Groom, hair_count: int, rng: np.random.Generator) -> Fur:
    """Return `hair_count` hairs on `body`, styled by `groom`, followed by its whiskers."""
    surface = Surface(body.vertices, body.faces)
    density = body.fur_region_weights.sum(1)[body.faces].mean(1) ** 2
    root_faces, root_weights = surface.sample_points(rng, hair_count, density)

    def interpolate_at_roots(vertex_values: Array) -> Array:
        return interpolate_barycentric(vertex_values[body.faces[root_faces]], root_weights)

    roots = interpolate_at_roots(body.vertices)
    normals = normalise_vectors(interpolate_at_roots(surface.vertex_normals))
    region_weights = interpolate_at_roots(body.fur_region_weights)
    region_weights /= region_weights.sum(1, keepdims=True).clip(1e-6)
    regions = [groom.regions[name] for name in FUR_REGIONS]
    region_indices = (region_weights.cumsum(1) < rng.random((hair_count, 1))).sum(1)
    class_by_region = np.array([HAIR_CLASSES.index(region.hair) for region in regions])
    class_indices = class_by_region[region_indices.clip(max=len(regions) - 1)]
    lengths = region_weights @ np.array([(region.summer, region.winter) for region in regions])
    shapes = _interpolate_guides(_sample_guides(body, surface, groom, rng), roots, groom)

    tip_displacements = np.zeros((hair_count, 3))  # metres, from frizz and clumping
    for class_index, class_name in enumerate(HAIR_CLASSES):
        hair_class = getattr(groom, class_name)
        hair_indices = np.flatnonzero(class_indices == class_index)
        if not len(hair_indices):
            continue
        class_roots = roots[hair_indices]
        min_factor, max_factor = hair_class.length
        lengths[hair_indices] *= rng.uniform(min_factor, max_factor, (len(hair_indices), 1))
        frizz_noise = sample_noise_3d(class_roots, groom.frizz_frequency, rng)
        tip_displacements[hair_indices] = hair_class.frizz * frizz_noise
        if hair_class.clump_blend:
            class_area = surface.face_areas.sum() * len(hair_indices) / hair_count
            clump_count = int(class_area / hair_class.clump_size**2) + 1
            clump_centres = roots[rng.choice(hair_indices, clump_count)]
            nearest_centres = clump_centres[cKDTree(clump_centres).query(class_roots)[1]]
            tip_displacements[hair_indices] += hair_class.clump_blend * (
                nearest_centres - class_roots
            )
    # Remove the component that points into the skin.
    tip_displacements -= normals * (tip_displacements * normals).sum(1, keepdims=True).clip(max=0)

    def compute_offsets(hair_lengths: Array) -> Array:
        offsets = (
            shapes * hair_lengths[:, None, None]
            + tip_displacements[:, None] * POINT_FRACTIONS[:, None] ** 1.5
        )
        return offsets * (hair_lengths / np.linalg.norm(offsets[:, -1], axis=1))[:, None, None]

    root_radius = ROOT_WIDTH_METRES_PER_SQUARE_METRE * surface.face_areas.sum() / hair_count / 2
    tone_noise = rng.normal(0, 0.1, hair_count)
    tone_noise += 0.12 * sample_noise_3d(roots * (0.5, 1, 1), 50, rng)[:, 0]
    hairs = Fur(
        root_faces=root_faces,
        root_weights=root_weights,
        summer_offsets=compute_offsets(lengths[:, 0]),
        winter_offsets=compute_offsets(lengths[:, 1]),
        radii=np.outer(np.full(hair_count, root_radius), RADIUS_FRACTIONS),
        root_chart=interpolate_barycentric(body.skin_chart[root_faces], root_weights),
        tone_offsets=tone_noise * (1.2 - interpolate_at_roots(body.tone)),
        marks=interpolate_at_roots(body.marks),
    )
    return _concatenate_fur(hairs, _build_whisker_strands(body, surface))


def build_guide_curves(body: Body, groom: Groom, rng: np.random.Generator) -> Array:
    """Return (g, points, 3) guide curves of summer length, for a renderer that generates hair."""
    guides = _sample_guides(body, Surface(body.vertices, body.faces), groom, rng)
    region_weights = body.fur_region_weights[body.faces[guides.face_indices, 0]]
    lengths = region_weights @ [groom.regions[name].summer for name in FUR_REGIONS]
    return guides.roots[:, None] + guides.shapes * lengths.clip(0.002)[:, None, None]


def _sample_guides(body: Body, surface: Surface, groom: Groom, rng: np.random.Generator) -> _Guides:
    """Scatter guides over `surface`, relax their roots, and orient them along the skin."""
    guide_count = int(groom.guide_density * surface.face_areas.sum())
    face_indices, weights = surface.sample_points(rng, guide_count, np.ones(len(body.faces)))
    roots = interpolate_barycentric(surface.corners[face_indices], weights)
    corner_normals = surface.vertex_normals[body.faces[face_indices]]
    normals = normalise_vectors(interpolate_barycentric(corner_normals, weights))

    def project_to_tangent_plane(vectors: Array) -> Array:
        return vectors - normals * (vectors * normals).sum(1, keepdims=True)

    target_spacing = groom.guide_density**-0.5
    for _ in range(groom.relax_iterations):
        distances, neighbour_indices = cKDTree(roots).query(roots, [2, 3, 4])
        overlaps = (target_spacing - distances).clip(0)[..., None]
        repulsions = normalise_vectors(roots[:, None] - roots[neighbour_indices]) * overlaps
        roots = roots + 0.4 * project_to_tangent_plane(repulsions.sum(1))

    # Hair points toward the tail on the back, and downward on the flanks and legs.
    downward = smoothstep(0.1, 0.7, abs(body.skin_chart[face_indices, 0, 1]))
    directions = np.stack([1 - 0.75 * downward, 0 * downward, -0.1 - downward], 1)
    directions = (
        directions + 0.22 * sample_noise_3d(roots, 9, rng) + rng.normal(0, 0.08, directions.shape)
    )
    directions = normalise_vectors(project_to_tangent_plane(directions))
    region_weights = body.fur_region_weights[body.faces[face_indices, 0]]
    long_hair_weights = region_weights[:, [FUR_REGIONS.index(name) for name in ("cheek", "belly")]]
    tip_heights = 0.36 + 0.35 * long_hair_weights.sum(1) + rng.normal(0, 0.05, guide_count)
    shapes = (
        directions[:, None] * POINT_FRACTIONS[:, None]
        + normals[:, None] * tip_heights[:, None, None] * POINT_FRACTIONS[:, None] ** 0.6
    )
    return _Guides(roots, shapes, face_indices)


def _interpolate_guides(guides: _Guides, roots: Array, groom: Groom) -> Array:
    """Return the (n, points, 3) distance-weighted mean of the guides nearest the (n, 3) `roots`."""
    distances, guide_indices = cKDTree(guides.roots).query(roots, GUIDES_PER_HAIR)
    influence = (1 - distances / groom.influence_radius).clip(1e-3) ** groom.influence_decay
    weights = influence / influence.sum(1, keepdims=True)
    return np.einsum("ng,ngpc->npc", weights, guides.shapes[guide_indices])


def _build_whisker_strands(body: Body, surface: Surface) -> Fur:
    """Return the whiskers as white strands, each attached to the face nearest its root."""
    offsets = np.diff(body.whiskers, axis=1) * POINT_FRACTIONS[:, None]
    offsets -= np.outer(POINT_FRACTIONS**2, (0, 0, WHISKER_SAG_METRES))
    ones = np.ones((len(offsets), 1))
    return Fur(
        root_faces=cKDTree(surface.corners.mean(1)).query(body.whiskers[:, 0])[1],
        root_weights=ones * np.full(3, 1 / 3),
        summer_offsets=offsets,
        winter_offsets=offsets,
        radii=ones * WHISKER_RADIUS_METRES * RADIUS_FRACTIONS,
        root_chart=ones * (-1, 0),  # outside the chart, so that no stripe is sampled
        tone_offsets=ones[:, 0],
        marks=ones * np.zeros(4),
    )


def _concatenate_fur(first: Fur, second: Fur) -> Fur:
    """Return the strands of `first` and `second`, with every real-valued field as float32."""
    arrays = {
        name: np.concatenate([values, getattr(second, name)])
        for name, values in vars(first).items()
    }
    root_faces = arrays.pop("root_faces")
    return Fur(root_faces, **{name: values.astype(np.float32) for name, values in arrays.items()})
