"""USD render settings and render products for Karma."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pxr import Gf, Sdf, Usd, UsdGeom, UsdRender

ValueTypes = Sdf.ValueTypeNames
# The bounce limits of the paper.
MAX_DIFFUSE_BOUNCES = 1
MAX_REFLECTION_BOUNCES = 4
# Karma clamps each sample at 20 by default, which would make the light depend on the albedo.
UNCLAMPED_COLOUR_LIMIT = 1e9


class RenderPass(NamedTuple):
    """The definition of one arbitrary output variable (AOV)."""

    aov_name: str
    data_type: str  # a USD type name
    source_type: str  # "lpe" or "primvar"
    source: str  # the light path expression, or the primvar's name


def define_render_settings(
    stage: Usd.Stage, camera_path: str, resolution: tuple[int, int], sample_count: int, seed: int
) -> UsdRender.Settings:
    """Define and return the stage's default render settings.

    Args:
        stage: The stage to modify.
        camera_path: Prim path of the camera to render.
        resolution: Width and height in pixels.
        sample_count: Paths for each pixel. Adaptive sampling is disabled.
        seed: Karma's random seed.
    """
    UsdGeom.Scope.Define(stage, "/Render")
    settings = UsdRender.Settings.Define(stage, "/Render/rendersettings")
    stage.SetMetadata("renderSettingsPrimPath", str(settings.GetPath()))
    settings.CreateCameraRel().AddTarget(camera_path)
    settings.CreateResolutionAttr(Gf.Vec2i(*resolution))
    karma_attributes = {
        "karma:global:pathtracedsamples": (ValueTypes.Int, sample_count),
        "karma:global:samplesperpixel": (ValueTypes.Int, sample_count),
        "karma:global:convergence_mode": (ValueTypes.Token, "Path Traced"),
        "karma:global:pixeloracle": (ValueTypes.String, '["uniform",{}]'),
        "karma:global:pixelfilter": (ValueTypes.String, "box"),
        "karma:global:pixelfilterscale": (ValueTypes.Float, 1),
        "karma:global:colorlimit": (ValueTypes.Float, UNCLAMPED_COLOUR_LIMIT),
        "karma:global:colorlimitindirect": (ValueTypes.Float, UNCLAMPED_COLOUR_LIMIT),
        "karma:global:randomseed": (ValueTypes.Int, seed),
        "karma:object:diffuselimit": (ValueTypes.Float, MAX_DIFFUSE_BOUNCES),
        "karma:object:reflectlimit": (ValueTypes.Float, MAX_REFLECTION_BOUNCES),
    }
    _set_attributes(settings.GetPrim(), karma_attributes)
    return settings


def add_render_product(
    settings: UsdRender.Settings, name: str, render_pass: RenderPass, output_path: Path
) -> None:
    """Add the product /Render/`name` to `settings`. It writes `render_pass` to `output_path`."""
    stage = settings.GetPrim().GetStage()
    render_var = UsdRender.Var.Define(stage, f"/Render/{name}_var")
    render_var.CreateDataTypeAttr(render_pass.data_type)
    render_var.CreateSourceTypeAttr(render_pass.source_type)
    render_var.CreateSourceNameAttr(render_pass.source)
    driver_attributes = {
        "driver:parameters:aov:name": (ValueTypes.String, render_pass.aov_name),
        "driver:parameters:aov:format": (ValueTypes.Token, render_pass.data_type),
        "driver:parameters:aov:husk:name": (ValueTypes.String, render_pass.aov_name),
        "driver:parameters:aov:husk:format": (ValueTypes.Token, render_pass.data_type),
        # With a unit box filter, a pixel is the mean of its own samples only.
        "driver:parameters:aov:karma:filter": (ValueTypes.String, '["ubox",{}]'),
    }
    _set_attributes(render_var.GetPrim(), driver_attributes)
    product = UsdRender.Product.Define(stage, f"/Render/{name}")
    product.CreateProductNameAttr(output_path.as_posix())
    product.CreateOrderedVarsRel().AddTarget(render_var.GetPath())
    settings.CreateProductsRel().AddTarget(product.GetPath())


def _set_attributes(
    prim: Usd.Prim, attributes: Mapping[str, tuple[Sdf.ValueTypeName, object]]
) -> None:
    for name, (value_type, value) in attributes.items():
        prim.CreateAttribute(name, value_type).Set(value)
