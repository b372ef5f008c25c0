"""The armature of a saved scene, with which an artist can pose the skin and its fur."""

from collections.abc import Mapping

import bpy
import numpy as np
from mathutils import Matrix, Vector

WEIGHT_LEVEL_COUNT = 255  # weights are quantised, as Blender assigns one weight per call
FUR_MODIFIER_NAME = "Follow the skin"


def add_armature(
    skin: bpy.types.Object, fur: bpy.types.Object, rig: Mapping[str, np.ndarray]
) -> None:
    """Bind `skin` and `fur`, which are in the rest pose, to a new armature, and pose it.

    Args:
        skin: A mesh object with V vertices and F triangles.
        fur: A hair curves object with n strands.
        rig: For J joints, "names" (J,), "parents" (J,), "joints" (J, 3) rest positions, "weights"
            (V, J) and "local" (J, 4, 4) transforms in the axes of the rest pose; "build" (3,), the
            scale of the body; "uv" (F, 3, 2); and "root_faces" (n,) and "root_weights" (n, 3), the
            triangle and barycentric coordinates of each hair root.
    """
    names, parents, positions = rig["names"].tolist(), rig["parents"].tolist(), rig["joints"]
    armature = bpy.data.objects.new("Rig", bpy.data.armatures.new("Rig"))
    bpy.context.scene.collection.objects.link(armature)
    bpy.context.view_layer.objects.active = armature
    armature.show_in_front = True
    bpy.ops.object.mode_set(mode="EDIT")
    bones = armature.data.edit_bones
    for joint, (name, parent) in enumerate(zip(names, parents)):
        head = positions[joint]
        # A bone ends at its first child. A leaf continues in the direction of its parent.
        tail = positions[parents.index(joint)] if joint in parents else 2 * head - positions[parent]
        bone = bones.new(name)
        bone.head = Vector(head)
        bone.tail = Vector(tail if np.any(tail != head) else tail + 0.02)
        bone.parent = bones[names[parent]] if parent >= 0 else None
    bpy.ops.object.mode_set(mode="OBJECT")

    for name, levels in zip(names, np.round(rig["weights"].T * WEIGHT_LEVEL_COUNT)):
        vertex_group = skin.vertex_groups.new(name=name)
        for level in np.unique(levels[levels > 0]):
            vertex_indices = np.flatnonzero(levels == level).tolist()
            vertex_group.add(vertex_indices, level / WEIGHT_LEVEL_COUNT, "REPLACE")
    skin.modifiers.new("Rig", "ARMATURE").object = armature
    skin.parent, fur.parent = armature, skin
    _attach_fur(skin, fur, rig)

    armature.scale = rig["build"]
    for name, local_transform in zip(names, rig["local"]):
        bone = armature.pose.bones[name]
        rest_matrix = bone.bone.matrix_local
        bone.matrix_basis = rest_matrix.inverted() @ Matrix(local_transform.tolist()) @ rest_matrix


def _attach_fur(
    skin: bpy.types.Object, fur: bpy.types.Object, rig: Mapping[str, np.ndarray]
) -> None:
    """Make `fur` deform with `skin`.

    Blender locates a hair root by UV, so a second UV map gives each face its own grid cell.
    """
    face_count = len(skin.data.polygons)
    grid_size = int(face_count**0.5) + 1
    cell_origins = np.stack(np.divmod(np.arange(face_count), grid_size), 1)[:, None]
    corner_offsets = np.array([(0.1, 0.1), (0.9, 0.1), (0.1, 0.9)])
    cell_uv = ((cell_origins + corner_offsets) / grid_size).astype(np.float32)
    for name, corner_uv in (("UVMap", rig["uv"]), ("Roots", cell_uv)):
        skin.data.uv_layers.new(name=name).uv.foreach_set("vector", corner_uv.ravel())
    skin.add_rest_position_attribute = True
    inset_weights = 0.01 + 0.97 * rig["root_weights"]  # strictly inside the triangle
    root_uv = np.einsum("nc,ncx->nx", inset_weights, cell_uv[rig["root_faces"]])
    attribute = fur.data.attributes.new("surface_uv_coordinate", "FLOAT2", "CURVE")
    attribute.data.foreach_set("vector", root_uv.ravel())
    fur.data.surface, fur.data.surface_uv_map = skin, "Roots"

    tree = bpy.data.node_groups.new(FUR_MODIFIER_NAME, "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    node_types = ("NodeGroupInput", "GeometryNodeDeformCurvesOnSurface", "NodeGroupOutput")
    input_node, deform_node, output_node = (tree.nodes.new(name) for name in node_types)
    tree.links.new(input_node.outputs[0], deform_node.inputs[0])
    tree.links.new(deform_node.outputs[0], output_node.inputs[0])
    fur.modifiers.new(FUR_MODIFIER_NAME, "NODES").node_group = tree
