import numpy as np
import pytest

from synth.body.collisions import count_collisions
from synth.body.model import LEGS
from synth.body.pose import (
    ARCHETYPES,
    PITCH_LIMITS_DEGREES,
    Pose,
    compute_joint_transforms,
    compute_skinning_matrices,
    create_pose,
    sample_pose,
    transform_points,
)


def compute_posed_vertices(body, pose):
    matrices = compute_skinning_matrices(body, compute_joint_transforms(body, pose))
    return transform_points(matrices, body.vertices)


def compute_sole_heights(body, posed_vertices):
    paw_masks = [body.skin_weights[:, body.joint_chains[leg][-1]] > 0.5 for leg in LEGS]
    return np.array([posed_vertices[mask, 2].min() for mask in paw_masks])


def create_walking_poses(body, phases):
    """Return one variation of the walk at each of `phases`."""
    return [create_pose(body, "walking", phase, np.random.default_rng(1)) for phase in phases]


def test_sampled_poses_cover_archetypes_touch_ground_and_respect_limits(tiger_body):
    archetypes = set()
    for seed in range(36):
        pose = sample_pose(tiger_body, np.random.default_rng(seed))
        posed_vertices = compute_posed_vertices(tiger_body, pose)
        archetypes.add(pose.archetype)
        assert (abs(compute_sole_heights(tiger_body, posed_vertices)) < 0.012).sum() >= 2
        assert count_collisions(tiger_body, posed_vertices) == 0
        for leg in LEGS:
            min_pitches, max_pitches = np.transpose(PITCH_LIMITS_DEGREES[leg.split("_")[1]])
            pitches = pose.joint_angles[tiger_body.joint_chains[leg], 1]
            assert ((min_pitches <= pitches) & (pitches <= max_pitches)).all()
    assert archetypes == set(ARCHETYPES)


def test_intersecting_legs_count_as_collisions(tiger_body):
    angles = np.zeros((len(tiger_body.joint_positions), 3))
    rest_vertices = compute_posed_vertices(tiger_body, Pose("", angles, 0))
    assert count_collisions(tiger_body, rest_vertices) == 0
    angles[tiger_body.joint_chains["left_fore"][1], 0] = 22
    crossed_vertices = compute_posed_vertices(tiger_body, Pose("", angles, 0))
    assert count_collisions(tiger_body, crossed_vertices) > 20


def test_walk_has_feline_footfall_order_and_constant_stance_speed(tiger_body):
    paw_joints = [tiger_body.joint_chains[leg][-1] for leg in LEGS]
    rest_positions = tiger_body.joint_positions[paw_joints]
    positions = np.array(
        [
            transform_points(compute_joint_transforms(tiger_body, pose)[paw_joints], rest_positions)
            for pose in create_walking_poses(tiger_body, np.arange(20) / 20)
        ]
    )
    stance_mask = positions[..., 2] < rest_positions[:, 2] + 0.006
    footfall_frames = (stance_mask & ~np.roll(stance_mask, 1, 0)).argmax(0)
    footfall_order = [LEGS[index] for index in np.argsort(footfall_frames)]
    assert footfall_order == ["left_hind", "left_fore", "right_hind", "right_fore"]
    assert stance_mask.mean() == pytest.approx(0.61, abs=0.06)
    stance_speeds = np.diff(positions[..., 0], axis=0)[stance_mask[1:] & stance_mask[:-1]]
    assert np.median(stance_speeds) > 0.04
    assert np.percentile(abs(stance_speeds / np.median(stance_speeds) - 1), 85) < 0.12


@pytest.mark.parametrize("leg", ["left_fore", "left_hind"])
def test_walk_stretches_skin_over_shoulder_and_hip(tiger_body, leg):
    top_joint_position = tiger_body.joint_positions[tiger_body.joint_chains[leg][0]]
    face_positions = tiger_body.vertices[tiger_body.faces[:, 0]]
    nearby_mask = np.linalg.norm(face_positions - top_joint_position, axis=1) < 0.25
    edge_starts, edge_ends = tiger_body.faces[nearby_mask, :2].T
    edge_lengths = []
    for pose in create_walking_poses(tiger_body, (0.1, 0.6)):
        vertices = compute_posed_vertices(tiger_body, pose)
        edge_lengths.append(np.linalg.norm(vertices[edge_starts] - vertices[edge_ends], axis=1))
    strains = abs(np.log(edge_lengths[0] / edge_lengths[1]))
    assert 0.05 < np.percentile(strains, 90) < 0.7


def test_archetypes_lower_raise_and_turn_the_head(tiger_body):
    def compute_nose_position(archetype):
        pose = create_pose(tiger_body, archetype, None, np.random.default_rng(2))
        return compute_posed_vertices(tiger_body, pose)[tiger_body.vertices[:, 0].argmin()]

    standing_height = compute_nose_position("standing")[2]
    assert compute_nose_position("head down")[2] < standing_height - 0.08
    assert compute_nose_position("head up")[2] > standing_height + 0.08
    assert abs(compute_nose_position("neck turned")[1]) > 0.15
