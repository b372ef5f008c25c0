"""The Blender back end: the `bpy` wheel in its own environment, or the user's Blender."""

import os
import shutil
import sys
from pathlib import Path
from typing import override

import cv2
import numpy as np

from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.renderers import server
from synth.renderers.base import MAX_QUOTED_CHARACTERS, Renderer, RendererOptions
from synth.renderers.environment import (
    BLENDER_VARIABLE,
    get_environment_directory,
    prepare_environment,
)
from synth.scenes.appearance import Appearance
from synth.scenes.camera import Camera, compute_flash_placement
from synth.scenes.geometry import Geometry

DEBIAN_LIBRARIES = (
    "libx11-6 libxrender1 libxfixes3 libxi6 libxkbcommon0 libsm6 libice6 libgl1 libxxf86vm1"
)


def is_blender_installed() -> bool:
    """Return whether Blender can be started without first installing it. Never installs."""
    return bool(os.environ.get(BLENDER_VARIABLE)) or get_environment_directory().exists()


def prepare_blender() -> None:
    """Install Blender's environment, unless it exists or TIGERSYNTH_BLENDER is set."""
    if not os.environ.get(BLENDER_VARIABLE):
        prepare_environment()


def get_bpy_python() -> Path:
    """Return a Python that has `bpy`: TIGERSYNTH_BLENDER if it is one, else the environment's."""
    program = _find_configured_program()
    return program if program and _is_python(program) else prepare_environment()


def get_blender_command() -> list[str]:
    """Return the command that starts the Blender server, installing Blender if necessary."""
    program = _find_configured_program() or prepare_environment()
    if _is_python(program):
        return [str(program), "-I", server.__file__]
    options = ["--background", "--factory-startup", "--python-exit-code", "1"]
    return [str(program), *options, "--python", server.__file__]


def _find_configured_program() -> Path | None:
    if not (configured_name := os.environ.get(BLENDER_VARIABLE)):
        return None
    if program := shutil.which(configured_name):
        return Path(program).absolute()
    raise TigersynthError(
        f'{BLENDER_VARIABLE} is "{configured_name}", but there is no such program. Set it to a '
        "Blender or to a Python that has bpy, or unset it to have Blender installed"
    )


def _is_python(program: Path) -> bool:
    return program.name.lower().startswith("python")


class BlenderRenderer(Renderer):
    """A Blender process that renders with Cycles."""

    name = "Blender"
    handler_module = "blender_scenes.handlers"

    def __init__(self, options: RendererOptions) -> None:
        """Start Blender with the thread count and device in `options`."""
        # Blender creates a thread for each core that it detects at startup. Those that Cycles may
        # not use busy-wait, and take half of the CPU time from the other workers. A single-threaded
        # Blender therefore starts on one core, and restores `cores` once it is initialised.
        cores: list[int] = []
        if sys.platform == "linux" and options.thread_count <= 1 and options.gpu_index is None:
            cores = sorted(os.sched_getaffinity(0))
        startup_core = cores[os.getpid() % len(cores)] if cores else None
        self._command = get_blender_command()
        super().__init__(self._command, {}, startup_core)
        self.info = self._initialise(
            thread_count=options.thread_count, gpu_index=options.gpu_index, cores=cores
        )
        self._animal_centre = np.zeros(3)

    @override
    def load_geometry(self, geometry: Geometry) -> None:
        self._animal_centre = geometry.centre
        self._send_request(
            "load_geometry",
            geometry_path=self._write_payload(geometry),
            sun_angle_degrees=geometry.sun_angle_degrees,
        )

    @override
    def set_appearance(self, appearance: Appearance) -> None:
        self._send_request("set_appearance", appearance_path=self._write_payload(appearance))

    def set_camera(self, camera: Camera, lights: list[str], supersampling: int = 1) -> None:
        """Position the camera and its flash, and enable only `lights`. See `render_passes`."""
        flash_position, flash_distance = compute_flash_placement(camera, self._animal_centre)
        camera_parameters = {
            "position": camera.position.tolist(),
            "axes": camera.axes.tolist(),
            "focal_length": float(camera.focal_length),
            "lens_shift": camera.lens_shift.tolist(),
            "shape": [int(length) for length in camera.shape],
            "flash_position": flash_position.tolist(),
            "flash_distance": flash_distance,
        }
        self._send_request(
            "set_camera", camera=camera_parameters, lights=lights, supersampling=supersampling
        )

    @override
    def render_passes(
        self,
        camera: Camera,
        lights: list[str],
        sample_count: int,
        seed: int,
        supersampling: int = 1,
    ) -> dict[str, Array]:
        self.set_camera(camera, lights, supersampling)
        output_path = self._scratch_directory / "passes.exr"
        self._send_request(
            "render_passes", output_path=str(output_path), sample_count=sample_count, seed=seed
        )
        # Channels are named VIEW_LAYER.PASS.COMPONENT.
        planes = {
            name.split(".", 1)[1]: plane for name, plane in self._consume_exr(output_path).items()
        }
        layer_names = {light: f"Combined_{light}" for light in lights} | {"root": "root"}
        passes = {
            pass_name: cv2.merge([planes[f"{layer_name}.{component}"] for component in "RGB"])
            for pass_name, layer_name in layer_names.items()
        }
        return passes | {"alpha": planes["Combined.A"]}

    def save_blend(self, rig: object, sample_count: int) -> bytes:
        """Return the contents of a .blend file of the loaded animal, bound to an armature.

        Args:
            rig: A dataclass with the arrays that `blender_scenes.armature.add_armature` lists.
            sample_count: The paths per pixel to store in the file's render settings.
        """
        output_path = self._scratch_directory / "scene.blend"
        self._send_request(
            "save_blend",
            rig_path=self._write_payload(rig),
            output_path=str(output_path),
            sample_count=sample_count,
        )
        return output_path.read_bytes()

    @override
    def _diagnose_failure(self, output: str) -> str | None:
        if "No module named 'bpy'" in output:
            return (
                f'"{self._command[0]}" cannot import bpy. Install bpy for that Python, '
                f"or unset {BLENDER_VARIABLE} to have Blender installed"
            )
        if "cannot open shared object" in output:
            last_line = output.splitlines()[-1][:MAX_QUOTED_CHARACTERS]
            return (
                f"Blender cannot start ({last_line}). On Debian: apt-get install {DEBIAN_LIBRARIES}"
            )
        return None
