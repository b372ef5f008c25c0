"""The SOP network that grows the digital asset's fur."""

from collections.abc import Mapping
from typing import TypedDict

import hou
import numpy as np

from houdini_hda.interface import AssetInterface
from houdini_hda.nodes import add_node, resize_multiparm, set_parameters

SET_LENGTH_OPERATION, FRIZZ_OPERATION = 2, 7  # menu indices of the Guide Process node


class HairClassSettings(TypedDict):
    """The Guide Process and Hair Clump settings of one class of hair."""

    length: list[float]  # minimum and maximum, in metres
    frizz: float
    clump_blend: float
    clump_size: float


class GroomSettings(TypedDict):
    """The settings that all hair shares, and those of each class by name."""

    guide_density: float
    relax_iterations: int
    influence_radius: float
    influence_decay: float
    frizz_frequency: float
    classes: dict[str, HairClassSettings]


def add_groom(
    network: hou.OpNode,
    geometry: Mapping[str, np.ndarray],
    groom: GroomSettings,
    interface: AssetInterface,
) -> hou.OpNode:
    """Add the nodes that grow each class of hair to `network`, and return their merge node.

    Args:
        network: An empty SOP network.
        geometry: "vertices" (V, 3), "faces" (F, 3), "uv" (F, 3, 2), "guides" (guides, points, 3)
            and "classes" (F,), each face's index in `groom["classes"]` or -1 for bare skin.
        groom: The default settings.
        interface: Receives those settings as parameters.
    """
    guide_points = geometry["guides"]
    polylines = np.arange(guide_points.size // 3).reshape(guide_points.shape[:2])
    guide_geometry = _create_geometry(guide_points.reshape(-1, 3), polylines, is_closed=False)
    guides = add_node(network, "stash", stash=guide_geometry)
    class_outputs = []
    for class_index, (class_name, hair) in enumerate(groom["classes"].items()):
        face_mask = geometry["classes"] == class_index
        if not face_mask.any():
            continue
        skin = add_node(network, "stash", stash=_create_skin_patch(geometry, face_mask))
        generate = add_node(network, "hairgen::2.0", skin, guides, vertattribs="uv", growunguided=0)
        process = add_node(network, "guideprocess", generate, skin)
        length_index, frizz_index = resize_multiparm(process, "op#", 2)
        operation_values = {
            f"op{length_index}": SET_LENGTH_OPERATION,
            f"op{frizz_index}": FRIZZ_OPERATION,
            f"setlength_mode{length_index}": 0,
            f"setlength_randomize{length_index}": 1,
        }
        set_parameters(process, **operation_values)
        clump = add_node(network, "hairclump::2.0", process, skin)
        min_length, max_length = hair["length"]
        for name, value, node, inner_name in (
            ("density", groom["guide_density"], generate, "density"),
            ("relax_iterations", groom["relax_iterations"], generate, "scatterrelaxiterations"),
            ("influence_radius", groom["influence_radius"], generate, "influenceradius"),
            ("influence_decay", groom["influence_decay"], generate, "influencedecay"),
            ("frizz_frequency", groom["frizz_frequency"], process, f"frizz_freq{frizz_index}"),
            (
                f"{class_name}_shortest",
                min_length,
                process,
                f"setlength_lengthrandmin{length_index}",
            ),
            (
                f"{class_name}_longest",
                max_length,
                process,
                f"setlength_lengthrandmax{length_index}",
            ),
            (f"{class_name}_frizz", hair["frizz"], process, f"frizz_amp{frizz_index}"),
            (f"{class_name}_clump_blend", hair["clump_blend"], clump, "blend"),
            (f"{class_name}_clump_size", hair["clump_size"], clump, "clumpsize"),
        ):
            interface.promote_parameter("Groom", name, value, node, inner_name)
        class_outputs.append(clump)
    return add_node(network, "merge", *class_outputs)


def _create_skin_patch(geometry: Mapping[str, np.ndarray], face_mask: np.ndarray) -> hou.Geometry:
    # The corners are reversed because Houdini's faces wind clockwise.
    faces, uv = geometry["faces"][face_mask, ::-1], geometry["uv"][face_mask, ::-1]
    patch = _create_geometry(geometry["vertices"], faces, is_closed=True)
    patch.addAttrib(hou.attribType.Vertex, "uv", (0.0, 0.0, 0.0))
    patch.setVertexFloatAttribValues("uv", np.pad(uv, ((0, 0), (0, 0), (0, 1))).ravel().tolist())
    return patch


def _create_geometry(points: np.ndarray, polygons: np.ndarray, is_closed: bool) -> hou.Geometry:
    geometry = hou.Geometry()
    geometry.createPoints(points.tolist())
    geometry.createPolygons(polygons.tolist(), is_closed)
    return geometry
