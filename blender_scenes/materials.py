"""The skin and hair materials, coloured by a coat or by one uniform albedo."""

from collections.abc import Mapping
from typing import Any

import bpy
import numpy as np

DIFFUSE_FRACTION = 0.45  # models the undercoat, which 200,000 guard hairs cannot represent
LONGITUDINAL_ROUGHNESS, RADIAL_ROUGHNESS = 0.42, 0.7
TIP_TRANSLUCENCY = 0.35


def create_image(name: str, pixels: np.ndarray) -> bpy.types.Image:
    """Return a float image of (height, width) or (height, width, 3) `pixels`, top row first."""
    rgba = np.ones((*pixels.shape[:2], 4), np.float32)
    rgba[..., :3] = pixels.reshape(*pixels.shape[:2], -1)[::-1]
    image = bpy.data.images.new(name, rgba.shape[1], rgba.shape[0], float_buffer=True, is_data=True)
    image.pixels.foreach_set(rgba.ravel())
    return image


def replace_image(texture_node: bpy.types.Node, name: str, pixels: np.ndarray) -> None:
    """Give `texture_node` a new image of `pixels`, and delete its previous image.

    With persistent data, Cycles may not detect a change to the pixels of an existing image.
    """
    previous_image, texture_node.image = texture_node.image, create_image(name, pixels)
    if previous_image:
        bpy.data.images.remove(previous_image)


def add_shader_node(
    tree: bpy.types.NodeTree,
    node_type: str,
    inputs: Mapping[int | str, Any] | None = None,
    **properties: object,
) -> bpy.types.Node:
    """Add a shader node to `tree`, and return it.

    Args:
        tree: The node tree of a material, a world or a group.
        node_type: The node's type, without the prefix "ShaderNode".
        inputs: For each input's index or name, an output socket to link or a constant value.
        **properties: Attributes to set on the node.
    """
    node = tree.nodes.new(f"ShaderNode{node_type}")
    for name, value in properties.items():
        setattr(node, name, value)
    for key, source in (inputs or {}).items():
        if isinstance(source, bpy.types.NodeSocket):
            tree.links.new(source, node.inputs[key])
        else:
            node.inputs[key].default_value = source
    return node


class CoatMaterials:
    """The `skin` and `hair` materials, and the node group that computes the albedo of both."""

    def __init__(self) -> None:
        """Create the node group and the materials. Set a coat or an albedo before rendering."""
        group = self._group = bpy.data.node_groups.new("Pigment", "ShaderNodeTree")
        group.interface.new_socket("Colour", in_out="OUTPUT", socket_type="NodeSocketColor")
        self._albedo_socket = group.nodes.new("NodeGroupOutput").inputs[0]
        root = add_shader_node(group, "Attribute", attribute_name="root").outputs["Vector"]
        mark = add_shader_node(group, "Attribute", attribute_name="mark")
        self._chart_mapping = add_shader_node(group, "Mapping", {"Vector": root})
        self.stripe_texture = add_shader_node(
            group, "TexImage", {"Vector": self._chart_mapping.outputs[0]}, extension="CLIP"
        )
        tone = add_shader_node(group, "SeparateXYZ", {0: root}).outputs["Z"]
        self._tone_ramp = add_shader_node(group, "ValToRGB", {0: tone})
        self._tone_ramp.color_ramp.elements.new(0.5)
        self._stripe_mix = add_shader_node(
            group, "MixRGB", {0: self.stripe_texture.outputs[0], 1: self._tone_ramp.outputs[0]}
        )
        self._coat_albedo = add_shader_node(
            group,
            "MixRGB",
            {0: mark.outputs["Alpha"], 1: self._stripe_mix.outputs[0], 2: mark.outputs["Color"]},
        )
        self._uniform_albedo = add_shader_node(group, "RGB")
        self.skin = self._create_material("Skin", is_hair=False)
        self.hair = self._create_material("Hair", is_hair=True)

    def set_uniform_albedo(self, albedo: np.ndarray) -> None:
        """Give the whole animal the (3,) linear RGB `albedo`."""
        self._uniform_albedo.outputs[0].default_value = (*albedo, 1)
        self._group.links.new(self._uniform_albedo.outputs[0], self._albedo_socket)

    def set_coat(
        self, stripe_mask: np.ndarray, chart_size: np.ndarray, colours: np.ndarray
    ) -> None:
        """Colour the animal with a striped coat.

        Args:
            stripe_mask: (2 * height, width), 1 on a stripe; the flipped right flank above the left.
            chart_size: (2,) width and height of one flank's skin chart, in metres.
            colours: (4, 3) linear albedos of the spine, the flank, the underside and the stripes.
        """
        replace_image(self.stripe_texture, "Coat", stripe_mask)
        mapping_inputs = self._chart_mapping.inputs
        mapping_inputs["Scale"].default_value = (1 / chart_size[0], -0.5 / chart_size[1], 0)
        mapping_inputs["Location"].default_value = (0, 0.5, 0)
        for element, colour in zip(self._tone_ramp.color_ramp.elements, colours):
            element.color = (*colour, 1)
        self._stripe_mix.inputs[2].default_value = (*colours[-1], 1)
        self._group.links.new(self._coat_albedo.outputs[0], self._albedo_socket)

    def _create_material(self, name: str, is_hair: bool) -> bpy.types.Material:
        material = bpy.data.materials.new(name)
        tree = material.node_tree
        tree.nodes.clear()
        albedo = add_shader_node(tree, "Group", node_tree=self._group).outputs[0]
        diffuse = add_shader_node(tree, "BsdfDiffuse", {"Color": albedo}).outputs[0]
        surface = _add_hair_shader(tree, albedo, diffuse) if is_hair else diffuse
        add_shader_node(tree, "OutputMaterial", {"Surface": surface})
        root = add_shader_node(tree, "Attribute", attribute_name="root").outputs["Vector"]
        add_shader_node(tree, "OutputAOV", {"Color": root}, aov_name="root")
        return material


def _add_hair_shader(
    tree: bpy.types.NodeTree, albedo: bpy.types.NodeSocket, diffuse: bpy.types.NodeSocket
) -> bpy.types.NodeSocket:
    """Return a mix of a hair BSDF and `diffuse`, which becomes translucent toward the tip."""
    intercept = add_shader_node(tree, "HairInfo").outputs["Intercept"]
    translucency = add_shader_node(
        tree, "Math", {0: intercept, 1: TIP_TRANSLUCENCY}, operation="MULTIPLY"
    ).outputs[0]
    translucent = add_shader_node(tree, "BsdfTranslucent", {"Color": albedo}).outputs[0]
    undercoat = add_shader_node(tree, "MixShader", {0: translucency, 1: diffuse, 2: translucent})
    fibre = add_shader_node(
        tree,
        "BsdfHairPrincipled",
        {
            "Color": albedo,
            "Roughness": LONGITUDINAL_ROUGHNESS,
            "Radial Roughness": RADIAL_ROUGHNESS,
        },
        model="CHIANG",
        parametrization="COLOR",
    )
    return add_shader_node(
        tree, "MixShader", {0: DIFFUSE_FRACTION, 1: fibre.outputs[0], 2: undercoat.outputs[0]}
    ).outputs[0]
