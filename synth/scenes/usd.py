"""Export of a scene as a USD stage. The `usd_*` modules define its prims."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import OpenEXR
from pxr import Usd, UsdGeom

from synth.common.errors import TigersynthError
from synth.io.images import write_image
from synth.scenes.appearance import Appearance
from synth.scenes.atlas import Atlas
from synth.scenes.camera import Camera
from synth.scenes.geometry import Geometry
from synth.scenes.usd_geometry import define_camera, define_fur, define_skin
from synth.scenes.usd_lights import define_flash, define_sky, define_sun
from synth.scenes.usd_materials import bind_material, define_hair_material, define_skin_material
from synth.scenes.usd_render_settings import RenderPass, add_render_product, define_render_settings

STAGE_FILE_NAME = "scene.usdc"
COAT_FILE_NAME = "coat.png"
SKY_FILE_NAME = "sky.exr"
RENDER_PASSES = {
    "light": RenderPass(aov_name="C", data_type="color4f", source_type="lpe", source="C.*[LO]"),
    "root": RenderPass(aov_name="root", data_type="float3", source_type="primvar", source="root"),
}


@dataclass(frozen=True)
class Shot:
    """The cameras, lights and sampling of a USD stage."""

    cameras: list[Camera]  # the render settings select the first
    light_strengths: dict[str, float]  # for "sun", "sky" and "flash"; a missing light is omitted
    sample_count: int  # per pixel
    seed: int = 0
    resolution_scale: int = 1  # multiplies the camera's height and width


def write_usd_stage(
    output_directory: Path,
    geometry: Geometry,
    atlas: Atlas,
    appearance: Appearance,
    shot: Shot,
    with_passes: bool = False,
) -> Path:
    """Write a stage and its textures, and return the path of the stage.

    Args:
        output_directory: Created if it does not exist.
        geometry: The skin, the fur and the sun.
        atlas: The atlas of `geometry`.
        appearance: The coat and the sky.
        shot: The cameras, lights and sampling.
        with_passes: Add render products, so that a render writes `NAME.exr` to `output_directory`
            for each name in RENDER_PASSES.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.z)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/World").GetPrim())
    UsdGeom.Scope.Define(stage, "/World/Looks")

    if appearance.stripe_mask.size:
        write_image(output_directory / COAT_FILE_NAME, atlas.render_colour_texture(appearance))
    skin = define_skin(stage, geometry, atlas.uv)
    bind_material(skin, define_skin_material(stage, appearance, f"./{COAT_FILE_NAME}"))
    if len(geometry.strands):
        bind_material(define_fur(stage, geometry, appearance), define_hair_material(stage))
    for index, camera in enumerate(shot.cameras):
        define_camera(stage, f"/World/Camera{index}", camera)

    if strength := shot.light_strengths.get("sun"):
        define_sun(stage, geometry.sun_direction, geometry.sun_angle_degrees, strength)
    if strength := shot.light_strengths.get("sky"):
        write_sky_texture(output_directory, appearance)
        define_sky(stage, f"./{SKY_FILE_NAME}", strength)
    if strength := shot.light_strengths.get("flash"):
        define_flash(stage, shot.cameras[0], geometry.centre, strength)

    height, width = (shot.resolution_scale * size for size in shot.cameras[0].shape)
    settings = define_render_settings(
        stage, "/World/Camera0", (width, height), shot.sample_count, shot.seed
    )
    if with_passes:
        for name, render_pass in RENDER_PASSES.items():
            add_render_product(settings, name, render_pass, output_directory / f"{name}.exr")

    stage_path = output_directory / STAGE_FILE_NAME
    if not stage.GetRootLayer().Export(str(stage_path)):
        raise TigersynthError(f"cannot write {stage_path}")
    return stage_path


def write_sky_texture(output_directory: Path, appearance: Appearance) -> None:
    """Write `appearance.sky` as SKY_FILE_NAME in `output_directory`."""
    channels = {"RGB": np.ascontiguousarray(appearance.sky, np.float32)}
    OpenEXR.File({}, channels).write(str(output_directory / SKY_FILE_NAME))
