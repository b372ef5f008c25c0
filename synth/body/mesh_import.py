"""Conversion of a user's rigged glTF mesh to a `Body`: alignment, scaling and chart fitting."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field
from trimesh.remesh import subdivide

from synth.body.chart import fit_skin_chart
from synth.body.gltf import SkinnedMesh, read_gltf
from synth.body.model import CHAINS, LEGS, RIGGED_KEYPOINTS, Body, JointChains
from synth.body.regions import compute_chain_weights, compute_tone_and_fur_regions
from synth.body.surface import Surface
from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.common.schema import CASE_INSENSITIVE, StrictModel, load_toml_model
from synth.config.species import SkinChart

MIN_FACE_COUNT = 30_000  # a coarser mesh is subdivided, since the chart is linear in each face

ChainNames = Annotated[list[str], Field(min_length=1)]
LegNames = Annotated[list[str], Field(min_length=3, max_length=5)]
LengthFraction = Annotated[float, Field(gt=0, lt=1)]


class RigJoints(StrictModel):
    """The `[joints]` table of a rig file: the names of the mesh's joints in each chain."""

    spine: ChainNames  # from the hips forward
    neck: ChainNames  # ends with the head
    tail: ChainNames
    left_fore: LegNames  # each leg is ordered from its top joint to its paw
    right_fore: LegNames
    left_hind: Annotated[LegNames, Field(max_length=4)]
    right_hind: Annotated[LegNames, Field(max_length=4)]


class RigLandmarks(StrictModel):
    """The `[regions]` table of a rig file, in fractions of the length from nose to tail tip."""

    shoulder: LengthFraction | None = None  # default: the top joint of the foreleg
    hip: LengthFraction | None = None  # default: the top joint of the hind leg


class Rig(StrictModel):
    """The contents of a rig file."""

    height: Annotated[float, Field(ge=0.3, le=2)] = 1.0  # metres to which the mesh is scaled
    up: Annotated[Literal["x", "y", "z"], CASE_INSENSITIVE] = "y"
    joints: RigJoints
    regions: RigLandmarks = RigLandmarks()


class _Keypoint(NamedTuple):
    position: Array  # (3,)
    joint_index: int


def import_body(mesh_path: Path, rig_path: Path, chart: SkinChart) -> Body:
    """Build a `Body` from a user's mesh.

    Args:
        mesh_path: A .glb or .gltf file with UVs and one armature.
        rig_path: A TOML file that assigns the armature's joints to chains; see `Rig`.
        chart: The species' chart layout.

    Raises:
        TigersynthError: Either file is invalid, or the rig file does not match the mesh.
    """
    rig = load_toml_model(Rig, rig_path)
    mesh = read_gltf(mesh_path)
    chains = {name: _resolve_chain(name, rig, mesh, rig_path) for name in CHAINS}
    positions, joint_positions = _align_mesh(mesh, chains, rig)
    _check_orientation(joint_positions, chains, rig, rig_path)
    surface, uv, skin_weights = _subdivide_and_weld(
        positions.astype(mesh.positions.dtype), mesh.uv, mesh.skin_weights
    )
    landmarks_x = _locate_landmarks(surface, joint_positions, chains, rig, rig_path)
    skin_chart, stretch_percent = fit_skin_chart(surface, uv, landmarks_x, chart)
    chain_weights = compute_chain_weights(skin_weights, mesh.joint_parents, chains)
    tone, fur_region_weights = compute_tone_and_fur_regions(
        surface, skin_chart, chain_weights, chart
    )
    keypoints = _locate_keypoints(surface.vertices, chain_weights["head"], joint_positions, chains)
    return Body(
        vertices=surface.vertices.astype(np.float32),
        faces=surface.faces.astype(np.int32),
        uv=uv.astype(np.float32),
        skin_chart=skin_chart,
        stretch_percent=stretch_percent,
        joint_positions=joint_positions,
        joint_parents=mesh.joint_parents,
        joint_names=mesh.joint_names,
        joint_chains=chains,
        skin_weights=skin_weights.astype(np.float32),
        tone=tone.astype(np.float32),
        marks=np.zeros((len(tone), 4), np.float32),
        fur_region_weights=fur_region_weights.astype(np.float32),
        whiskers=np.zeros((0, 2, 3)),
        keypoints=np.array([keypoints[name].position for name in RIGGED_KEYPOINTS]),
        keypoint_joints=[keypoints[name].joint_index for name in RIGGED_KEYPOINTS],
    )


def _resolve_chain(chain_name: str, rig: Rig, mesh: SkinnedMesh, rig_path: Path) -> list[int]:
    """Return the indices in `mesh` of the joints that `rig` lists for `chain_name`."""
    location = f"{rig_path}: joints.{chain_name}"
    requested_names = getattr(rig.joints, chain_name)
    for name in requested_names:
        if name not in mesh.joint_names:
            raise TigersynthError(
                f'{location}: the mesh has no joint "{name}". '
                f"Its joints are: {', '.join(mesh.joint_names)}"
            )
    chain = [mesh.joint_names.index(name) for name in requested_names]
    for index in range(1, len(chain)):
        if mesh.joint_parents[chain[index]] != chain[index - 1]:
            raise TigersynthError(
                f"{location}: each joint must be the parent of the next, but "
                f'"{requested_names[index - 1]}" is not the parent of "{requested_names[index]}"'
            )
    if chain_name in LEGS and mesh.joint_parents[chain[0]] < 0:
        raise TigersynthError(
            f'{location}: the top joint of a leg must have a parent, but "{requested_names[0]}" '
            "is a root joint"
        )
    return chain


