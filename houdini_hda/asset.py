"""The LOP digital asset: the posed skin with Houdini's fur, a coat and the paper's lights."""

from pathlib import Path
from typing import TypedDict, cast

import hou
import numpy as np

from houdini_hda.groom import GroomSettings, add_groom
from houdini_hda.interface import AssetInterface
from houdini_hda.nodes import (
    add_node,
    cook_node,
    get_stage_network,
    resize_multiparm,
    set_parameters,
)

ASSET_TYPE_NAME, ASSET_FILE_NAME = "tigersynth::tiger::1.0", "tiger.hda"
# Houdini's encoded names for the USD attributes inputs:intensity and inputs:texture:file.
INTENSITY_PARAMETER, TEXTURE_PARAMETER = "xn__inputsintensity_i0a", "xn__inputstexturefile_r3ah"
PAPER_INTENSITIES = {"dome": 5.0, "sun": 5.0, "sky": 0.6}
FUR_PRIM_PATH, SKIN_PRIM_PATH = "/World/Fur", "/World/Skin"
CAMERA_PRIM_PATH, DOME_PRIM_PATH = "/World/Camera0", "/lights/dome"


class AssetFiles(TypedDict):
    """The default paths of the files that the asset reads."""

    stage: str  # the USD stage with the skin and the cameras
    coat: str  # the colour texture
    dome: str  # the dome light's map


def build_asset(
    geometry_path: str, output_directory: str, files: AssetFiles, groom: GroomSettings
) -> str:
    """Build and cook the network, write it as a digital asset, and return the path of that.

    Args:
        geometry_path: An npz file of the arrays that `add_groom` lists.
        output_directory: The directory in which to write the asset.
        files: The defaults of the asset's file parameters.
        groom: The defaults of its groom parameters.
    """
    with np.load(geometry_path) as archive:
        geometry = dict(archive)
    subnet = add_node(get_stage_network(), "subnet")
    interface = AssetInterface(subnet, Path(output_directory))
    sublayer = add_node(subnet, "sublayer")
    interface.promote_parameter("Coat", "skin_and_cameras", files["stage"], sublayer, "filepath1")
    fur = add_groom(add_node(subnet, "sopnet"), geometry, groom, interface)
    fur_import = add_node(
        subnet, "sopimport", sublayer, enable_pathprefix=1, pathprefix=FUR_PRIM_PATH
    )
    set_parameters(fur_import, soppath=fur_import.relativePathTo(fur))
    materials = _add_materials(subnet, fur_import, files["coat"], interface)
    lights = _add_lights(subnet, materials, files["dome"], interface)
    render_settings = add_node(subnet, "karmarenderproperties", lights, camera=CAMERA_PRIM_PATH)
    set_parameters(render_settings, pathtracedsamples=128, diffuselimit=1, reflectionlimit=4)
    outputs = [child for child in subnet.children() if child.type().name() == "output"]
    output = cast(hou.OpNode, outputs[0]) if outputs else add_node(subnet, "output")
    output.setInput(0, render_settings)
    _check_network(subnet, fur, render_settings)

    interface.link_parameters()
    asset_path = (Path(output_directory) / ASSET_FILE_NAME).as_posix()
    asset = cast(hou.OpNode, subnet.createDigitalAsset(ASSET_TYPE_NAME, asset_path, "Tiger", 0, 1))
    definition = cast(hou.OpNodeType, asset.type()).definition()
    assert definition
    interface.add_to_definition(definition)
    definition.save(asset_path, asset)
    return asset_path


def _check_network(subnet: hou.OpNode, fur: hou.OpNode, last_lop: hou.OpNode) -> None:
    """Cook the SOP `fur` and the LOP `last_lop`, and raise if a result is incomplete."""
    cook_node(fur, subnet)
    fur_geometry = cast(hou.SopNode, fur).geometry()
    # Hair Generate reports no error if no guide is within its influence radius.
    if fur_geometry is None or not fur_geometry.intrinsicValue("primitivecount"):
        raise RuntimeError("the asset's groom grew no hair. Raise paper_fur.influence_radius")
    cook_node(last_lop, subnet)
    stage = cast(hou.LopNode, last_lop).stage()
    for prim_path in (SKIN_PRIM_PATH, FUR_PRIM_PATH, CAMERA_PRIM_PATH, DOME_PRIM_PATH):
        if not stage.GetPrimAtPath(prim_path):
            raise RuntimeError(f"the asset cooked, but its stage has no prim {prim_path}")


def _orient_dome(subnet: hou.OpNode, dome: hou.OpNode) -> None:
    """Rotate `dome` so that its pole is on +z and the centre of its map on +x, as in the sky map.

    A DomeLight has its pole on +y. A DomeLight_1 may already align it with the stage's up axis.
    """
    cook_node(dome, subnet)
    prim = cast(hou.LopNode, dome).stage().GetPrimAtPath(DOME_PRIM_PATH)
    has_pole_axis = bool(prim) and prim.HasAttribute("poleAxis")
    is_upright = has_pole_axis and prim.GetAttribute("poleAxis").Get() != "Y"
    set_parameters(dome, rx=0 if is_upright else 90, rz=90)


def _add_materials(
    subnet: hou.OpNode, source: hou.OpNode, coat_path: str, interface: AssetInterface
) -> hou.OpNode:
    library = add_node(subnet, "materiallibrary", source)
    texture_coordinates = add_node(library, "mtlxgeompropvalue", signature="vector2", geomprop="st")
    image = add_node(library, "mtlximage", signature="color3")
    image.setNamedInput("texcoord", texture_coordinates, 0)
    interface.promote_parameter("Coat", "coat", coat_path, image, "file")
    hair_shader = add_node(library, "kma_hair", melanin=0)
    skin_shader = add_node(library, "mtlxstandard_surface")
    hair_shader.setNamedInput("baseColor", image, 0)
    skin_shader.setNamedInput("base_color", image, 0)
    assignments = ((hair_shader, FUR_PRIM_PATH), (skin_shader, SKIN_PRIM_PATH))
    indices = resize_multiparm(library, "matnode#", len(assignments))
    for index, (shader, prim_path) in zip(indices, assignments):
        values = {
            f"matnode{index}": shader.name(),
            f"matpath{index}": shader.name(),
            f"assign{index}": 1,
            f"geopath{index}": prim_path,
        }
        set_parameters(library, **values)
    return library


def _add_lights(
    subnet: hou.OpNode, source: hou.OpNode, dome_map_path: str, interface: AssetInterface
) -> hou.OpNode:
    dome = add_node(subnet, "domelight", source, primpath=DOME_PRIM_PATH)
    sun = add_node(subnet, "distantlight", dome)
    sky = add_node(subnet, "karmaphysicalsky", sun, set_using=0, enablesun=0)
    interface.promote_parameter("Lights", "dome_map", dome_map_path, dome, TEXTURE_PARAMETER)
    for name, default, node, inner_name in (
        ("dome_intensity", PAPER_INTENSITIES["dome"], dome, INTENSITY_PARAMETER),
        ("sun_intensity", PAPER_INTENSITIES["sun"], sun, INTENSITY_PARAMETER),
        ("sun_tilt", 45.0, sun, "rx"),
        ("sun_turn", 30.0, sun, "rz"),
        ("sky_intensity", PAPER_INTENSITIES["sky"], sky, "intensity"),
    ):
        interface.promote_parameter("Lights", name, default, node, inner_name)
    _orient_dome(subnet, dome)
    return sky
