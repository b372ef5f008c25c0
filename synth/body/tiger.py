"""The built-in tiger. Its right half is built from `assets/bodies/tiger.toml`, then mirrored."""

import itertools

import numpy as np

from synth.body.chart import fit_skin_chart
from synth.body.model import RIGGED_KEYPOINTS, Body, swap_side_name
from synth.body.regions import compute_chain_weights, compute_tone_and_fur_regions
from synth.body.sculpt import BodyPart, Ellipsoid, Vector3, build_half_mesh
from synth.body.surface import Surface
from synth.body.unwrap import unwrap_half_mesh
from synth.common.arrays import GAMMA, Array, normalise_vectors, smoothstep
from synth.common.rng import create_rng
from synth.common.schema import StrictModel, load_toml_model
from synth.config.species import FUR_REGIONS, SkinChart
from synth.io.assets import get_asset_path

MIRROR_Y = np.array([1, -1, 1])
WEIGHT_DIFFUSION_RADIUS_METRES = 0.035  # blends skin weights between adjacent bones
PART_FALLOFF_METRES = 0.012  # decay length of a part's weight outside its surface
WHISKERS_PER_SIDE = 16


class Joint(StrictModel):
    """A joint, or a keypoint that the joint `parent` moves."""

    position: Vector3
    parent: str = ""
    bone_end: Vector3 | None = None  # default: the next joint in the chain


class Patch(Ellipsoid):
    """An ellipsoid inside which the skin's tone, colour or fur region is overridden."""

    tone: float | None = None
    colour: Vector3 | None = None  # sRGB; drawn over the base colour and the stripes
    fur_region: str | None = None  # one of FUR_REGIONS, or "bare"
    softness: float = 0.4  # half width of the edge's transition, as a fraction of the radius


class Anatomy(StrictModel):
    """The contents of the anatomy file, which describes the right half of the animal."""

    voxel_size: float
    leg_seam_z: float
    leg_seam_y: float
    joints: dict[str, Joint]
    chains: dict[str, list[str]]
    parts: list[BodyPart]
    patches: list[Patch]
    whisker_pad: Ellipsoid
    keypoints: dict[str, Joint]


def build_tiger(chart: SkinChart, edge_metres: float | None = None) -> Body:
    """Return the built-in tiger, with its skin chart fitted to the layout `chart`.

    `edge_metres` is the mesh's edge length; by default, the `voxel_size` of the anatomy file.
    """
    anatomy = load_toml_model(Anatomy, get_asset_path("bodies/tiger.toml"))
    joints, keypoints = _add_left_joints(anatomy.joints), _add_left_joints(anatomy.keypoints)
    joint_names = list(joints)
    joint_parents = [
        joint_names.index(joint.parent) if joint.parent else -1 for joint in joints.values()
    ]
    named_chains = anatomy.chains | {
        swap_side_name(leg): [swap_side_name(name) for name in anatomy.chains[leg]]
        for leg in ("right_fore", "right_hind")
    }
    joint_chains = {
        chain_name: [joint_names.index(name) for name in names]
        for chain_name, names in named_chains.items()
    }

    half_mesh = Surface(*build_half_mesh(anatomy.parts, edge_metres or anatomy.voxel_size))
    uv = unwrap_half_mesh(half_mesh, anatomy.leg_seam_z, anatomy.leg_seam_y)
    landmarks_x = np.array([joints[name].position[0] for name in ("right_shoulder", "right_hip")])
    skin_chart, stretch_percent = fit_skin_chart(half_mesh, uv, landmarks_x, chart)
    right_weights = _compute_skin_weights(half_mesh, anatomy, joint_names)
    chain_weights = compute_chain_weights(right_weights, joint_parents, joint_chains)
    tone, fur_weights = compute_tone_and_fur_regions(half_mesh, skin_chart, chain_weights, chart)
    tone, fur_weights, marks = _apply_patches(
        half_mesh.vertices, anatomy.patches, tone, fur_weights
    )

    # The two halves share the vertices on the midline. The others are duplicated.
    lateral_mask = half_mesh.vertices[:, 1] > 0
    vertex_count = len(lateral_mask)
    mirrored_indices = np.where(
        lateral_mask, vertex_count + np.cumsum(lateral_mask) - 1, np.arange(vertex_count)
    )
    left_faces = mirrored_indices[half_mesh.faces][:, ::-1]
    mirrored_joints = [joint_names.index(swap_side_name(name)) for name in joint_names]
    left_weights = right_weights[:, mirrored_joints]
    right_weights[~lateral_mask] = (right_weights + left_weights)[~lateral_mask] / 2

    def join_halves(right_values: Array, left_values: Array) -> Array:
        return np.concatenate([right_values, left_values[lateral_mask]]).astype(np.float32)

    whiskers = _build_whiskers(anatomy.whisker_pad)
    return Body(
        vertices=join_halves(half_mesh.vertices, half_mesh.vertices * MIRROR_Y),
        faces=np.concatenate([half_mesh.faces, left_faces]).astype(np.int32),
        uv=np.concatenate([uv, (uv * (1, -1) + (0, 1))[:, ::-1]]).astype(np.float32),
        skin_chart=np.concatenate([skin_chart, (skin_chart * (1, -1))[:, ::-1]]).astype(np.float32),
        stretch_percent=stretch_percent,
        joint_positions=np.array([joint.position for joint in joints.values()]),
        joint_parents=joint_parents,
        joint_names=joint_names,
        joint_chains=joint_chains,
        skin_weights=join_halves(right_weights, left_weights),
        tone=join_halves(tone, tone),
        marks=join_halves(marks, marks),
        fur_region_weights=join_halves(fur_weights, fur_weights),
        whiskers=np.concatenate([whiskers, whiskers * MIRROR_Y]),
        keypoints=np.array([keypoints[name].position for name in RIGGED_KEYPOINTS]),
        keypoint_joints=[joint_names.index(keypoints[name].parent) for name in RIGGED_KEYPOINTS],
    )


