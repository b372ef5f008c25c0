"""Render a USD stage as husk would, with Blender's USD importer and Cycles.

The geometry, primvars, camera, textures and light directions are used as imported. Only the light
units, where the importer departs from UsdLux, and the hair material, which it skips, are set here.
This module imports only what the bpy wheel provides.
"""

import math
import tempfile

import bpy

bpy.utils.expose_bundled_modules()
import OpenImageIO  # noqa: E402
from pxr import Usd, UsdLux, UsdRender, UsdShade  # noqa: E402

BEAUTY_EXPRESSION = "C.*[LO]"  # the light path expression that matches every path


def render_stage(stage_path):
    """Render the USD file `stage_path`, and write an EXR file for each of its render products."""
    stage = Usd.Stage.Open(stage_path)
    settings = UsdRender.Settings.GetStageRenderSettings(stage)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.scene.world = bpy.data.worlds.new("Dark")
    bpy.context.scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = 0, 0, 0, 1
    bpy.ops.wm.usd_import(filepath=stage_path)
    _bind_hair_material(stage.GetPrimAtPath("/World/Fur"))
    _apply_render_settings(settings)
    _convert_light_units(stage)

    source_names = {}  # by output path
    for product_path in settings.GetProductsRel().GetTargets():
        product = UsdRender.Product.Get(stage, product_path)
        variable = UsdRender.Var.Get(stage, product.GetOrderedVarsRel().GetTargets()[0])
        source_names[product.GetProductNameAttr().Get()] = variable.GetSourceNameAttr().Get()
        if variable.GetSourceTypeAttr().Get() == "primvar":
            _add_aov(variable.GetSourceNameAttr().Get())

    with tempfile.TemporaryDirectory() as directory:
        bpy.context.scene.render.filepath = f"{directory}/layers.exr"
        bpy.ops.render.render(write_still=True)
        layers = OpenImageIO.ImageBuf(bpy.context.scene.render.filepath)
        for output_path, source_name in source_names.items():
            is_beauty = source_name == BEAUTY_EXPRESSION
            layer, names = ("Combined", "RGBA") if is_beauty else (source_name, "xyz")
            channels = tuple(f"ViewLayer.{layer}.{name}" for name in "RGBA"[: len(names)])
            assert set(channels) <= set(layers.spec().channelnames)
            image = OpenImageIO.ImageBufAlgo.channels(layers, channels, tuple(names))
            assert image.write(output_path), image.geterror()


def _apply_render_settings(settings):
    scene, get_attribute = bpy.context.scene, settings.GetPrim().GetAttribute
    scene.camera = bpy.data.objects[settings.GetCameraRel().GetTargets()[0].name]
    scene.render.resolution_x, scene.render.resolution_y = settings.GetResolutionAttr().Get()
    scene.render.engine, scene.render.film_transparent = "CYCLES", True
    scene.cycles.samples = get_attribute("karma:global:pathtracedsamples").Get()
    scene.cycles.seed = get_attribute("karma:global:randomseed").Get()
    scene.cycles.diffuse_bounces = int(get_attribute("karma:object:diffuselimit").Get())
    scene.cycles.use_denoising, scene.cycles.pixel_filter_type = False, "BOX"
    image_settings = scene.render.image_settings
    image_settings.media_type = "MULTI_LAYER_IMAGE"
    image_settings.file_format = "OPEN_EXR_MULTILAYER"
    image_settings.use_exr_interleave, image_settings.color_depth = True, "32"


def _convert_light_units(stage):
    for light in bpy.data.lights:
        usd_light = UsdLux.LightAPI(stage.GetPrimAtPath(f"/World/{light.name}"))
        assert usd_light.GetNormalizeAttr().Get() == (light.type == "SUN")
        scale = 1 if light.type == "SUN" else (2 * math.pi * light.shadow_soft_size) ** 2
        light.normalize, light.energy = True, usd_light.GetIntensityAttr().Get() * scale


def _bind_hair_material(curves):
    usd_material = UsdShade.MaterialBindingAPI(curves).ComputeBoundMaterial()[0]
    hair_shader = usd_material.ComputeSurfaceSource("kma")[0]
    primvar_reader = hair_shader.GetInput("baseColor").GetConnectedSource()[0]
    material = bpy.data.materials.new("Hair")
    tree = material.node_tree
    attribute = tree.nodes.new("ShaderNodeAttribute")
    attribute.attribute_name = primvar_reader.GetInput("geomprop").Get()
    diffuse = tree.nodes.new("ShaderNodeBsdfDiffuse")
    tree.links.new(attribute.outputs["Vector"], diffuse.inputs["Color"])
    tree.links.new(diffuse.outputs[0], tree.nodes["Material Output"].inputs["Surface"])
    bpy.data.objects[curves.GetName()].data.materials.append(material)


def _add_aov(primvar_name):
    bpy.context.view_layer.aovs.add().name = primvar_name
    for material in bpy.data.materials:
        nodes = material.node_tree.nodes
        attribute, output = nodes.new("ShaderNodeAttribute"), nodes.new("ShaderNodeOutputAOV")
        attribute.attribute_name = output.aov_name = primvar_name
        material.node_tree.links.new(attribute.outputs["Vector"], output.inputs["Color"])
