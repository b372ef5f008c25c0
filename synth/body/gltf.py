"""Reader for a skinned mesh in a glTF file."""

import itertools
import struct
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pygltflib
from scipy.spatial.transform import Rotation

from synth.body.gltf_buffers import AccessorReader, check_file_size
from synth.body.pose import blend_transforms, transform_points
from synth.common.arrays import Array
from synth.common.errors import TigersynthError

MAX_FACE_COUNT = 1_000_000
MAX_JOINT_COUNT = 1000
# pygltflib validates nothing, so a malformed file can raise any of these.
DECODE_ERRORS = (OSError, ValueError, KeyError, IndexError, TypeError, AttributeError, struct.error)


@dataclass(frozen=True)
class SkinnedMesh:
    """Unindexed triangles in their rest pose, in the file's coordinate system."""

    positions: Array  # (F, 3, 3)
    uv: Array  # (F, 3, 2)
    skin_weights: Array  # (F, 3, J)
    joint_positions: Array  # (J, 3); a parent precedes its children
    joint_parents: list[int]  # -1 for a root
    joint_names: list[str]


def read_gltf(path: Path) -> SkinnedMesh:
    """Read all skinned primitives of the .glb or .gltf file at `path`.

    The result is in the bind pose. A file with several skins, or without inverse bind matrices, has
    no single bind pose, so its result is in the pose that its nodes define.

    Raises:
        TigersynthError: The file is malformed, exceeds a size limit, is compressed, or lacks
            UVs or a single armature.
    """
    try:
        check_file_size(path)
        with warnings.catch_warnings(action="ignore"):
            document = pygltflib.GLTF2().load(path)
        return _decode_document(document, path)
    except DECODE_ERRORS as error:
        raise TigersynthError(f"cannot read {path} as glTF: {error}") from error


class _Hierarchy:
    """The tree of the nodes of a document."""

    def __init__(self, document: pygltflib.GLTF2) -> None:
        self._nodes = document.nodes
        self._parents = {
            child: index for index, node in enumerate(self._nodes) for child in node.children or []
        }

    def list_ancestors(self, node_index: int) -> list[int]:
        """Return the ancestors of `node_index`, starting with its parent."""
        ancestors: list[int] = []
        while node_index in self._parents:
            node_index = self._parents[node_index]
            ancestors.append(node_index)
            if len(ancestors) > len(self._parents):
                raise ValueError(f"node {node_index} is its own ancestor")
        return ancestors

    def sort_joints(self, joint_nodes: list[int]) -> tuple[list[int], list[int]]:
        """Return `joint_nodes` with parents first, and each one's parent's index there, or -1."""
        joint_set = set(joint_nodes)
        ancestors = {
            node: [ancestor for ancestor in self.list_ancestors(node) if ancestor in joint_set]
            for node in joint_nodes
        }
        ordered = sorted(ancestors, key=lambda node: len(ancestors[node]))
        return ordered, [next(map(ordered.index, ancestors[node]), -1) for node in ordered]

    def compute_world_matrix(self, node_index: int) -> Array:
        """Return the (4, 4) transform from the axes of `node_index` to those of the scene."""
        world_matrix = np.eye(4)
        for index in (node_index, *self.list_ancestors(node_index)):
            node, local_matrix = self._nodes[index], np.eye(4)
            if node.matrix:
                local_matrix = np.reshape(node.matrix, (4, 4)).T
            else:
                rotation = Rotation.from_quat(node.rotation or (0, 0, 0, 1)).as_matrix()
                local_matrix[:3, :3] = rotation * (node.scale or 1)
                local_matrix[:3, 3] = node.translation or 0
            world_matrix = local_matrix @ world_matrix
        return world_matrix


def _decode_document(document: pygltflib.GLTF2, path: Path) -> SkinnedMesh:
    primitives_by_skin = _find_skinned_primitives(document, path)
    skins = [document.skins[index] for index in primitives_by_skin]
    hierarchy, reader = _Hierarchy(document), AccessorReader(document, path)
    joint_nodes, joint_parents = hierarchy.sort_joints(
        [node for skin in skins for node in skin.joints]
    )
    if joint_parents.count(-1) > max(hierarchy.sort_joints(s.joints)[1].count(-1) for s in skins):
        raise TigersynthError(
            f"{path} must have one armature, but its {len(skins)} skins have separate ones. "
            "Export only the animal"
        )
    has_bind_pose = len(skins) == 1 and skins[0].inverseBindMatrices is not None
    joint_matrices = np.array([hierarchy.compute_world_matrix(node) for node in joint_nodes])
    corner_attributes = []
    for skin, primitives in zip(skins, primitives_by_skin.values()):
        joint_indices = np.array([joint_nodes.index(node) for node in skin.joints])
        inverse_bind_matrices = np.tile(np.eye(4), (len(joint_nodes), 1, 1))
        if skin.inverseBindMatrices is not None:
            columns = reader.read_accessor(skin.inverseBindMatrices).reshape(-1, 4, 4)
            inverse_bind_matrices[joint_indices] = columns[: len(joint_indices)].mT
            if has_bind_pose:
                joint_matrices[joint_indices] = np.linalg.inv(columns[: len(joint_indices)]).mT
        skinning_matrices = None if has_bind_pose else joint_matrices @ inverse_bind_matrices
        corner_attributes += [
            _read_primitive(
                reader, primitive, joint_indices, len(joint_nodes), skinning_matrices, path
            )
            for primitive in primitives
        ]
    positions, uv, skin_weights = np.split(np.concatenate(corner_attributes), [3, 5], axis=-1)
    if not np.ptp(uv, axis=(0, 1)).all():
        raise TigersynthError(f"{path} has no UVs of any area: u or v is constant. Unwrap the mesh")
    joint_names = [document.nodes[node].name or f"joint {node}" for node in joint_nodes]
    joint_positions = joint_matrices[:, :3, 3]
    return SkinnedMesh(positions, uv, skin_weights, joint_positions, joint_parents, joint_names)


