"""Pose sampling, the walk cycle and skinning, for any body with a spine, neck, tail and legs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from synth.body.collisions import count_collisions
from synth.body.model import LEGS, Body
from synth.common.arrays import Array, ArrayOrTensor, smoothstep

ARCHETYPES = ("standing", "walking", "neck turned", "torso twisted", "head down", "head up")
# A camera trap mostly records an animal that walks past it.
ARCHETYPE_PROBABILITIES = (0.10, 0.42, 0.14, 0.12, 0.14, 0.08)
WALKING_PROBABILITY = 0.7  # for the archetypes other than "standing" and "walking"
MAX_POSE_ATTEMPTS = 20

# A cat's walk (Day and Jayne 2007), in fractions of the cycle.
FOOTFALL_PHASES = {"left_hind": 0.0, "left_fore": 0.22, "right_hind": 0.5, "right_fore": 0.72}
DUTY_FACTORS = {"fore": 0.62, "hind": 0.59}
STRIDE_RANGE_HIP_HEIGHTS = (0.95, 1.45)
# Offset of mid-stance from the paw's rest position, toward the tail.
STANCE_OFFSETS_LEG_HEIGHTS = {"fore": -0.04, "hind": 0.04}

# Pitch relative to the rest pose, from the top joint to the paw. A positive angle swings the limb
# below the joint forward. `_solve_leg_angles` selects a subset for a leg with fewer joints.
PITCH_LIMITS_DEGREES = {
    "fore": [(-22, 25), (-35, 50), (-22, 70), (-85, 18), (-55, 60)],  # starts at the scapula
    "hind": [(-52, 38), (-45, 45), (-42, 45), (-60, 65)],
}
ROLL_LIMITS_DEGREES = (-9, 9)  # of a leg's top joint; a larger angle crosses the opposite leg
BEND_LIMITS_DEGREES = {"spine": (18, 12, 36), "neck": (20, 50, 85)}  # roll, pitch, yaw
TAIL_YAW_STD_DEGREES = 22.5


@dataclass(frozen=True)
class Pose:
    """Joint rotations relative to the rest pose."""

    archetype: str  # one of ARCHETYPES
    joint_angles: Array  # (J, 3) degrees of roll, pitch and yaw about the rest pose's axes
    root_lift: float  # metres of vertical translation


class PawTarget(NamedTuple):
    """A paw's placement relative to mid-stance."""

    backward_metres: float
    lift_metres: float
    curl_degrees: float


def sample_pose(body: Body, rng: np.random.Generator, archetype: str | None = None) -> Pose:
    """Sample variations of `archetype`, or of a random one if it is None, to avoid collisions.

    A user's mesh may collide in every pose. After MAX_POSE_ATTEMPTS, return the pose with the
    fewest collisions.
    """
    archetype = archetype or ARCHETYPES[rng.choice(len(ARCHETYPES), p=ARCHETYPE_PROBABILITIES)]
    is_walking = archetype == "walking" or (
        archetype != "standing" and rng.random() < WALKING_PROBABILITY
    )
    poses, collision_counts = [], []
    for _ in range(MAX_POSE_ATTEMPTS):
        pose = create_pose(body, archetype, rng.random() if is_walking else None, rng)
        skinning_matrices = compute_skinning_matrices(body, compute_joint_transforms(body, pose))
        collision_count = count_collisions(body, transform_points(skinning_matrices, body.vertices))
        if not collision_count:
            return pose
        poses.append(pose)
        collision_counts.append(collision_count)
    return poses[np.argmin(collision_counts)]


def create_pose(
    body: Body, archetype: str, walk_phase: float | None, rng: np.random.Generator
) -> Pose:
    """Return a random variation of `archetype`, which may have collisions.

    Args:
        body: The body to pose.
        archetype: One of ARCHETYPES.
        walk_phase: Position in the walk cycle, from 0 to 1, or None for standing legs.
        rng: Source of the variation.
    """
    angles = _sample_spine_and_neck_angles(body, archetype, rng)
    if len(body.joint_chains["tail"]) > 1:
        angles[body.joint_chains["tail"], 1:] = _sample_tail_angles(body, rng)

    hip_height = body.joint_positions[body.joint_chains["left_hind"][0], 2]
    stride = rng.uniform(*STRIDE_RANGE_HIP_HEIGHTS) * hip_height
    if walk_phase is None:
        crouch_fraction = rng.uniform(-0.035, 0)
    else:
        crouch_fraction = 0.035 * (stride / hip_height) ** 2 - 0.035
    root_lift = -crouch_fraction * hip_height
    trunk_transforms = compute_joint_transforms(body, Pose(archetype, angles, root_lift))
    for leg in LEGS:
        if walk_phase is None:
            target = PawTarget(rng.uniform(-0.16, 0.16) * hip_height, 0.0, 0.0)
        else:
            leg_phase = (walk_phase - FOOTFALL_PHASES[leg]) % 1
            target = compute_paw_target(leg_phase, leg.split("_")[1], stride)
        angles[body.joint_chains[leg]] = _solve_leg_angles(body, leg, trunk_transforms, target)
    return Pose(archetype, angles, root_lift)