def _align_mesh(mesh: SkinnedMesh, chains: JointChains, rig: Rig) -> tuple[Array, Array]:
    """Return the (F, 3, 3) corner and (J, 3) joint positions in the coordinate system of `Body`.

    The x axis is the horizontal direction from the shoulders to the hips.
    """
    up_axis = np.eye(3)["xyz".index(rig.up)]
    hips = mesh.joint_positions[[chains[leg][0] for leg in LEGS[2:]]].mean(0)
    shoulders = mesh.joint_positions[[chains[leg][0] for leg in LEGS[:2]]].mean(0)
    x_axis = hips - shoulders - up_axis * (up_axis @ (hips - shoulders))
    x_axis /= np.linalg.norm(x_axis)
    rotation = np.array([x_axis, np.cross(up_axis, x_axis), up_axis])
    positions, joint_positions = mesh.positions @ rotation.T, mesh.joint_positions @ rotation.T
    min_corner = positions.min((0, 1))
    origin = (min_corner[0], (rotation @ hips)[1], min_corner[2])
    scale = rig.height / np.ptp(positions[..., 2])
    return (positions - origin) * scale, (joint_positions - origin) * scale


def _check_orientation(
    joint_positions: Array, chains: JointChains, rig: Rig, rig_path: Path
) -> None:
    """Raise TigersynthError unless the paws are below the body and the left legs are at y < 0."""
    heights = joint_positions[:, 2]
    if any(heights[chains[leg][-1]] > 0.6 * heights[chains[leg][0]] for leg in LEGS):
        raise TigersynthError(
            f'{rig_path}: up is "{rig.up}", but the paws are not below the body along that axis. '
            "Set up to the mesh's vertical axis"
        )
    for leg in ("left_fore", "left_hind"):
        if joint_positions[chains[leg][0], 1] > 0:
            raise TigersynthError(
                f"{rig_path}: joints.{leg} is on the right side of the mesh. "
                "Swap the left and right legs"
            )


def _subdivide_and_weld(
    positions: Array, uv: Array, skin_weights: Array
) -> tuple[Surface, Array, Array]:
    """Subdivide (F, 3, ...) corner attributes to MIN_FACE_COUNT, and merge coincident vertices.

    Returns:
        The surface without degenerate faces, its (F, 3, 2) UVs and its (V, J) skin weights.
    """
    attributes = np.concatenate([positions, uv, skin_weights], -1)
    attributes = attributes.reshape(-1, attributes.shape[-1])
    faces = np.arange(len(attributes)).reshape(-1, 3)
    while len(faces) < MIN_FACE_COUNT:
        attributes, faces = subdivide(attributes, faces)
    positions, uv, skin_weights = np.split(attributes, [3, 5], axis=1)
    _, unique_indices, inverse = np.unique(
        positions.round(5), return_index=True, return_inverse=True, axis=0
    )
    welded_faces = inverse.ravel()[faces]
    valid_mask = (welded_faces != np.roll(welded_faces, 1, 1)).all(1)
    surface = Surface(positions[unique_indices].astype(float), welded_faces[valid_mask])
    skin_weights = skin_weights[unique_indices]
    skin_weights /= skin_weights.sum(1, keepdims=True).clip(1e-9)
    return surface, uv[faces[valid_mask]], skin_weights


def _locate_landmarks(
    surface: Surface, joint_positions: Array, chains: JointChains, rig: Rig, rig_path: Path
) -> Array:
    """Return the (2,) x coordinates of the shoulder and the hip."""
    length = surface.vertices[:, 0].max()
    shoulder_x, hip_x = (
        joint_positions[chains[leg][0], 0] if fraction is None else fraction * length
        for leg, fraction in (("left_fore", rig.regions.shoulder), ("left_hind", rig.regions.hip))
    )
    if shoulder_x >= hip_x:
        raise TigersynthError(
            f"{rig_path}: the shoulder must be in front of the hip, but regions.shoulder is "
            f"{shoulder_x / length:.2f} and regions.hip is {hip_x / length:.2f}"
        )
    return np.array([shoulder_x, hip_x])


def _locate_keypoints(
    vertices: Array, head_weights: Array, joint_positions: Array, chains: JointChains
) -> dict[str, _Keypoint]:
    """Return RIGGED_KEYPOINTS by name. An ear is the highest head vertex on its side."""
    head_joint, tail_joint = chains["neck"][-1], chains["tail"][0]
    keypoints = {
        "nose": _Keypoint(vertices[vertices[:, 0].argmin()], head_joint),
        "tail": _Keypoint(joint_positions[tail_joint], tail_joint),
    }
    for side, y_sign in (("left", -1), ("right", 1)):
        head_side_mask = head_weights * (y_sign * vertices[:, 1] > 0) > 0.5
        ear_position = vertices[(vertices[:, 2] * head_side_mask).argmax()]
        keypoints[f"{side}_ear"] = _Keypoint(ear_position, head_joint)
        foreleg, hind_leg = chains[f"{side}_fore"], chains[f"{side}_hind"]
        leg_joints = {
            "shoulder": foreleg[max(len(foreleg) - 3, 1)],
            "front_paw": foreleg[-1],
            "hip": hind_leg[-3],
            "knee": hind_leg[-2],
            "back_paw": hind_leg[-1],
        }
        for name, joint in leg_joints.items():
            keypoints[f"{side}_{name}"] = _Keypoint(joint_positions[joint], joint)
    return keypoints
