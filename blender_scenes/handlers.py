"""The requests that the Blender process serves."""

import contextlib
import math
import os
from pathlib import Path
from typing import TypedDict

import bpy
import numpy as np
from mathutils import Matrix, Vector

from blender_scenes.armature import add_armature
from blender_scenes.devices import DeviceInfo, select_gpu
from blender_scenes.geometry import add_fur, add_object, add_skin
from blender_scenes.materials import CoatMaterials, add_shader_node, replace_image

MIN_BLENDER_VERSION = (5, 0)
LIGHT_NAMES = ("sun", "sky", "flash")
MAX_DIFFUSE_BOUNCES, MAX_TOTAL_BOUNCES = 1, 4  # the paper's limits


class RendererInfo(DeviceInfo):
    """The reply to the first request."""

    version: str


class CameraParameters(TypedDict):
    """A pinhole camera and its flash, in metres unless noted."""

    position: list[float]
    axes: list[list[float]]  # right, down, forward
    focal_length: float  # pixels
    lens_shift: list[float]  # image widths
    shape: list[int]  # height and width in pixels
    flash_position: list[float]
    flash_distance: float  # at which a white surface that faces the flash has radiance 1


class RequestHandler:
    """Owns the Blender scene. Each public method is one request."""

    def __init__(self) -> None:
        """Reset Blender to an empty scene."""
        bpy.ops.wm.read_factory_settings(use_empty=True)
        self.scene = bpy.context.scene
        self.animal_objects: list[bpy.types.Object] = []

    def initialise_renderer(
        self, thread_count: int, gpu_index: int | None, cores: list[int]
    ) -> RendererInfo:
        """Configure Cycles, and create the materials, the camera and the lights.

        Args:
            thread_count: The number of render threads.
            gpu_index: The GPU to render on, or None for the CPU.
            cores: If not empty, the CPU affinity mask to give every thread of this process.
        """
        if bpy.app.version < MIN_BLENDER_VERSION:
            raise RuntimeError(
                f"version {bpy.app.version_string} is too old. Install Blender 5.0 or later, "
                "or unset TIGERSYNTH_BLENDER to have it installed"
            )
        self._configure_cycles(thread_count)
        self.materials = CoatMaterials()
        self._add_camera_and_lights()
        device_info = DeviceInfo(device="CPU", gpu_names=[])
        if gpu_index is not None:
            preferences = bpy.context.preferences.addons["cycles"].preferences
            supported_types = {item[0] for item in preferences.get_device_types(bpy.context)}
            device_info = select_gpu(preferences, supported_types, gpu_index)
            self.scene.cycles.device = "GPU"
        if cores:
            for thread_directory in Path("/proc/self/task").iterdir():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread_directory.name), cores)
        return {"version": bpy.app.version_string, **device_info}

    def load_geometry(self, geometry_path: str, sun_angle_degrees: float) -> None:
        """Replace the animal and the sun with the `Geometry` in the npz file `geometry_path`."""
        geometry = _read_npz(geometry_path)
        bpy.data.batch_remove([scene_object.data for scene_object in self.animal_objects])
        self.animal_objects = [
            add_skin(geometry, self.materials.skin),
            add_fur(geometry, self.materials.hair),
        ]
        sun_rotation = Vector(geometry["sun_direction"]).to_track_quat("Z", "Y")
        self.sun.rotation_euler = sun_rotation.to_euler()
        self.sun.data.angle = math.radians(sun_angle_degrees)

    def set_appearance(self, appearance_path: str) -> None:
        """Set the sky map and the coat from the `Appearance` in the npz file `appearance_path`."""
        appearance = _read_npz(appearance_path)
        replace_image(self.sky_texture, "Sky", appearance["sky"])
        if appearance["stripe_mask"].size:
            self.materials.set_coat(
                appearance["stripe_mask"], appearance["chart_size"], appearance["colours"]
            )
        else:
            self.materials.set_uniform_albedo(appearance["colours"][0])

    def set_camera(self, camera: CameraParameters, lights: list[str], supersampling: int) -> None:
        """Set `camera` at `supersampling` times its resolution, and enable only `lights`."""
        height, width = camera["shape"]
        right, down, forward = (Vector(axis) for axis in camera["axes"])
        position = Vector(camera["position"])
        rotation = Matrix([right, -down, -forward]).transposed()
        self.scene.camera.matrix_world = Matrix.LocRotScale(position, rotation, None)
        camera_data = self.scene.camera.data
        camera_data.lens = camera["focal_length"] / width * camera_data.sensor_width
        camera_data.shift_x, camera_data.shift_y = camera["lens_shift"]
        self.scene.render.resolution_x = width * supersampling
        self.scene.render.resolution_y = height * supersampling
        self.sun.data.energy = math.pi * ("sun" in lights)
        self.sky_background.inputs["Strength"].default_value = "sky" in lights
        self.flash.location = camera["flash_position"]
        self.flash.data.energy = (2 * math.pi * camera["flash_distance"]) ** 2 * ("flash" in lights)

    def render_passes(self, output_path: str, sample_count: int, seed: int) -> None:
        """Write a multi-layer EXR with alpha, an RGB layer per light and the "root" layer."""
        self.scene.cycles.samples, self.scene.cycles.seed = sample_count, seed
        self.scene.render.filepath = output_path
        bpy.ops.render.render(write_still=True)

    def save_blend(self, rig_path: str, output_path: str, sample_count: int) -> None:
        """Rig and pose the animal, which was loaded at rest, and save a self-contained .blend."""
        skin, fur = self.animal_objects
        add_armature(skin, fur, _read_npz(rig_path))
        render = self.scene.render
        self.scene.cycles.samples = sample_count
        render.image_settings.media_type = "IMAGE"
        render.image_settings.file_format = "PNG"
        render.threads_mode, render.filepath = "AUTO", "//tiger.png"
        self.sky_background.inputs["Strength"].default_value = 0.6
        for texture in (self.sky_texture, self.materials.stripe_texture):
            texture.image.pack()
        bpy.ops.wm.save_as_mainfile(filepath=output_path, compress=True, copy=True)

    def _configure_cycles(self, thread_count: int) -> None:
        scene, render, cycles = self.scene, self.scene.render, self.scene.cycles
        render.engine, render.film_transparent, render.use_persistent_data = "CYCLES", True, True
        render.threads_mode, render.threads = "FIXED", thread_count
        render.use_compositing = render.use_sequencer = False
        render.image_settings.media_type = "MULTI_LAYER_IMAGE"  # must precede `file_format`
        render.image_settings.file_format = "OPEN_EXR_MULTILAYER"
        render.image_settings.use_exr_interleave = True  # all passes in one part of the file
        render.image_settings.color_depth, render.image_settings.exr_codec = "32", "NONE"
        scene.view_settings.view_transform = "Standard"
        cycles.use_adaptive_sampling = cycles.use_denoising = cycles.use_light_tree = False
        cycles.tile_size = 8192  # a smaller size would split a band into tiles, cached on disk
        cycles.pixel_filter_type = "BOX"
        cycles.diffuse_bounces = MAX_DIFFUSE_BOUNCES
        cycles.max_bounces = cycles.glossy_bounces = cycles.transmission_bounces = MAX_TOTAL_BOUNCES
        cycles.sample_clamp_indirect = 0  # clamping would make the light depend on the albedo
        scene.cycles_curves.shape, scene.cycles_curves.subdivisions = "RIBBONS", 0

    def _add_camera_and_lights(self) -> None:
        scene, view_layer = self.scene, self.scene.view_layers[0]
        scene.camera = add_object("Trap", bpy.data.cameras.new("Trap"))
        scene.camera.data.sensor_fit = "HORIZONTAL"
        self.sun = add_object("Sun", bpy.data.lights.new("Sun", "SUN"))
        self.flash = add_object("Flash", bpy.data.lights.new("Flash", "POINT"))
        self.flash.data.shadow_soft_size = 0.02
        world = scene.world = bpy.data.worlds.new("Sky")
        world.cycles.sampling_method, world.cycles.sample_map_resolution = "MANUAL", 128
        self.sky_texture = add_shader_node(world.node_tree, "TexEnvironment")
        self.sky_background = world.node_tree.nodes["Background"]
        world.node_tree.links.new(self.sky_texture.outputs[0], self.sky_background.inputs[0])
        for name, light in zip(LIGHT_NAMES, (self.sun, world, self.flash)):
            light.lightgroup = view_layer.lightgroups.add(name=name).name
        view_layer.aovs.add().name = "root"


def _read_npz(path: str) -> dict[str, np.ndarray]:
    with np.load(path) as archive:
        return dict(archive)
