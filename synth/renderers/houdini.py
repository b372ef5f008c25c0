"""The Houdini back end. Each render is a USD stage, written here, that Karma renders in hython."""

import dataclasses
import itertools
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import override

import numpy as np

from synth.common.arrays import Array
from synth.common.errors import TigersynthError
from synth.renderers import server
from synth.renderers.base import Renderer, RendererOptions
from synth.scenes.appearance import Appearance
from synth.scenes.atlas import Atlas
from synth.scenes.camera import Camera
from synth.scenes.geometry import Geometry

NO_LICENCE_MESSAGE = "No licenses could be found"
CHANNEL_LAYOUTS = ("RGBA", "RGB", "xyz")


def find_hython(configured_path: Path | None) -> str:
    """Return the hython program: `configured_path` if given, else the one in $HFS or on PATH."""
    if configured_path:
        if program := shutil.which(configured_path):
            return program
        raise TigersynthError(f"--hython is {configured_path}, but there is no such program")
    houdini_root = os.environ.get("HFS")
    if program := shutil.which("hython", path=houdini_root and Path(houdini_root) / "bin"):
        return program
    if houdini_root:
        problem = f"$HFS is {houdini_root}, which has no bin/hython"
    else:
        problem = "hython is not on PATH"
    raise TigersynthError(f"Houdini is missing: {problem}. Set $HFS, or pass --hython")


def list_nvidia_gpus() -> dict[str, str]:
    """Return the name of each visible GPU, keyed by its identifier in CUDA_VISIBLE_DEVICES."""
    command = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    if not shutil.which(command[0]):
        return {}
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    gpus = [line.split(", ", 2) for line in lines if line.count(", ") > 1]
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(uuid for _, uuid, _ in gpus))
    return {
        identifier: name
        for identifier in filter(None, map(str.strip, visible_devices.split(",")))
        for index, uuid, name in gpus
        if identifier == index or uuid.startswith(identifier)
    }


class HoudiniRenderer(Renderer):
    """A hython process that renders with Karma and builds the digital asset."""

    name = "Houdini"
    handler_module = "houdini_hda.handlers"

    def __init__(self, options: RendererOptions) -> None:
        """Start hython with the program path, thread count and device in `options`."""
        command = [find_hython(options.hython), server.__file__]
        environment = {"HOUDINI_MAXTHREADS": str(options.thread_count)}
        device, gpus = "CPU", dict[str, str]()
        if options.gpu_index is not None:
            if not (gpus := list_nvidia_gpus()):
                raise TigersynthError(
                    "Karma XPU finds no usable GPU. Install NVIDIA's driver, or omit --gpu"
                )
            identifier = list(gpus)[options.gpu_index % len(gpus)]
            environment["CUDA_VISIBLE_DEVICES"] = identifier
            device = f"{gpus[identifier]} (Karma XPU)"
        super().__init__(command, environment)
        self.info = dataclasses.replace(
            self._initialise(use_xpu=bool(gpus)), device=device, gpu_names=tuple(gpus.values())
        )
        self._stage_counter = itertools.count()

    @override
    def load_geometry(self, geometry: Geometry) -> None:
        self._geometry, self._atlas = geometry, Atlas(geometry)

    @override
    def set_appearance(self, appearance: Appearance) -> None:
        self._appearance = appearance

    @override
    def render_passes(
        self,
        camera: Camera,
        lights: list[str],
        sample_count: int,
        seed: int,
        supersampling: int = 1,
    ) -> dict[str, Array]:
        from synth.scenes.usd import RENDER_PASSES, Shot, write_usd_stage  # imports pxr

        passes: dict[str, Array] = {}
        expected_shape = (supersampling * camera.shape[0], supersampling * camera.shape[1])
        for light in lights:
            # Houdini caches layers and textures by path, so each stage gets a new directory.
            directory = self._scratch_directory / str(next(self._stage_counter))
            shot = Shot([camera], {light: 1}, sample_count, seed, supersampling)
            stage_path = write_usd_stage(
                directory, self._geometry, self._atlas, self._appearance, shot, with_passes=True
            )
            self._send_request("render_stage", stage_path=stage_path.as_posix())
            rgba, root = (
                self._read_pass(directory / f"{name}.exr", expected_shape) for name in RENDER_PASSES
            )
            passes |= {light: rgba[..., :3], "alpha": rgba[..., 3], "root": root[..., :3]}
            shutil.rmtree(directory, ignore_errors=True)
        return passes

    def build_asset(
        self,
        groom_geometry: object,
        output_directory: Path,
        files: Mapping[str, str],
        groom: Mapping[str, object],
    ) -> Path:
        """Write the digital asset in `output_directory`, and return its path.

        `groom_geometry` is a dataclass of arrays. `houdini_hda.asset.build_asset` lists them, and
        the keys of `files` and `groom`.
        """
        asset_path = Path(
            self._send_request(
                "build_asset",
                geometry_path=self._write_payload(groom_geometry),
                output_directory=str(output_directory),
                files=dict(files),
                groom=dict(groom),
            )
        )
        if not asset_path.is_file():
            raise TigersynthError(f"Houdini finished, but wrote no digital asset at {asset_path}")
        return asset_path

    def _read_pass(self, path: Path, expected_shape: tuple[int, int]) -> Array:
        """Return the (height, width, 3 or 4) float32 pass that Karma wrote at `path`."""
        planes = {name.rpartition(".")[2]: plane for name, plane in self._consume_exr(path).items()}
        layout = next((names for names in CHANNEL_LAYOUTS if set(names) <= set(planes)), "")
        if len(layout) < (4 if path.stem == "light" else 3):
            raise TigersynthError(
                f"Karma's {path.stem} pass has only the channels {', '.join(planes)}"
            )
        image = np.stack([planes[name] for name in layout], -1).astype(np.float32)
        if image.shape[:2] != expected_shape:
            raise TigersynthError(
                f"Karma rendered {image.shape[1]} × {image.shape[0]} pixels, not "
                f"{expected_shape[1]} × {expected_shape[0]}. "
                "If the licence limits the resolution, lower render.subpixels"
            )
        return image

    @override
    def _diagnose_failure(self, output: str) -> str | None:
        if NO_LICENCE_MESSAGE not in output:
            return None
        return "Houdini has no licence. Each worker needs a Houdini Engine and a Karma licence"