def _add_left_joints(joints: dict[str, Joint]) -> dict[str, Joint]:
    """Return `joints`, followed by the mirror image of each one whose name contains "right"."""
    return joints | {
        swap_side_name(name): Joint(
            position=(MIRROR_Y * joint.position).tolist(), parent=swap_side_name(joint.parent)
        )
        for name, joint in joints.items()
        if "right" in name
    }


def _compute_skin_weights(half_mesh: Surface, anatomy: Anatomy, joint_names: list[str]) -> Array:
    """Return (V, J) weights: bind each vertex to the nearest bone of its parts, then diffuse."""
    vertices = half_mesh.vertices
    bone_ends = {name: joint.bone_end for name, joint in anatomy.joints.items()}
    for chain in anatomy.chains.values():
        for parent, child in itertools.pairwise(chain):
            bone_ends[parent] = bone_ends[parent] or anatomy.joints[child].position
    bone_distances = {}
    for name, joint in anatomy.joints.items():
        offsets = vertices - joint.position
        bone = np.subtract(bone_ends[name] or joint.position, joint.position)
        bone_fractions = (offsets @ bone / (bone @ bone)).clip(0, 1)
        bone_distances[name] = np.linalg.norm(offsets - bone_fractions[:, None] * bone, axis=1)
    weights = np.zeros((len(vertices), len(joint_names)))
    for part in anatomy.parts:
        if not part.bones:
            continue
        nearest_bones = np.argmin([bone_distances[name] for name in part.bones], 0)
        joint_indices = np.array([joint_names.index(name) for name in part.bones])[nearest_bones]
        part_distances = part.shape.compute_signed_distance(*vertices.T).clip(0)
        part_weights = np.exp(-part_distances / PART_FALLOFF_METRES)
        weights[np.arange(len(weights)), joint_indices] += part_weights
    weights = weights / weights.sum(1, keepdims=True)
    weights = half_mesh.diffuse_values(weights, WEIGHT_DIFFUSION_RADIUS_METRES)
    weights = (weights - 0.005).clip(0)  # remove the influence of distant joints
    return weights / weights.sum(1, keepdims=True)


def _apply_patches(
    vertices: Array, patches: list[Patch], tone: Array, fur_weights: Array
) -> tuple[Array, Array, Array]:
    """Return `tone`, `fur_weights` and the (V, 4) marks after compositing `patches` in order."""
    marks = np.zeros((len(vertices), 4))  # premultiplied by opacity until the end
    for patch in patches:
        radius = patch.compute_normalised_radius(*vertices.T)
        opacity = smoothstep(1 + patch.softness, 1 - patch.softness, radius)
        if patch.tone is not None:
            tone = tone + opacity * (patch.tone - tone)
        if patch.colour is not None:
            marks += opacity[:, None] * ([*(np.array(patch.colour) / 255) ** GAMMA, 1] - marks)
        if patch.fur_region is not None:
            one_hot_region = np.array(FUR_REGIONS) == patch.fur_region
            fur_weights = fur_weights + opacity[:, None] * (one_hot_region - fur_weights)
    marks[:, :3] /= np.maximum(marks[:, 3:], 1e-6)
    return tone, fur_weights, marks


def _build_whiskers(pad: Ellipsoid) -> Array:
    """Return the (WHISKERS_PER_SIDE, 2, 3) roots and tips of the whiskers on `pad`."""
    rng = create_rng(0, "whiskers")
    root_offsets = rng.uniform(-1, 1, (WHISKERS_PER_SIDE, 3))
    roots = pad.centre + root_offsets * pad.radii
    directions = normalise_vectors(np.array([0.45, 1, -0.25]) + root_offsets * (0.35, 0, 0.5))
    lengths = rng.uniform(0.09, 0.115, (WHISKERS_PER_SIDE, 1))
    return np.stack([roots, roots + directions * lengths], 1)
