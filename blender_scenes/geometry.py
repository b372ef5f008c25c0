"""The skin and the fur as Blender objects.

A `geometry` argument holds the arrays of `synth.scenes.geometry.Geometry`, by field name.
"""

from collections.abc import Mapping

import bpy
import numpy as np


def add_object(name: str, data: bpy.types.ID) -> bpy.types.Object:
    """Add an object called `name` with the data-block `data` to the scene, and return it."""
    scene_object = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(scene_object)
    return scene_object


def add_skin(geometry: Mapping[str, np.ndarray], material: bpy.types.Material) -> bpy.types.Object:
    """Add the triangle mesh of `geometry` with `material` to the scene, and return its object."""
    faces = geometry["faces"]
    mesh = bpy.data.meshes.new("Skin")
    mesh.vertices.add(len(geometry["vertices"]))
    mesh.attributes["position"].data.foreach_set("vector", geometry["vertices"].ravel())
    mesh.loops.add(faces.size)
    mesh.loops.foreach_set("vertex_index", faces.ravel())
    mesh.polygons.add(len(faces))
    mesh.polygons.foreach_set("loop_start", np.arange(0, faces.size, 3, dtype=np.int32))
    mesh.update(calc_edges=True)
    mesh.shade_smooth()
    _add_root_attribute(mesh, "CORNER", geometry["skin_chart"], geometry["tone"][faces])
    _add_mark_attribute(mesh, "POINT", geometry["marks"])
    mesh.materials.append(material)
    return add_object("Skin", mesh)


def add_fur(geometry: Mapping[str, np.ndarray], material: bpy.types.Material) -> bpy.types.Object:
    """Add the strands of `geometry` with `material` to the scene, and return their object."""
    strands = geometry["strands"]
    curves = bpy.data.hair_curves.new("Fur")
    curves.add_curves([strands.shape[1]] * len(strands))
    curves.attributes["position"].data.foreach_set("vector", strands.ravel())
    radius = curves.attributes.new("radius", "FLOAT", "POINT")
    radius.data.foreach_set("value", geometry["strand_radii"].ravel())
    _add_root_attribute(curves, "CURVE", geometry["strand_chart"], geometry["strand_tone"])
    _add_mark_attribute(curves, "CURVE", geometry["strand_marks"])
    curves.materials.append(material)
    return add_object("Fur", curves)


def _add_root_attribute(
    data: bpy.types.ID, domain: str, skin_chart: np.ndarray, tone: np.ndarray
) -> None:
    """Store the skin chart's u and v and the tone as the vector that the materials read."""
    values = np.concatenate([skin_chart, tone[..., None]], -1)
    data.attributes.new("root", "FLOAT_VECTOR", domain).data.foreach_set("vector", values.ravel())


def _add_mark_attribute(data: bpy.types.ID, domain: str, rgba: np.ndarray) -> None:
    data.attributes.new("mark", "FLOAT_COLOR", domain).data.foreach_set("color", rgba.ravel())
