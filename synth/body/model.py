"""The `Body` record: a rigged mesh in its rest pose, with its skin chart.

Lengths are in metres. The nose is at x = 0 and the tail points toward +x, z is the height above
the ground, and the left flank faces -y. In the skin chart, u increases from nose to tail and v is
the signed distance from the spine: positive on the left flank, negative on the right.

Array shapes in this package use V for the vertex count, F for the face count and J for the joint
count.
"""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from synth.common.arrays import Array
from synth.io.npz import stored_as

LEGS = ("left_fore", "right_fore", "left_hind", "right_hind")
CHAINS = ("spine", "neck", "tail", *LEGS)
KEYPOINTS = (  # in the order of ATRW's annotations
    "left_ear", "right_ear", "nose", "right_shoulder", "right_front_paw", "left_shoulder",
    "left_front_paw", "right_hip", "right_knee", "right_back_paw", "left_hip", "left_knee",
    "left_back_paw", "tail", "center",
)  # fmt: skip
# "center" is the midpoint of "nose" and "tail" in the image, so no joint moves it.
RIGGED_KEYPOINTS = KEYPOINTS[:-1]

type JointChains = dict[str, list[int]]  # joint indices for each name in CHAINS


def swap_side_name(name: str) -> str:
    """Return the joint or keypoint `name` with "left" and "right" exchanged."""
    return name.replace("left", "right") if "left" in name else name.replace("right", "left")


# For each keypoint, the index of its counterpart in a mirrored image.
MIRRORED_KEYPOINT_INDICES = np.array([KEYPOINTS.index(swap_side_name(name)) for name in KEYPOINTS])


class StretchPercent(TypedDict):
    """Mean distortion of a texture on the flank, in percent."""

    before: float  # with the best affine map from UV to the skin chart
    after: float  # with the RBF


@dataclass(frozen=True)
class Body:
    """A rigged mesh in its rest pose, stored as a run's `body.npz`.

    Attributes:
        vertices: (V, 3) positions.
        faces: (F, 3) vertex indices, counter-clockwise when viewed from outside.
        uv: (F, 3, 2) texture coordinates of the mesh.
        skin_chart: (F, 3, 2) chart coordinates to which the RBF maps each corner's UV.
        stretch_percent: Texture distortion on the flank, without and with the RBF.
        joint_positions: (J, 3) positions. A parent precedes its children.
        joint_parents: Index of each joint's parent, or -1 for a root.
        joint_names: Name of each joint.
        joint_chains: Joint indices of each chain, ordered from the hips outward.
        skin_weights: (V, J) linear blend skinning weights. Each row sums to 1.
        tone: (V,) base colour: 0 on the dark spine, 0.5 on the flank, 1 on the white underside.
        marks: (V, 4) linear RGB and opacity of the eyes, nose, lips and backs of the ears.
        fur_region_weights: (V, len(FUR_REGIONS)). A row sums to 1, or to less on bare skin.
        whiskers: (whisker count, 2, 3) root and tip positions.
        keypoints: (14, 3) positions of RIGGED_KEYPOINTS.
        keypoint_joints: Index of the joint that moves each keypoint.
    """

    vertices: Array
    faces: Array
    uv: Array
    skin_chart: Array = field(metadata=stored_as("chart"))
    stretch_percent: StretchPercent = field(metadata=stored_as("stretch"))
    joint_positions: Array = field(metadata=stored_as("joints"))
    joint_parents: list[int] = field(metadata=stored_as("parents"))
    joint_names: list[str] = field(metadata=stored_as("names"))
    joint_chains: JointChains = field(metadata=stored_as("chains"))
    skin_weights: Array = field(metadata=stored_as("weights"))
    tone: Array
    marks: Array
    fur_region_weights: Array = field(metadata=stored_as("fur_regions"))
    whiskers: Array
    keypoints: Array
    keypoint_joints: list[int]