def _find_skinned_primitives(
    document: pygltflib.GLTF2, path: Path
) -> dict[int, list[pygltflib.Primitive]]:
    """Return the primitives of each skin index. Check the limits before any buffer is decoded."""
    for extension in document.extensionsRequired or []:
        if "material" not in extension and "texture" not in extension:
            raise TigersynthError(
                f"{path} requires the extension {extension}. Export it again without compression"
            )
    primitives_by_skin: dict[int, list[pygltflib.Primitive]] = {}
    for node in document.nodes:
        if node.mesh is not None and node.skin is not None:
            primitives_by_skin.setdefault(node.skin, []).extend(
                document.meshes[node.mesh].primitives
            )
    if not primitives_by_skin:
        raise TigersynthError(
            f"{path} must have an armature with a mesh skinned to it, but has none"
        )
    corner_accessors = (
        primitive.attributes.POSITION if primitive.indices is None else primitive.indices
        for primitive in itertools.chain(*primitives_by_skin.values())
    )
    corner_count = sum(document.accessors[index].count for index in corner_accessors)
    if corner_count > 3 * MAX_FACE_COUNT:
        raise TigersynthError(
            f"{path} has more than {MAX_FACE_COUNT:,} triangles ({corner_count // 3:,}). "
            "Decimate the mesh"
        )
    joint_nodes = {node for index in primitives_by_skin for node in document.skins[index].joints}
    if len(joint_nodes) > MAX_JOINT_COUNT:
        raise TigersynthError(
            f"{path} has more than {MAX_JOINT_COUNT:,} joints ({len(joint_nodes):,}). "
            "Export only the joints that deform the mesh"
        )
    return primitives_by_skin


def _read_primitive(
    reader: AccessorReader,
    primitive: pygltflib.Primitive,
    joint_indices: Array,
    joint_count: int,
    skinning_matrices: Array | None,
    path: Path,
) -> Array:
    """Return (F, 3, 5 + J) corner attributes: position, UV, then the weight of each joint.

    Args:
        reader: The reader of the document.
        primitive: The primitive to read.
        joint_indices: For each joint of the primitive's skin, its index among all J joints.
        joint_count: J.
        skinning_matrices: The (J, 4, 4) transforms to apply to the positions, or None.
        path: The file, for error messages.
    """
    attributes = primitive.attributes
    if attributes.TEXCOORD_0 is None:
        raise TigersynthError(f"{path} has no UVs. Unwrap the mesh, and export it with its UVs")
    if primitive.mode != pygltflib.TRIANGLES:
        raise TigersynthError(
            f"{path} contains points, lines or strips (primitive mode {primitive.mode}). "
            "Export the mesh as triangles"
        )
    if attributes.JOINTS_0 is None:
        raise TigersynthError(f"{path} has a primitive with no JOINTS_0. Export it with skinning")
    positions = reader.read_accessor(attributes.POSITION)
    uv = reader.read_accessor(attributes.TEXCOORD_0)
    vertex_indices = np.arange(len(positions))
    if primitive.indices is None:
        faces = vertex_indices.reshape(-1, 3)
    else:
        faces = reader.read_accessor(primitive.indices).reshape(-1, 3)
    skin_weights = np.zeros((len(positions), joint_count), np.float32)
    for set_index in itertools.count():  # each set holds four influences per vertex
        if (joints_accessor := getattr(attributes, f"JOINTS_{set_index}", None)) is None:
            break
        influences = joint_indices[reader.read_accessor(joints_accessor)]
        weights = reader.read_accessor(getattr(attributes, f"WEIGHTS_{set_index}"))
        np.add.at(skin_weights, (vertex_indices[:, None], influences), weights)
    if skinning_matrices is not None:
        unit_weights = skin_weights / skin_weights.sum(1, keepdims=True).clip(1e-9)
        blended = blend_transforms(unit_weights, skinning_matrices.astype(np.float32))
        positions = transform_points(blended, positions)
    return np.hstack([positions, uv, skin_weights])[faces]
