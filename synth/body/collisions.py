"""Detection of a posed body's intersections with itself and with the ground."""

import numpy as np
from scipy.spatial import cKDTree

from synth.body.model import LEGS, Body
from synth.common.arrays import Array

CONTACT_DISTANCE_METRES = 0.012  # intersecting surfaces have vertices closer than this
SAMPLED_VERTEX_COUNT = 14_000  # gives a spacing of about CONTACT_DISTANCE_METRES
MIN_REST_DISTANCE_METRES = 0.06  # contact between vertices closer at rest is only a skin fold
MAX_GROUND_PENETRATION_METRES = 0.025


def count_collisions(body: Body, posed_vertices: Array) -> int:
    """Count the collisions in a subsample of the (V, 3) `posed_vertices` of `body`.

    A collision is a vertex below the ground, or a contact between the distal half of a leg, the
    neck or the tail and another part of the body.
    """
    subsample = slice(None, None, max(len(posed_vertices) // SAMPLED_VERTEX_COUNT, 1))
    rest, posed = body.vertices[subsample], posed_vertices[subsample]
    weights = body.skin_weights[subsample]
    pairs = cKDTree(posed).query_pairs(CONTACT_DISTANCE_METRES, output_type="ndarray")
    rest_distances = np.linalg.norm(rest[pairs[:, 0]] - rest[pairs[:, 1]], axis=1)
    pairs = pairs[rest_distances > MIN_REST_DISTANCE_METRES]
    first, second = np.concatenate([pairs, pairs[:, ::-1]]).T
    collision_count = int((posed[:, 2] < -MAX_GROUND_PENETRATION_METRES).sum())
    for chain_name in (*LEGS, "neck", "tail"):
        chain = body.joint_chains[chain_name]
        distal_weights = weights[:, chain[len(chain) // 2 :]].sum(1)
        chain_weights = weights[:, chain].sum(1)
        collision_count += int(
            ((distal_weights[first] > 0.9) & (chain_weights[second] < 0.05)).sum()
        )
    return collision_count
