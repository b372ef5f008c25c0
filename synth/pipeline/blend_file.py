"""Saving a scene as a .blend file that an artist can open and pose."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from synth.body.pose import compute_local_transforms
from synth.common.arrays import Array
from synth.io.atomic import write_new_file
from synth.io.npz import stored_as
from synth.pipeline.resources import RenderResources
from synth.renderers.blender import BlenderRenderer
from synth.scenes.camera import CAMERA_COUNT
from synth.scenes.geometry import build_geometry

RESOLUTION_SCALE = 3  # the saved scene's resolution, relative to the run's


@dataclass(frozen=True)
class BlendRequest:
    """The new file to save, the scene to put in it, and the individual whose coat it shows."""

    path: Path
    scene: int
    identity: int


@dataclass(frozen=True)
class ArmatureData:
    """The arrays that Blender needs, besides the rest geometry, to build a posable animal.

    Attributes:
        joint_names: (joints,) bone names.
        joint_parents: (joints,) index of each joint's parent.
        joint_positions: (joints, 3) positions in the rest pose.
        skin_weights: (vertices, joints) skinning weights.
        local_transforms: (joints, 4, 4) each joint's own transform, in the axes of the rest pose.
        body_scale: (3,) scale of the whole body.
        uv: (faces, 3, 2) texture coordinates.
        root_faces: (hairs,) index of the face that each hair is rooted in.
        root_weights: (hairs, 3) barycentric coordinates of each root.
    """

    joint_names: Array = field(metadata=stored_as("names"))
    joint_parents: Array = field(metadata=stored_as("parents"))
    joint_positions: Array = field(metadata=stored_as("joints"))
    skin_weights: Array = field(metadata=stored_as("weights"))
    local_transforms: Array = field(metadata=stored_as("local"))
    body_scale: Array = field(metadata=stored_as("build"))
    uv: Array
    root_faces: Array
    root_weights: Array


def save_blend_file(resources: RenderResources, request: BlendRequest) -> None:
    """Write the requested scene, with its armature, fur, lights and camera, to `request.path`."""
    resources.check_indices(request.identity, request.scene)
    body, fur, setup = resources.body, resources.fur, resources.sample_setup(request.scene)
    armature = ArmatureData(
        joint_names=np.array(body.joint_names),
        joint_parents=np.array(body.joint_parents),
        joint_positions=body.joint_positions,
        skin_weights=body.skin_weights,
        local_transforms=compute_local_transforms(body, setup.pose),
        body_scale=setup.body_scale,
        uv=body.uv,
        root_faces=fur.root_faces,
        root_weights=fur.root_weights,
    )
    camera = setup.cameras[request.scene % CAMERA_COUNT]
    with BlenderRenderer(resources.renderer_options) as blender:
        blender.load_geometry(build_geometry(body, fur, setup, posed=False))
        blender.set_appearance(resources.create_appearance(request.identity, setup))
        blender.set_camera(camera, ["sun", "sky"], supersampling=RESOLUTION_SCALE)
        write_new_file(request.path, blender.save_blend(armature, resources.settings.exact_samples))
