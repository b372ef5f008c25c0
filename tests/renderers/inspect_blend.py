"""Open a saved scene with bpy, turn its head, and write measurements as JSON.

python inspect_blend.py BLEND_FILE OUTPUT_FILE
"""

import json
import sys
from pathlib import Path

import bpy
import numpy as np


def get_world_positions(object_name):
    """Return the (n, 3) points of the object `object_name`, after its modifiers."""
    evaluated = bpy.data.objects[object_name].evaluated_get(bpy.context.evaluated_depsgraph_get())
    positions = evaluated.data.attributes["position"].data
    coordinates = np.zeros(3 * len(positions), np.float32)
    positions.foreach_get("vector", coordinates)
    matrix = np.array(evaluated.matrix_world)
    return coordinates.reshape(-1, 3) @ matrix[:3, :3].T + matrix[:3, 3]


blend_path, output_path = sys.argv[1:]
bpy.ops.wm.open_mainfile(filepath=blend_path)
saved_positions = {name: get_world_positions(name) for name in ("Skin", "Fur")}
head = bpy.data.objects["Rig"].pose.bones["head"]
head.rotation_mode, head.rotation_euler = "XYZ", (0, 0, 1.2)
report = {
    "skin_vertices": saved_positions["Skin"][::50].tolist(),
    "hair_roots": saved_positions["Fur"][::300].tolist(),  # three points per strand
    "max_displacements": [
        float(np.abs(get_world_positions(name) - positions).max())
        for name, positions in saved_positions.items()
    ],
    "images_are_packed": all(
        image.packed_file for image in bpy.data.images if image.source != "VIEWER"
    ),
}
Path(output_path).write_text(json.dumps(report))