def compute_paw_target(leg_phase: float, limb: str, stride: float) -> PawTarget:
    """Return a paw's placement in the walk cycle.

    Args:
        leg_phase: Fraction of the cycle since this paw's footfall.
        limb: "fore" or "hind".
        stride: Metres that the animal advances in one cycle.
    """
    duty_factor = DUTY_FACTORS[limb]
    stance_length = stride * duty_factor
    if leg_phase < duty_factor:  # in stance, the paw moves backward at the walking speed
        return PawTarget(stance_length * (leg_phase / duty_factor - 0.5), 0.0, 0.0)
    swing_phase = (leg_phase - duty_factor) / (1 - duty_factor)
    lift_fraction = float(np.sin(np.pi * swing_phase**0.75))
    forward_fraction = float(smoothstep(0, 1, np.array(swing_phase)))
    return PawTarget(
        backward_metres=stance_length * (0.5 - forward_fraction),
        lift_metres=stride * 0.085 * lift_fraction,
        curl_degrees=(85 if limb == "fore" else 50) * lift_fraction**2,
    )


def compute_local_transforms(body: Body, pose: Pose) -> Array:
    """Return each joint's (..., J, 4, 4) transform in `pose`, excluding those of its ancestors."""
    transforms = _build_pivot_rotations(body.joint_positions, pose.joint_angles)
    transforms[..., np.array(body.joint_parents) < 0, 2, 3] += pose.root_lift
    return transforms


def compute_joint_transforms(body: Body, pose: Pose) -> Array:
    """Return each joint's (..., J, 4, 4) transform from the rest pose to `pose`."""
    transforms = compute_local_transforms(body, pose)
    for joint, parent in enumerate(body.joint_parents):
        if parent >= 0:
            transforms[..., joint, :, :] = (
                transforms[..., parent, :, :] @ transforms[..., joint, :, :]
            )
    return transforms


def compute_skinning_matrices(body: Body, joint_transforms: Array) -> Array:
    """Return the (V, 3, 4) linear blend skinning matrices for (J, 4, 4) `joint_transforms`."""
    return blend_transforms(body.skin_weights, joint_transforms.astype(np.float32))


def blend_transforms[T: ArrayOrTensor](skin_weights: T, joint_transforms: T) -> T:
    """Return (..., V, 3, 4) sums of (..., J, 4, 4) `joint_transforms` by (V, J) `skin_weights`."""
    blended = skin_weights @ joint_transforms[..., :3, :].reshape(*joint_transforms.shape[:-2], 12)
    return blended.reshape(*blended.shape[:-1], 3, 4)


def transform_points[T: ArrayOrTensor](matrices: T, points: T) -> T:
    """Apply each of the (n, 3 or 4, 4) affine `matrices` to its row of (n, ..., 3) `points`."""
    rows = points.reshape(len(points), -1, 3)
    transformed = rows @ matrices[:, :3, :3].mT + matrices[:, None, :3, 3]
    return transformed.reshape(points.shape)


