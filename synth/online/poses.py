"""Joint angles for training: the rendered gaits, loosened, and postures that renders lack."""

import numpy as np

from synth.body.model import LEGS, Body
from synth.common.arrays import Array

POSTURE_PROBABILITIES = {
    "walking": 0.66,
    "running": 0.08,
    "drinking": 0.06,
    "lying": 0.11,
    "sitting": 0.05,
    "rearing": 0.04,
}
# Degrees of pitch of a folded leg's joints, from its top to its paw.
FOLDED_LEG_DEGREES = {"fore": (0, -25, 105, 5, -60), "hind": (55, -75, 95, -50)}
# Standard deviations of roll, pitch and yaw, in degrees.
JOINT_DEVIATION = (2.5, 6, 3)
CHAIN_DEVIATIONS = {"spine": (2, 3, 6), "neck": (4, 7, 11), "tail": (0, 6, 6)}
ROLL, PITCH = 0, 1


def sample_postures(count: int, rng: np.random.Generator) -> Array:
    """Return `count` keys of POSTURE_PROBABILITIES."""
    return rng.choice(list(POSTURE_PROBABILITIES), count, p=list(POSTURE_PROBABILITIES.values()))


def sample_joint_angles(
    body: Body, gait_angles: Array, postures: Array, rng: np.random.Generator
) -> Array:
    """Return (n, J, 3) degrees for n `postures`, starting from rows of (m, J, 3) `gait_angles`."""
    count = len(postures)

    def sample_for(posture: str, low: float, high: float) -> Array:
        return (postures == posture) * rng.uniform(low, high, count)

    angles = gait_angles[rng.integers(len(gait_angles), size=count)]
    spread = rng.uniform(0.3, 1.5, (count, 1, 1))
    angles = angles + spread * rng.normal(0, JOINT_DEVIATION, angles.shape)
    for name, deviation in CHAIN_DEVIATIONS.items():
        angles[:, body.joint_chains[name][1:]] += spread * rng.normal(0, deviation, (count, 1, 3))

    sitting, rearing = sample_for("sitting", 20, 55), sample_for("rearing", 35, 80)
    drinking = sample_for("drinking", 8, 25)
    angles[:, 0, PITCH] += sitting + rearing - drinking
    angles[:, 0, ROLL] += sample_for("lying", -45, 45)
    angles[:, body.joint_chains["neck"][0], PITCH] -= drinking + (sitting + rearing) / 2
    for leg in LEGS:
        joints, limb = body.joint_chains[leg], leg.split("_")[1]
        fold = sample_for("lying", 0.65, 1)
        if limb == "hind":
            fold += sample_for("sitting", 0.65, 1)
            angles[:, joints[0], PITCH] += drinking - 0.8 * rearing
        else:
            fold += sample_for("drinking", 0.1, 0.6) + sample_for("rearing", 0, 0.6)
            angles[:, joints[1], PITCH] -= 0.8 * sitting
        pitches = angles[:, joints, PITCH] * (1 + sample_for("running", 0.3, 0.8))[:, None]
        angles[:, joints, PITCH] = pitches + fold[:, None] * (FOLDED_LEG_DEGREES[limb] - pitches)
    return angles