def _build_pivot_rotations(pivots: Array, angles: Array) -> Array:
    """Return (..., n, 4, 4) rotations by the (..., n, 3) Euler `angles` about (n, 3) `pivots`."""
    matrices = np.tile(np.eye(4), (*angles.shape[:-1], 1, 1))
    matrices[..., :3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    matrices[..., :3, 3] = pivots - (matrices[..., :3, :3] @ pivots[..., None])[..., 0]
    return matrices


def _sample_spine_and_neck_angles(body: Body, archetype: str, rng: np.random.Generator) -> Array:
    """Return (J, 3) joint angles that are zero outside the spine and the neck."""
    spine_bend = rng.normal(0, (1.5, 1.5, 6))
    neck_bend = rng.normal((0, -9, 0), (4, 6, 14))
    turn_sign = rng.choice((-1, 1))
    match archetype:
        case "neck turned":
            neck_bend += (turn_sign * rng.uniform(0, 10), 6, turn_sign * rng.uniform(35, 80))
        case "torso twisted":
            spine_bend += (turn_sign * rng.uniform(4, 12), 0, turn_sign * rng.uniform(16, 34))
            neck_bend += (0, 0, turn_sign * rng.uniform(5, 30))
        case "head down":
            spine_bend += (0, -rng.uniform(1, 4), 0)
            neck_bend += (0, -rng.uniform(10, 26), 0)
        case "head up":
            neck_bend += (0, rng.uniform(26, 48), 0)

    spine, neck = body.joint_chains["spine"], body.joint_chains["neck"]
    angles = np.zeros((len(body.joint_positions), 3))
    # The pelvis does not rotate, unless it is the spine's only joint.
    for name, chain, bend in (("spine", spine[1:] or spine, spine_bend), ("neck", neck, neck_bend)):
        limits = np.array(BEND_LIMITS_DEGREES[name])
        angles[chain] = bend.clip(-limits, limits) / len(chain)
    if len(neck) > 1:  # move pitch to the base of the neck, so that the head stays nearly level
        base_joint, head_joint = neck[0], neck[-1]
        angles[base_joint, 1] += 1.6 * angles[head_joint, 1]
        angles[head_joint, 1] = -0.6 * angles[head_joint, 1] + rng.normal(-4, 5)
    return angles


def _sample_tail_angles(body: Body, rng: np.random.Generator) -> Array:
    """Return the (joints, 2) pitch and yaw of a tail that hangs down and curls up at its tip."""
    chain = body.joint_chains["tail"]
    bones = np.diff(body.joint_positions[chain], axis=0)
    rest_slope = np.degrees(np.arctan2(-bones[0, 2], bones[0, 0]))
    fractions = np.linspace(0, 1, len(chain))
    drop_degrees, curl_degrees = rng.uniform(62, 88), rng.uniform(25, 170)
    slopes = drop_degrees * np.interp(fractions, (0, 0.2), (0.65, 1))
    slopes -= curl_degrees * smoothstep(0.45, 1.1, fractions)
    yaw = rng.normal(0, TAIL_YAW_STD_DEGREES) / len(chain)
    return np.column_stack([np.diff(slopes, prepend=rest_slope), np.full(len(chain), yaw)])


def _solve_leg_angles(body: Body, leg: str, trunk_transforms: Array, target: PawTarget) -> Array:
    """Return the (joints, 3) angles that move the paw to `target`, by bounded inverse kinematics.

    The parameters are the roll of the top joint, followed by the pitch of every joint.
    """
    chain, limb = body.joint_chains[leg], leg.split("_")[1]
    pivots = body.joint_positions[chain]
    parent_transform = trunk_transforms[body.joint_parents[chain[0]]]
    # A leg of fewer than five joints has no scapula. One of three also has no wrist or hock.
    pitch_limits = PITCH_LIMITS_DEGREES[limb][-max(len(chain), 4) :]
    limits = [ROLL_LIMITS_DEGREES, *pitch_limits[: len(chain) - 1], pitch_limits[-1]]
    lower_bounds, upper_bounds = np.array(limits, float).T

    backward_metres = target.backward_metres + STANCE_OFFSETS_LEG_HEIGHTS[limb] * pivots[0, 2]
    backward_axis = parent_transform[:3, 0] * (1, 1, 0)
    lateral_axis = np.cross((0, 0, 1), backward_axis)
    # The target is relative to the leg's posed top joint, and is shifted toward the midline
    # because cats walk on a narrow track.
    top_position = parent_transform[:3] @ (*pivots[0], 1)
    paw_offset = pivots[-1] - pivots[0] - (0, 0.25 * pivots[-1, 1], 0)
    target_position = (
        top_position
        + backward_axis * (paw_offset[0] + backward_metres)
        + lateral_axis * paw_offset[1]
    )
    target_position[2] = pivots[-1, 2] + target.lift_metres

    def unpack_angles(parameters: Array) -> Array:
        angles = np.zeros((len(chain), 3))
        angles[:, 1], angles[0, 0] = parameters[1:], parameters[0]
        return angles

    def compute_residuals(parameters: Array) -> Array:
        rotations = _build_pivot_rotations(pivots, unpack_angles(parameters))
        paw_transform = np.linalg.multi_dot([parent_transform, *rotations])
        pitch = np.degrees(np.arctan2(-paw_transform[2, 0], paw_transform[:3, 0] @ backward_axis))
        # Height has the largest weight, so that a paw in stance touches the ground.
        position_error = (paw_transform[:3] @ (*pivots[-1], 1) - target_position) * (1, 0.3, 3)
        pitch_error = pitch + target.curl_degrees
        regularisation = parameters / (upper_bounds - lower_bounds)
        return np.concatenate([100 * position_error, [0.1 * pitch_error], regularisation])

    solution = least_squares(
        compute_residuals, np.zeros(len(limits)), bounds=(lower_bounds, upper_bounds)
    )
    return unpack_angles(solution.x)
